"""Takes many models through the upstream converters and the gate, stage by stage, so that each image starts once."""

import shutil

from support import gate
from support.ggufs import Editable
from support.steps import Normalized
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.gguf.converted import COMPUTED_FILE, read_converted
from weightsmith.model.tensor_map import Mapped, save_map
from weightsmith.targets.formats import ARTIFACTS
from weightsmith.targets.routes import conversion_params

# What each format's artifacts are held against.
EXACT = {"gguf": "gguf-map", "onnx": "onnx-fp32"}
GENERATOR = {
    "reference": "evaluate.reference",
    "gguf exact": "evaluate.llamacpp.exact",
    "gguf judge": "evaluate.gguf.judge",
    "onnx": "evaluate.onnx.observe_upstream",
    "onnx judge": "evaluate.onnx.judge_upstream",
}
EMBEDDER = {
    "reference": "evaluate.embedder.reference",
    "gguf exact": "evaluate.llamacpp.embed",
    "gguf judge": "evaluate.gguf.judge_embedder",
}


class Route:
    """A case is a source's name and a target. `plant` takes the route, and may call `copy` to add faulty ones.

    `options` has those of the format for some of the sources.
    """

    def __init__(self, root, sources, cases, plant=None, steps=GENERATOR, text_only=(), options=None):
        self.root, self._steps, self._options = root, steps, options or {}
        self.checkpoints = {
            name: Normalized(source, root / name, text_only=name in text_only) for name, source in sources.items()
        }
        jobs = [
            self._job(name, "reference", steps["reference"], {"tokens": 256}, checkpoint=checkpoint.folder)
            for name, checkpoint in self.checkpoints.items()
        ]
        self.references = dict(zip(sources, map(gate.output, gate.run_in("reference", jobs)), strict=True))
        builds = list(dict.fromkeys([*cases, *((name, EXACT[target[:4]]) for name, target in cases)]))
        jobs = gate.run_in("upstream", [self._conversion(*build, build[0] in text_only) for build in builds])
        self.artifacts = dict(zip(builds, map(gate.output, jobs), strict=True))
        if plant:
            plant(self)
        self.observed = self._observe()
        judged = [*cases, *(case for case in self.artifacts if "+" in case[1] and "gguf-map" not in case[1])]
        jobs = [self._judgement(*case) for case in judged]
        jobs += [self._judge_source(name, source) for name, source in sources.items()]
        gate.run_judges(jobs)
        params = {"embeds": True} if steps is EMBEDDER else {}
        verdicts = gate.with_figures(jobs[: len(judged)], [target for _, target in judged], params)
        verdicts += map(gate.verdict, jobs[len(judged) :])
        self.verdicts = dict(zip([*judged, *((name, "hf") for name in sources)], verdicts, strict=True))

    def copy(self, name, target, fault):
        self.artifacts[name, f"{target}+{fault}"] = folder = self.root / name / f"{target}+{fault}"
        return shutil.copytree(self.artifacts[name, target], folder)

    def plant(self, name, target, fault, change, file_name="model.gguf"):
        """Changes a GGUF as if the converter had made that mistake, and so in the unrounded conversion too."""
        change(file := Editable(path := self.copy(name, target, fault) / file_name))
        file.save(path)
        if file_name == "model.gguf":
            folder = self.copy(name, EXACT["gguf"], fault)
            converted = read_converted(folder, read_any_checkpoint(self.checkpoints[name].folder).tensors)
            file = Editable(folder / COMPUTED_FILE)
            file.tensors = {name: tensor.whole().astype("f4") for name, tensor in converted.tensors.items()}
            file.tensor_types = {}
            change(file)
            file.save(folder / COMPUTED_FILE)
            save_map(folder, {name: Mapped(values.shape) for name, values in file.tensors.items()})

    def checks(self, name, target, status):
        verdict = self.verdicts[name, target]
        assert isinstance(verdict, dict), verdict
        return {check["name"]: check["detail"] for check in verdict["checks"] if check["status"] == status}

    def _job(self, name, label, step, params=None, **inputs):
        return gate.lay_out(self.root / name / label, step, params, **inputs)

    def _conversion(self, name, target, text_only):
        wanted, checkpoint = ARTIFACTS[target.replace("gguf-map", "gguf-lossless")], self.checkpoints[name].folder
        params = conversion_params(
            wanted, "upstream", wanted.format.options(**self._options.get(name, {})), text_only=text_only
        )
        step = "targets.gguf.map_upstream" if target == EXACT["gguf"] else f"targets.{target[:4]}.upstream"
        return self._job(name, target, step, params, checkpoint=checkpoint)

    def _observe(self):
        jobs = {}
        for (name, target), artifact in self.artifacts.items():
            is_map = target.startswith(EXACT["gguf"])
            if target.startswith("gguf") and not is_map:
                continue
            step, role = ("gguf exact", "map") if is_map else (target[:4], "artifact")
            inputs = {role: artifact, **self._canonical(name)}
            jobs[name, target] = self._job(name, f"{target}.run", self._steps[step], **inputs)
        for format_name, image in (("gguf", "llamacpp"), ("onnx", "onnx")):
            gate.run_in(image, [job for (_, target), job in jobs.items() if target.startswith(format_name)])
        return {case: gate.output(job) for case, job in jobs.items()}

    def _judgement(self, name, target):
        planted = (name, f"{EXACT[target[:4]]}+{target.partition('+')[2]}")
        exact = planted if planted in self.artifacts else (name, EXACT[target[:4]])
        inputs = {"artifact": self.artifacts[name, target]}
        if (name, target) in self.observed:
            inputs["observed"] = self.observed[name, target]
        inputs |= {
            "map" if target.startswith("gguf") else "exact": self.artifacts[exact],
            "exact_observed": self.observed[exact],
        }
        return self._job(name, f"{target}.judge", self._steps[f"{target[:4]} judge"], **inputs, **self._canonical(name))

    def _judge_source(self, name, source):
        return self._job(name, "judge", "evaluate.source.judge", source=source, **self._canonical(name))

    def _canonical(self, name):
        return {"checkpoint": self.checkpoints[name].folder, "reference": self.references[name]}
