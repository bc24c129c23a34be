import os
from dataclasses import replace

import pytest

from support.jetsons import H100, JETSONS, ORIN_NANO, RTX_4090, TEGRA, Jetson, stand_in_nvidia_smi
from weightsmith.base.errors import UserError
from weightsmith.cli import doctor_gpu
from weightsmith.host.gpu import machine


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("WEIGHTSMITH_SYSTEM_ROOT", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("jetpack", "facts"),
    [
        ("6.1", (87, 64, "36.4.0")),
        ("6.2", (87, 8, "36.4.3")),
        ("7.0", (110, 128, "38.2.2")),
        ("7.2", (87, 8, "39.2.0")),
    ],
)
def test_a_jetson_is_known_by_its_files(root, jetpack, facts):
    JETSONS[jetpack].save(root)
    device = machine.find_gpu().device
    assert (device.jetpack, device.sm, device.memory_gb, device.l4t) == (jetpack, *facts)


@pytest.mark.parametrize(
    ("jetson", "message"),
    [
        (Jetson("R36 (release), REVISION: 3.0", ORIN_NANO), r"L4T 36\.3\.0, .* Flash"),
        (Jetson("R41 (release), REVISION: 1.0", ORIN_NANO), "Upgrade Weightsmith"),
        (replace(JETSONS["6.2"], board=("Xavier", "nvidia,p3668", "nvidia,tegra194", 7_000_000)), "is no Orin or Thor"),
        (Jetson("", ORIN_NANO), "names no L4T release"),
    ],
)
def test_a_jetson_that_cannot_build_engines_is_told_so(root, jetson, message):
    jetson.save(root)
    with pytest.raises(UserError, match=message):
        machine.find_gpu()


def test_zram_is_no_swap(root):
    JETSONS["6.2"].save(root, swap_kb=1000)
    assert machine.free_disk_swap() == 1_024_000


@pytest.mark.parametrize(
    ("visible", "found"),
    [
        ("0", (90, 80, "GPU-aaaa")),
        ("1,0", (89, 24, "GPU-bbbb")),
        ("GPU-bb", (89, 24, "GPU-bbbb")),
        ("", None),
        ("-1", None),
    ],
)
def test_the_first_visible_card_of_a_stand_in_nvidia_smi_is_taken(root, monkeypatch, visible, found):
    monkeypatch.setenv("PATH", f"{stand_in_nvidia_smi(root / 'bin', H100, RTX_4090)}:{os.defpath}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    gpu = machine.find_gpu()
    assert (gpu and (gpu.device.sm, gpu.device.memory_gb, gpu.selector)) == found


def test_doctor_gives_the_commands_for_what_jetpack_6_lacks(root, capsys):
    JETSONS["6.2"].save(root)
    assert not doctor_gpu.report()
    output = capsys.readouterr().out
    assert all(text in output for text in ("JetPack 6.2", "mkswap", "install nvidia-l4t-cuda"))
    assert "--device orin-nano-8gb-jp6.2" in output

    JETSONS["7.2"].save(root, swap_kb=16_000_000)
    (root / JETSONS["7.2"].driver / "libcuda.so.1").touch()
    assert doctor_gpu.report()
    assert "sudo" not in capsys.readouterr().out


def test_doctor_is_not_content_with_libcuda_alone(root, capsys):
    (JETSONS["6.2"].save(root) / TEGRA / "libcuda.so.1").touch()
    assert doctor_gpu.report()
    (root / TEGRA / "libnvdla_compiler.so").unlink()
    assert not doctor_gpu.report()
    assert capsys.readouterr().out.count("sudo apt install nvidia-l4t-dla-compiler") == 1


def test_doctor_says_how_to_install_what_has_no_lock_for_a_jetson(root, own_cache, monkeypatch, capsys):
    from weightsmith.cli.main import main

    JETSONS["6.2"].save(root)
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setenv("PATH", str(root / "nothing"))
    assert main(["doctor"]) == 1
    output = capsys.readouterr().out
    assert "apt install -y apptainer" in output
    assert "apt install -y squashfs-tools" in output
