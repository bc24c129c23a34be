"""README.md of a hand-off: what it holds, and the commands that finish it."""

from weightsmith.engines.builders import BUILDERS
from weightsmith.host.locations import HANDOFF, result_folder
from weightsmith.records.handoff import HandoffRecord
from weightsmith.records.version import VERSION
from weightsmith.release.pages.card import as_text
from weightsmith.release.pages.figures import loss_in_words, scores_in_words

COMMANDS = (
    f"uv run snakemake images --profile jetson --config handoff={HANDOFF}      # once, online",
    f"uv run --offline snakemake --profile jetson --config handoff={HANDOFF}",
)


def handoff_readme(name: str, record: HandoffRecord) -> str:
    """Returns a hand-off's README.md: what was checked, and how to finish it on the device."""
    sections = [
        f"# {as_text(name)}, ready for its device",
        "This folder has all that could be done away from the device. There, the engine is built, run and measured.",
        *(_target(target, record) for target in record.engines),
        "## Finish it",
        f"On the device, put this folder at `{HANDOFF / name}` in a clone of Weightsmith {VERSION}, and run there:",
        _commands(*COMMANDS),
        "The first command downloads the tools and images. The second needs no network: it checks these files, builds "
        "the engine, runs it and compares it with the source model. `weightsmith doctor` says what the device lacks.",
        "## Use it",
        _commands(*(_use(name, target, builder) for target, builder in record.engines.items())),
    ]
    return "\n\n".join(sections) + "\n"


def _target(target: str, record: HandoffRecord) -> str:
    gate = record.evaluations[target]
    remarks = [record.plans[target].in_words(), loss_in_words(gate), *scores_in_words(gate), *gate.warnings]
    return f"## {as_text(target)}\n\n" + "\n".join(f"- {as_text(remark)}" for remark in remarks)


def _use(name: str, target: str, builder: str) -> str:
    folder = result_folder(name, target)
    return f"cat {folder}/README.md" if BUILDERS[builder].example else f"uv run --offline weightsmith serve {folder}"


def _commands(*lines: str) -> str:
    return "\n".join(["```sh", *lines, "```"])
