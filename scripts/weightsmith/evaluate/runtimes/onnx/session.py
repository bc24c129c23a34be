"""A graph of either dialect, or a decoder as Optimum exports it, in ONNX Runtime on the CPU."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError

from weightsmith.base.errors import UserError
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.answers import Question, greedy_answers
from weightsmith.evaluate.reference.expected import Window
from weightsmith.records.verdict import CheckFailed

GRAPH_FILE = "model.onnx"
KNOWN_INPUTS = {"input_ids", "attention_mask", "position_ids"}
Cache = list[Any]


def graph_file(folder: Path) -> Path:
    """Returns a folder's graph. Somebody's may have any name."""
    return next(folder.glob(GRAPH_FILE), None) or min(folder.glob("*.onnx"))


def load_graph(folder: Path) -> onnx.ModelProto:
    """Reads a folder's graph, without any weights that lie beside it."""
    try:
        return onnx.load(graph_file(folder), load_external_data=False)
    except DecodeError:
        raise UserError(f"{graph_file(folder).name} is cut off or damaged. Download it again.") from None


def takes_positions(model: onnx.ModelProto) -> bool:
    """Tells whether one of our graphs is of the portable dialect, since only that is given its tokens' positions."""
    return any(given.name == "position_ids" for given in model.graph.input)


class Session:
    """With `exact`, activations are not rounded to 8 bits, whatever the graph allows."""

    def __init__(self, folder: Path, threads: int, *, exact: bool) -> None:
        model = load_graph(folder)
        levels = [a for node in model.graph.node for a in node.attribute if a.name == "accuracy_level" and a.i > 1]
        for level in levels if exact else ():
            level.i = 1
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
        try:
            self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        # Its exceptions share no base class of their own.
        except Exception as error:
            raise CheckFailed("runs in ONNX Runtime", f"It can't load the graph: {error}") from None
        self._past = [given for given in self._session.get_inputs() if given.name.startswith("past_key_values.")]
        self._inputs = {given.name for given in self._session.get_inputs()} - {given.name for given in self._past}
        if not self._past or self._inputs - KNOWN_INPUTS:
            raise UserError(
                f"This graph takes {', '.join(sorted(self._inputs))}, and is no decoder with a KV cache. Export it "
                "with GenAI's builder, or with Optimum's task text-generation-with-past."
            )
        self._dtype = np.dtype("float16" if "float16" in self._past[0].type else "float32")
        self.is_portable = takes_positions(model)
        self.usual_activations = "int8" if levels else self._dtype.name
        self.activations = self._dtype.name if exact else self.usual_activations

    def prefill(self, window: Window) -> tuple[Logits, Cache]:
        """Runs a text from an empty cache, and returns its logits and the cache."""
        # The fused attention takes no positions, but picks long rope's list by its cache's size.
        room = 0 if self.is_portable or not window.start else window.start + len(window.ids)
        return self.step(window.ids, self.empty_cache(1, room), window.start if self.is_portable else 0)

    def step(self, ids: list[int], cache: Cache, position: int) -> tuple[Logits, Cache]:
        """Runs the next ids of one text, and returns their logits and the longer cache."""
        logits, cache = self._run([ids], cache, position)
        return logits[0], cache

    def answers(self, questions: list[Question]) -> list[list[int]]:
        """Generates greedy answers in one batch, for prompts of one length."""
        cache, position = self.empty_cache(len(questions), 0), 0

        def feed(sequences: list[list[int]]) -> Logits:
            nonlocal cache, position
            logits, cache = self._run([ids or [0] for ids in sequences], cache, position)
            position += logits.shape[1]
            return logits[:, -1]

        return greedy_answers(questions, feed)

    def empty_cache(self, count: int = 1, room: int = 0) -> Cache:
        """Returns the cache with which `count` texts start."""
        return [np.zeros((count, given.shape[1], room, given.shape[3]), self._dtype) for given in self._past]

    def _run(self, sequences: list[list[int]], cache: Cache, position: int) -> tuple[Logits, Cache]:
        end, rows = position + len(sequences[0]), (len(sequences), 1)
        feed = {given.name: part for given, part in zip(self._past, cache, strict=True)}
        feed["input_ids"] = np.array(sequences)
        if "position_ids" in self._inputs:
            feed["position_ids"] = np.tile(np.arange(position, end), rows)
        if "attention_mask" in self._inputs:
            feed["attention_mask"] = np.tile(np.arange(max(end, cache[0].shape[2])) < end, rows).astype(np.int64)
        names = ["logits", *(given.name.replace("past_key_values", "present") for given in self._past)]
        logits, *cache = self._session.run(names, feed)
        return logits, cache
