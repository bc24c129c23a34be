import json
from dataclasses import replace
from pathlib import Path

import pytest
from msgspec import structs

from weightsmith.base.errors import UserError
from weightsmith.host.locations import WORKFLOW
from weightsmith.host.store.digests import value_digest
from weightsmith.host.store.keys import key_of
from weightsmith.records.provenance import GateClaim
from weightsmith.records.version import VERSION
from weightsmith.release.reproduce.comparison import Drift, compare, weigh
from weightsmith.release.reproduce.history import History
from weightsmith.release.reproduce.own_release import OwnRebuild, OwnReleases
from weightsmith.release.reproduce.rebuild_config import model_settings
from weightsmith.release.reproduce.rebuilding import Rebuilder
from weightsmith.release.reproduce.reproduction import Case, remarks_on_outcome, reproduce
from weightsmith.release.results.record import parse_record, read_record

EXAMPLE = WORKFLOW / "config/examples/smollm2-q8_0.provenance.json"


def with_engine(digest, kl=None, size=1000, level="ran", driver="580", context=512, code="a", **more):
    record = read_record(EXAMPLE)
    params = {"builder": "trtllm", "precision": "fp16", "limits": {"context": context}, "device": {"driver": driver}}
    step = structs.replace(
        record.steps[0], step="engines.trtllm", code=code, params=params | more, inputs={}, outputs={"e": digest}
    )
    gate = GateClaim(True, level, {"size_bytes": size} | ({} if kl is None else {"mean_kl": kl}))
    steps = [*record.steps, structs.replace(step, key=key_of(step))]
    return replace(record, target="engine-fp16", steps=steps, files={"e": digest}, gate=gate)


@pytest.mark.parametrize(
    ("rebuilt", "verdict", "reason"),
    [
        ({"kl": 0.021, "driver": "590"}, "equivalent", "the rebuild's mean KL is 0.021 where the record has 0.02"),
        ({"kl": 0.02}, "equivalent", "is not bit-stable across machines: its code and image are the same"),
        ({"kl": 0.02, "code": "b"}, "equivalent", "since the record was made its code has changed"),
        ({"kl": 0.04, "code": "b"}, "differs", "Since the record was made, its code has changed"),
        ({"kl": 0.02, "a_newer_parameter": 1}, "equivalent", "is not bit-stable"),
        ({"kl": 0.04}, "differs", "by more than machines differ"),
        ({"kl": 0.02, "size": 2000}, "differs", "The size differs by +100.00%"),
        ({"kl": 0.02, "context": 64}, "differs", "its parameter limits"),
        ({"level": "built"}, "equivalent", "Quality was not compared, since this machine has no figure"),
    ],
)
def test_an_engine_is_equivalent_only_by_measurement(rebuilt, verdict, reason):
    recorded, rebuilt = with_engine("a", 0.02), with_engine("b", **rebuilt)
    if isinstance(outcome := compare(recorded, rebuilt), Drift):
        outcome = weigh(outcome, recorded.gate.quality, rebuilt.gate.quality, of_files=False)
    assert outcome.verdict == verdict
    assert reason in outcome.reason


def test_files_that_cannot_be_run_here_are_never_equivalent():
    recorded, rebuilt = with_engine("a", level="built"), with_engine("b", level="built")
    assert (
        weigh(compare(recorded, rebuilt), recorded.gate.quality, rebuilt.gate.quality, of_files=True).verdict
        == "inconclusive"
    )


def test_a_step_whose_output_only_the_gate_reads_has_not_made_the_artifact():
    recorded = with_engine("a", 0.02)
    mapping = structs.replace(recorded.steps[0], step="targets.gguf.map_native", outputs={"map.json": "m"})
    judge = structs.replace(mapping, step="evaluate.gguf.judge", inputs={"map": value_digest(mapping.outputs)})
    recorded = replace(recorded, steps=[*recorded.steps, mapping, judge])
    assert isinstance(compare(recorded, with_engine("b")), Drift)


def reproduced(record, todays, own, installed="today"):
    """Returns the verdict and the remarks, given what today's code and the record's own release would rebuild."""

    class Today(Rebuilder):
        def rebuild(self, records, **_):
            return dict.fromkeys(records, todays)

    class Own(OwnReleases):
        def rebuild(self, records):
            return dict.fromkeys(records, own if isinstance(own, str) else OwnRebuild(own, Path("there")))

    case = Case(replace(record, version=VERSION, commit="earlier"), None)
    reproduce([case], Today([], None, []), Own(History(None, installed, Path()), [], None, []), measure=False)
    return case.outcome.verdict, " ".join(remarks_on_outcome(case))


@pytest.mark.parametrize(
    ("todays", "own", "verdict", "by_own"),
    [
        ({"digest": "a"}, "Not asked.", "identical", False),
        ({"digest": "b"}, "Not asked.", "equivalent", False),
        ({"digest": "b", "code": "b"}, {"digest": "a"}, "identical", True),
        ({"digest": "b", "context": 64}, {"digest": "a"}, "identical", True),
        ("No such target.", {"digest": "a"}, "identical", True),
        ({"digest": "b", "code": "b", "size": 2000}, {"digest": "c"}, "equivalent", True),
        ({"digest": "b", "code": "b"}, {"digest": "c", "size": 2000}, "differs", True),
        ({"digest": "b", "code": "b"}, {"digest": "c", "context": 64}, "equivalent", False),
        ({"digest": "b", "code": "b"}, "No history.", "equivalent", False),
        ({"digest": "b", "context": 64}, "No history.", "differs", False),
    ],
)
def test_its_own_release_rebuilds_only_what_todays_code_cannot(todays, own, verdict, by_own):
    rebuilds = [each if isinstance(each, str) else with_engine(**each) for each in (todays, own)]
    found, remarks = reproduced(with_engine("a"), *rebuilds)
    assert (found, "Rebuilt by its own release" in remarks) == (verdict, by_own)
    assert "Not asked." not in remarks and ("No history." in remarks) == (own == "No history.")


