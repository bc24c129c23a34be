"""Says where a record does not reproduce because its release gave a wrong result. Entries are added, never changed."""

from weightsmith.model.companions import has_processor, is_embedder
from weightsmith.model.names import CONFIG
from weightsmith.release.reproduce.rebuilding import Rebuilt
from weightsmith.release.results.origins import NORMALIZE_STEP
from weightsmith.release.results.record import Record
from weightsmith.sources.layout import UNUSED_ADAPTER, is_named_template
from weightsmith.sources.purpose import NO_GENERATOR

STOP_ID_FILES = {CONFIG, "generation_config.json"}


def correction(record: Record, rebuilt: Rebuilt) -> str | None:
    fault = _fault_of_0_1_0(record, rebuilt) if record.version == "0.1.0" else None
    return f"The recorded result was wrong: Weightsmith {record.version} {fault}." if fault else None


def _fault_of_0_1_0(record: Record, rebuilt: Rebuilt) -> str | None:
    if isinstance(rebuilt, str):
        if UNUSED_ADAPTER in rebuilt:
            return "ignored the adapter. If the weights had it merged already, give their file with --source"
        return "took this model for a text generator" if NO_GENERATOR in rebuilt else None
    newly_read = [name.partition("/")[2] for name in rebuilt.source_files.keys() - record.source_files.keys()]
    if is_embedder(newly_read):
        return "took this model for a text generator"
    if has_processor(newly_read):
        return "dropped the files with which the model takes images"
    if any(map(is_named_template, newly_read)):
        return "dropped the source's named chat templates"
    if any(step.step == "targets.gguf.calibration" for step in rebuilt.steps):
        return "measured the importance matrix on the JSON of the calibration file, and not on its rows"
    if _changed_files(record, rebuilt, "targets.mlc.convert") == {"mlc-chat-config.json"}:
        return "gave this Mistral an attention_sink_size of -1, with which MLC compiles nothing"
    changed = _changed_files(record, rebuilt, NORMALIZE_STEP)
    if changed and changed <= STOP_ID_FILES:
        return "took the end of a turn from a list of spellings, and so gave this model wrong stop ids"
    return None


def _changed_files(record: Record, rebuilt: Record, step_name: str) -> set[str]:
    """Those that a step now writes otherwise, from the same inputs and parameters."""
    before, after = ([step for step in each.steps if step.step == step_name] for each in (record, rebuilt))
    if before and after and (before[0].inputs, before[0].params) == (after[0].inputs, after[0].params):
        return {name for name, _ in before[0].outputs.items() ^ after[0].outputs.items()}
    return set()
