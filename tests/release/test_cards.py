"""What a repository's card may say of tasks and of a licence."""

import json

import msgspec
import pytest
import yaml

from support.releases import unpack
from weightsmith.records.evaluation import Evaluation
from weightsmith.records.pins import Licence
from weightsmith.records.scores import TaskScores, scores_as_figures
from weightsmith.release.pages.card import licence_fields
from weightsmith.release.publish.repository.card import Additions, repository_card
from weightsmith.release.publish.repository.gathering import Quant
from weightsmith.release.results.record import read_record
from weightsmith.sources.licence import licence_in_folder


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    folder = unpack("0.1.0", tmp_path_factory.mktemp("release")) / "results/native/gguf-q8_0"
    record, gate = read_record(folder), msgspec.convert(json.loads((folder / "eval.json").read_text()), Evaluation)

    def call(tasks=None, header=None, licence=None):
        scored = msgspec.structs.replace(gate, tasks=tasks, quality=gate.quality | scores_as_figures(tasks))
        return repository_card([Quant(record, scored, {})], record.files, header or {}, Additions("", licence, None))

    return call


@pytest.mark.parametrize(("source", "artifact", "does_as_well"), [(0.8, 0.8, True), (0, 0, False), (0.04, 0, False)])
def test_a_file_does_as_well_as_its_source_only_if_it_gets_something_right(card, source, artifact, does_as_well):
    assert ("as well as the source" in card(TaskScores(source, artifact, 50, [], "llama.cpp"))) == does_as_well


def test_agreement_is_called_agreement(card):
    text = card(TaskScores(None, None, 50, [], "llama.cpp", compared=50, agreement=0.96))
    assert "| agreement |" in text and "| 96% (87–99) |" in text
    assert "tasks right" not in text and "of them right" not in text and "as well as" not in text


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("LICENSE", "LICENSE"),
        (">-\r\n  https://example.org/terms", "https://example.org/terms"),
        ("javascript:alert(1)", None),
        ("docs/absent.md", None),
    ],
)
def test_a_licence_that_the_hub_calls_other_keeps_its_name_and_link(card, tmp_path, written, kept):
    (tmp_path / "LICENSE").write_text("Ask first.")
    lines = [
        "---",
        "license: other",
        "license_name: 'acme-research'",
        f"license_link: {written}",
        "---",
        "license: mit",
    ]
    (tmp_path / "README.md").write_text("\r\n".join(lines), newline="")
    fields = licence_fields({"source": Licence(**licence_in_folder(tmp_path))})
    assert fields == {"license": "other", "license_name": "acme-research"} | ({"license_link": kept} if kept else {})
    _, header, text = card(header=fields).split("---\n", 2)
    assert yaml.safe_load(header) == fields and "## Licence\n\nacme-research." in text
    assert yaml.safe_load(card(header=fields, licence="mit").split("---\n")[1]) == {"license": "mit"}