def test_what_today_cannot_measure_of_an_earlier_release_is_not_taken_for_equivalent():
    todays, own = with_engine("b", code="b"), with_engine("c")
    # This machine has no file of tasks to measure with.
    record = replace(with_engine("a", 0.02), sources=own.sources | {"tasks": None})
    verdict, remarks = reproduced(record, todays, own)
    assert verdict == "not rebuilt" and "Its file of tasks was local" in remarks


def test_no_other_release_is_run_for_a_record_of_this_commit_an_altered_one_or_one_without_its_source():
    record, other = with_engine("a"), with_engine("b", context=64)
    assert reproduced(record, other, record, installed="earlier")[0] == "differs"
    assert "its own release" not in reproduced(replace(record, files={"e": "c"}), other, record)[1]
    assert reproduced(replace(record, sources={"source": None}), "It was local.", record)[0] == "not rebuilt"


def test_an_engine_is_rebuilt_by_its_recorded_builder_and_limits():
    settings = model_settings(with_engine("a"), [], evaluated=False)
    assert (settings["targets"], settings["options"]["engine"]) == (["engine-trtllm-fp16"], {"context": 512})


@pytest.mark.parametrize("name", ["../x", "/etc/passwd", "a//b", "a\nb", ""])
def test_a_record_cannot_name_a_file_outside_its_folder(name):
    statement = json.loads(EXAMPLE.read_text())
    statement["subject"][0]["name"] = name
    with pytest.raises(UserError, match="is no name of a file"):
        parse_record(statement, "record")


@pytest.mark.parametrize("statement", [{}, {"subject": [], "predicate": {}}, {"subject": 3, "predicate": None}])
def test_another_kind_of_json_is_refused(statement):
    with pytest.raises(UserError, match="not a record of Weightsmith's"):
        parse_record(statement, "record")


def test_a_bit_stable_writer_may_follow_a_quantiser_that_has_drifted_but_not_drift_alone():
    def calibrated(codes, packed):
        record = read_record(EXAMPLE)
        made = [("quantize.round", {}, codes), ("targets.vllm.convert", {"quantized": codes}, packed)]
        steps = [structs.replace(record.steps[1], step=s, inputs=i, outputs={"f": o}) for s, i, o in made]
        steps = [structs.replace(step, key=key_of(step)) for step in steps]
        return replace(record, target="vllm-int4", steps=steps, files={"f": packed})

    assert compare(calibrated("a", "b"), calibrated("c", "d")).recorded.step == "quantize.round"
    assert compare(calibrated("a", "b"), calibrated("a", "d")).verdict == "differs"


def test_llama_quantize_may_differ_only_after_its_importance_matrix_or_in_an_earlier_release():
    def k_quant(file, imatrix=None, version=VERSION):
        record = read_record(EXAMPLE)
        made = [("targets.gguf.imatrix", {}, imatrix)] if imatrix else []
        made.append(("targets.gguf.quantize", {"imatrix": imatrix} if imatrix else {}, file))
        steps = [structs.replace(record.steps[1], step=s, inputs=i, outputs={"f": o}) for s, i, o in made]
        steps = [structs.replace(step, key=key_of(step)) for step in steps]
        return replace(record, target="gguf-q4_k_m", steps=steps, files={"f": file}, version=version)

    assert compare(k_quant("a"), k_quant("b")).verdict == "differs"
    assert compare(k_quant("a", "c"), k_quant("b", "d")).recorded.step == "targets.gguf.imatrix"
    assert compare(k_quant("a", version="0.2.0"), k_quant("b")).recorded.step == "targets.gguf.quantize"


def test_a_rebuild_that_is_given_the_mix_may_drift_without_the_steps_that_measured_for_it():
    def fitted(*made):
        record, steps = read_record(EXAMPLE), []
        for name, read, output in made:
            inputs = {each: value_digest({"f": each}) for each in read}
            step = structs.replace(record.steps[1], step=name, inputs=inputs, outputs={"f": output})
            steps.append(structs.replace(step, key=key_of(step)))
        return replace(record, target="gguf-auto", steps=steps, files=steps[-1].outputs)

    measured = [("sensitivity", [], "s"), ("targets.gguf.auto.measure", ["s"], "losses")]
    recorded = [*measured, ("targets.gguf.auto.choose", ["losses"], "mix"), ("quantize.round", ["mix"], "a")]
    rebuilt = fitted(("targets.gguf.auto.choose", [], "mix"), ("quantize.round", ["mix"], "b"))
    assert compare(fitted(*recorded), rebuilt).recorded.step == "quantize.round"
    assert compare(fitted(*recorded, ("another", ["a"], "c")), rebuilt).verdict == "differs"
