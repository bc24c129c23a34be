"""The system files of Jetsons, and a stand-in for nvidia-smi.

The release lines are as real boards print them. The other files follow NVIDIA's documentation.
"""

from dataclasses import dataclass

TEGRA = "usr/lib/aarch64-linux-gnu/nvidia"
ORIN_NANO = ("NVIDIA Jetson Orin Nano Developer Kit", "nvidia,p3768-0000+p3767-0005", "nvidia,tegra234", 7_802_740)
AGX_ORIN = ("NVIDIA Jetson AGX Orin Developer Kit", "nvidia,p3737-0000+p3701-0005", "nvidia,tegra234", 64_349_236)
THOR = ("NVIDIA Jetson AGX Thor Developer Kit", "nvidia,p4071-0000+p3834-0008", "nvidia,tegra264", 128_790_024)


@dataclass(frozen=True)
class Jetson:
    release: str
    board: tuple
    python: str = "python3.10"
    driver: str = TEGRA

    def save(self, root, *, available_kb=None, swap_kb=0):
        model, module, chip, total_kb = self.board
        files = {
            "etc/nv_tegra_release": f"# {self.release}\n# KERNEL_VARIANT: oot\nTARGET_USERSPACE_LIB_DIR=nvidia\n",
            "proc/device-tree/model": f"{model}\0",
            "proc/device-tree/compatible": f"{module}\0{chip}\0",
            "proc/meminfo": f"MemTotal: {total_kb} kB\nMemFree: 204800 kB\n"
            f"MemAvailable: {available_kb or total_kb - 900_000} kB\nHugePages_Total: 0\n",
            "proc/swaps": "Filename Type Size Used Priority\n/dev/zram0 partition 3901368 0 5\n"
            + f"/swapfile file {swap_kb} 0 -2\n" * bool(swap_kb),
            f"{TEGRA}/libnvos.so": "",
            f"{TEGRA}/libnvdla_compiler.so": "",
            f"usr/bin/{self.python}": "",
        }
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        (root / self.driver).mkdir(parents=True, exist_ok=True)
        (root / "usr/bin/python3").unlink(missing_ok=True)
        (root / "usr/bin/python3").symlink_to(self.python)
        return root


JETSONS = {
    "6.1": Jetson("R36 (release), REVISION: 4.0, GCID: 37537400, BOARD: generic, EABI: aarch64", AGX_ORIN),
    "6.2": Jetson("R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic, EABI: aarch64", ORIN_NANO),
    "7.0": Jetson("R38 (release), REVISION: 2.2, GCID: 42205042, BOARD: generic, EABI: aarch64", THOR, "python3.12"),
    "7.2": Jetson(
        "R39 (release), REVISION: 2.0, GCID: 45755727, BOARD: generic, EABI: aarch64",
        ORIN_NANO,
        "python3.12",
        "opt/nvidia/l4t-gpu-libs/nvgpu",
    ),
}
H100 = "0, GPU-aaaa, 9.0, 81559, 580.65.06, NVIDIA H100 80GB HBM3"
RTX_4090 = "1, GPU-bbbb, 8.9, 24564, 580.65.06, NVIDIA GeForce RTX 4090"


def stand_in_nvidia_smi(folder, *lines, only_in_gpu_jobs=False):
    folder.mkdir(parents=True, exist_ok=True)
    guard = '[ -n "$CUDA_VISIBLE_DEVICES" ] || exit 6\n' * only_in_gpu_jobs
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{guard}" + "".join(f"echo '{line}'\n" for line in lines))
    (folder / "nvidia-smi").chmod(0o755)
    return folder
