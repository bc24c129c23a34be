"""What a vendor's image needs of the machine and the model. Checked before the pull, which can be tens of gigabytes."""

from collections.abc import Iterator

from weightsmith.base.devices import Device
from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.host.gpu.machine import tegra_libraries
from weightsmith.model.description import Description


def what_machine_lacks(definition: Json, found: Device) -> Iterator[str]:
    """Yields each thing that the image needs and this machine lacks, with its remedy."""
    least = definition.get("least_driver", 0)
    if found.driver and int(found.driver.partition(".")[0]) < least:
        yield (
            f"NVIDIA's image needs driver {least} or later, and this machine has {found.driver}. Upgrade the driver, "
            "or name an image with an older CUDA in options.engine.image."
        )
    for library, package in definition.get("host_libraries", {}).items():
        if not any((folder / library).exists() for folder in tegra_libraries(found).values()):
            yield f"TensorRT needs {library}, which this Jetson lacks: sudo apt install {package}"


def refuse_unfit_machine(definition: Json, found: Device) -> None:
    """Raises with all that the machine lacks for this image."""
    if lacks := list(what_machine_lacks(definition, found)):
        raise UserError("\n".join(lacks))


def refuse_unfit_model(definition: Json, spec: Description) -> None:
    """Raises where the image's MLC is too old for this model."""
    is_plain = not spec.config.get("tie_word_embeddings") and spec.config.get("partial_rotary_factor", 1) == 1
    if definition.get("has_only_plain_phi3") and spec.model_type == "phi3" and not is_plain:
        raise UserError(
            f"The MLC in {definition['image']} ignores a Phi-3's tied embedding and partial rotary factor, so it would "
            "get this model wrong. Name an image with a newer MLC in options.engine.image, or ask for another builder."
        )
