"""A foreign decoder's source. Normalize may rename and drop its tensors, and nothing else."""

from weightsmith.errors import UserError, listing
from weightsmith.evaluate.formats.hf.comparison import Case
from weightsmith.evaluate.formats.hf.libraries import Loaders, check_equal_tensors
from weightsmith.evaluate.reference.whole import WholeModel
from weightsmith.records.verdict import NO_REFERENCE
from weightsmith.sources.names import foreign_naming
from weightsmith.sources.source import Source


def check_foreign(case: Case, source: Source, loaders: Loaders) -> None:
    mended = foreign_naming(loaders)
    check_equal_tensors(case.inputs / "checkpoint", {mended(name): load for name, load in loaders.items()})
    case.verdict.passed("tensors", f"All {len(case.model.tensors)} equal the source's.")
    if not case.expected.has_reference:
        case.verdict.level = NO_REFERENCE
        case.verdict.warn(
            "reference",
            f"transformers has no `{case.model.spec.model_type}` model, and the model's own code is never run. "
            "So there is no reference for the logits, and the result does not count as passed.",
        )
        return
    try:
        model = WholeModel(source.folder, case.model.spec.model_type)
    except UserError as error:
        case.verdict.warn("logits", f"transformers reads this source only once it is repaired. As it is: {error}")
        return
    case.compare_logits(model.logits, "transformers")
    if model.unused:
        case.verdict.warn("tensors", f"transformers has no use for {listing(model.unused, 3)}.")
