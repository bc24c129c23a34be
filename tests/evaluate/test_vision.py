"""MiniCPM-V through the whole workflow, and faults planted in its projector."""

import shutil

import numpy as np
import pytest

from support import oracles
from support.ggufs import Editable
from support.minicpmv import minicpmv
from support.workspace import SHORT_EVAL, Workspace
from weightsmith.base.step import Job
from weightsmith.evaluate.formats.gguf.projector import check_embeddings, check_image_prompt, check_vision
from weightsmith.evaluate.reference.vision_records import read_expected_vision, read_observed_vision, relative_error
from weightsmith.host.store.manifest import load_manifest
from weightsmith.model.native import read_checkpoint
from weightsmith.records.verdict import CheckFailed, Verdict

pytestmark = pytest.mark.containers

PROJECTOR = "mmproj-old-f16.gguf"


def build(workspace, name, version, *targets):
    source = minicpmv(version).save(workspace.folder.parent / name, shards=2)
    workspace.snakemake({"models": {name: {"source": source, "targets": targets, "options": SHORT_EVAL}}}).ok()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("vision")
    workspace = Workspace.create(root)
    build(workspace, "old", 2.5, "gguf-q4_k_m", "hf")
    return workspace


@pytest.mark.parametrize(
    ("name", "kind", "version"), [("old", "q4_k_m", 2), pytest.param("new", "bf16", 3, marks=pytest.mark.release)]
)
def test_the_model_and_its_projector_pass_the_gate(built, name, kind, version):
    if name == "new":
        build(built, name, 2.6, "gguf-bf16")
    record = built.record(f"gguf-{kind}", name=name)
    passed = {c["name"] for c in record["checks"] if (c["stage"], c["status"]) == ("convert", "passed")}
    assert {"logits", "projector tensors", "image prompt", "image embeddings"} <= passed
    assert ("token ids" in passed) == (version == 2), "Qwen's tokenizer has NFC, which is a warning"
    assert any("other positions" in warning for warning in record["warnings"]) == (version == 2)
    (path,) = built.result(f"gguf-{kind}", name).glob("mmproj-*.gguf")
    projector = Editable(path)
    assert (projector.keys["clip.minicpmv_version"], projector.keys["clip.vision.block_count"]) == (version, 3)
    assert len(projector.tensors) == 3 * 16 + 5 + 18
    assert f"--mmproj {path.name}" in path.with_name("README.md").read_text()


def test_llama_cpp_adds_no_bos_and_splits_at_every_exclamation_mark(built):
    request = {"files": [built.gguf("q4_k_m", "old")], "texts": ["a!!!"], "framed": True}
    assert oracles.ask("llama_cpp_ids", image="llamacpp", **request) == [[[64, 0, 0, 0]]]


def test_llama_mtmd_cli_answers_about_an_image(built, tmp_path):
    def answer(colour):
        (tmp_path / "image.ppm").write_bytes(b"P6 64 64 255\n" + bytes(colour) * 64 * 64)
        model = built.gguf("q4_k_m", "old")
        files = ("--model", model, "--mmproj", model.with_name(PROJECTOR), "--image", tmp_path / "image.ppm")
        return oracles.llama_cpp("llama-mtmd-cli", *files, "-p", "What is it?", "-n", 16, "--temp", 0, "-t", 1).strip()

    red, blue = answer((255, 0, 0)), answer((0, 0, 255))
    assert red
    assert red != blue


def wrong_version(file):
    file.keys["clip.minicpmv_version"] = 3


def dropped_layer(file):
    file.keys["clip.vision.block_count"] = 2
    file.tensors = {name: values for name, values in file.tensors.items() if ".blk.2." not in name}


def untransposed(file):
    file.tensors["resampler.proj.weight"] = np.ascontiguousarray(file.tensors["resampler.proj.weight"].T)


@pytest.mark.parametrize(
    ("plant", "named", "seen"),
    [
        (wrong_version, "clip.minicpmv_version is 3", "`image prompt`"),
        (dropped_layer, "clip.vision.block_count is 2", "`image embeddings`"),
        (untransposed, "resampler.proj.weight differs", "`image embeddings`"),
    ],
)
def test_a_faulty_projector_fails_by_its_file_and_by_what_libmtmd_computes(
    built, tmp_path, monkeypatch, plant, named, seen
):
    monkeypatch.setenv("WEIGHTSMITH_CACHE", str(built.cache))
    reference = load_manifest(built.folder / ".snakemake/weightsmith/models/old/short/reference.json")
    (tmp_path / "reference").mkdir()
    for name in reference.files:
        (tmp_path / "reference" / name).symlink_to(reference.path(name))
    artifact = shutil.copytree(built.result("gguf-q4_k_m", "old"), tmp_path / "artifact", copy_function=shutil.copyfile)
    plant(file := Editable(artifact / PROJECTOR))
    file.save(artifact / PROJECTOR)
    paths = {"model": built.gguf("q4_k_m", "old"), "projector": artifact / PROJECTOR}
    oracles.ask("see_reference", image="llamacpp-vision", reference=tmp_path / "reference", output=tmp_path, **paths)
    model, observed = read_checkpoint(built.result("hf", "old")), read_observed_vision(tmp_path)
    with pytest.raises(CheckFailed, match=named):
        check_vision(model.vision, model.tokenizer, Job({}, 1, inputs=tmp_path, scratch=tmp_path), Verdict("ran"))
    with pytest.raises(CheckFailed, match=seen):
        check_image_prompt(observed, model.vision.spec, model.tokenizer, Verdict("ran"))
        check_embeddings(read_expected_vision(tmp_path / "reference"), observed, Verdict("ran"))


def test_llama_cpp_prepares_images_as_the_warning_says(built, tmp_path):
    def ramps(width, height):
        rows, columns = np.indices((height, width)) + 0.5
        return (255 * np.dstack([rows / height, columns / width, 1 - rows / height])).astype(np.uint8)

    white = {size: np.full((*size[::-1], 3), 255, np.uint8) for size in ((784, 518), (790, 512))}
    images = [ramps(448, 448), ramps(400, 100), ramps(600, 200), *white.values()]
    for number, image in enumerate(images):
        np.save(tmp_path / f"{number}.npy", image)
    model = built.gguf("q4_k_m", "old")
    files = {"model": model, "projector": model.with_name(PROJECTOR), "images": sorted(tmp_path.glob("*.npy"))}
    square, wide, long, fitting, unfitting = map(np.array, oracles.ask("see_images", image="llamacpp-vision", **files))
    # The model's code would keep its shape, give it no slices, and stretch white to white.
    assert relative_error(square, wide) < 0.02
    assert len(long) > 1
    assert relative_error(fitting[1:], unfitting[1:]) > 0.05
