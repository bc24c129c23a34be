"""How a step starts that needs a GPU or a vendor's image: what is bound for it, and its command."""

from pathlib import Path

from weightsmith.host.gpu.machine import RELEASE_FILE, Gpu, system_root, tegra_libraries
from weightsmith.host.gpu.memory import empty_page_cache_of_models
from weightsmith.host.images.images import Image
from weightsmith.host.steps.apptainer import PYTHON, Mount
from weightsmith.host.steps.program import CODE_FOLDER, LAUNCHER_MODULE

LAUNCHER = f"{CODE_FOLDER}/{LAUNCHER_MODULE.replace('.', '/')}.py"
# Where --nv puts the driver.
NV_LIBRARIES = "/.singularity.d/libs"


def launch(image: Image, gpu: Gpu | None, folder: Path) -> tuple[list[Mount], list[str]]:
    """Returns a step's extra mounts and its command. On a Jetson it also frees the memory of cached models."""
    mounts, modules, libraries = [], [f"/job/{CODE_FOLDER}"], [NV_LIBRARIES]
    if image.wheels:
        (folder / "wheels").mkdir()
        mounts.append(Mount(image.wheels, "/job/wheels"))
        modules.append("/job/wheels")
    if gpu and gpu.device.jetpack:
        empty_page_cache_of_models()
        driver = tegra_libraries(gpu.device)
        mounts += [Mount(path, place) for place, path in driver.items()]
        # A Jetson's GPU is a dozen device files, which --containall hides. Edge-LLM reads the release.
        mounts += [Mount(Path("/dev"), "/dev", writable=True), Mount(system_root() / RELEASE_FILE, f"/{RELEASE_FILE}")]
        libraries = [*driver, *libraries]
    paths = [f"PYTHONPATH={':'.join(modules)}", f"LD_LIBRARY_PATH={':'.join(libraries)}"]
    return mounts, [PYTHON if image.is_ours else "python3", "-s", LAUNCHER, *paths]
