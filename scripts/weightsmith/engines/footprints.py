"""How much memory an engine takes to build and to run, within given limits."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from weightsmith.base.devices import RUNTIME_BYTES
from weightsmith.engines.builders import LLAMACPP, Builder
from weightsmith.engines.shapes import ModelShape
from weightsmith.model.gguf.cache import (
    BYTES_A_VALUE,
    FLOAT_CACHE,
    MICRO_BATCH,
    model_keys,
    short_context,
    tied_embedding,
)
from weightsmith.model.gguf.drafting import NO_DRAFT
from weightsmith.model.gguf.header import read_header
from weightsmith.model.gguf.server_memory import ServerMemory
from weightsmith.model.gguf.tensor_types import stored_bytes

# With their scales, and the matrices that int4 keeps in 8 bits.
BYTES_A_WEIGHT = {"fp32": 4, "fp16": 2, "bf16": 2, "int8": 1, "fp8": 1, "int4": 0.6, "nvfp4": 0.6}
# What a refusal proposes, with room for the tensors that llama-quantize keeps wider.
PROPOSED_GGUF_BITS = {"q8_0": 8.6, "q4_k_m": 5.5, "q3_k_m": 4.5}
# It gives the head at least Q6_K.
HEAD_BITS = 6.5625
# The slope of TensorRT for RTX's peak over its engine's size, which docs/performance.md gives.
TENSORRT_COPIES = 3.3
MLC_COMPILER_BYTES = 2e9
# Its two Python processes with PyTorch, and its graphs.
VLLM_BYTES = 2e9
# vLLM cuts its cache into blocks of one size, and pads each layer's part to that.
VLLM_CACHE_SLACK, VLLM_LEAST_CACHE = 1.25, 64 << 20
# Of one tensor, up to TensorRT 10.10.
MOST_ELEMENTS = 2**31 - 1


@dataclass(frozen=True)
class Limits:
    batch: int
    context: int
    prompt: int


@dataclass(frozen=True)
class Room:
    """In bytes. A build can go into swap, and an engine can't."""

    run: float
    build: float = float("inf")
    is_lessened: bool = False
    """Whether other programs hold memory that the device usually has free."""
    is_shared: bool = False
    """Whether some has been left for the user's other programs."""


@dataclass(frozen=True)
class GgufShape:
    """All of a GGUF that bears on memory."""

    file_bytes: float
    parameters: int
    beside: ServerMemory
    context: int
    tied_parameters: int = 0
    """Those of an embedding that is also the head."""
    tied_bytes: float = 0
    short_context: int | None = None

    @classmethod
    def of_files(
        cls, model: Path, projectors: list[Path], draft: str = NO_DRAFT, draft_file: Path | None = None
    ) -> "GgufShape":
        """Reads it from the headers of a GGUF, its projectors and any draft model."""
        metadata, tensors = read_header(model)
        shape = cls(
            file_bytes=sum(path.stat().st_size for path in (model, *projectors)),
            parameters=sum(math.prod(tensor.shape) for tensor in tensors),
            beside=ServerMemory.of_files(model, projectors, draft, draft_file),
            context=model_keys(metadata)["context_length"],
            short_context=short_context(metadata, tensors),
        )
        if tied := tied_embedding(tensors):
            return replace(shape, tied_parameters=math.prod(tied.shape), tied_bytes=stored_bytes(tied.shape, tied.type))
        return shape

    @classmethod
    def of_model(cls, model: ModelShape, bits: float) -> "GgufShape":
        """Predicts the shape of a GGUF that is not written yet."""
        tied = model.table_parameters if model.tied else 0
        beside = ServerMemory(model.sequence)
        return cls(model.parameters * bits / 8, model.parameters, beside, model.context, tied, tied * bits / 8)

    def with_bits(self, bits: float) -> "GgufShape":
        """Predicts the same model's shape at another number of bits a weight."""
        tied_bytes = self.tied_parameters * max(bits, HEAD_BITS) / 8
        return replace(self, file_bytes=self.parameters * bits / 8, tied_bytes=tied_bytes)


@dataclass(frozen=True)
class Sizing(ABC):
    builder: Builder
    precision: str
    limits: Limits
    shares_memory: bool = field(default=False, kw_only=True)
    """Whether the GPU's memory is the CPU's too."""

    @property
    @abstractmethod
    def run_bytes(self) -> float:
        """Returns the memory that the engine takes while it runs at its limits."""

    @property
    def build_bytes(self) -> float:
        """Returns the memory that its build takes, or 0 where that is too little to matter."""
        return 0

    @property
    def has_oversized_tensor(self) -> bool:
        """Returns whether a tensor would have more elements than TensorRT allows up to 10.10."""
        return False

    @abstractmethod
    def smaller(self) -> Iterator["Sizing"]:
        """Yields the same model in the engines that take less."""

    def fits(self, room: Room) -> bool:
        """Returns whether it can be both built and run in this room."""
        return self.run_bytes <= room.run and self.build_bytes <= room.build


@dataclass(frozen=True)
class GgufSizing(Sizing):
    shape: GgufShape
    kv_cache: str = FLOAT_CACHE

    @property
    def run_bytes(self) -> float:
        """Returns the files, all that the server allocates beside them, and the runtime's own memory."""
        # llama.cpp looks tokens up on the CPU, and gives the GPU a copy of a tied embedding as the head.
        weights = self.shape.file_bytes + (self.shape.tied_bytes if self.shares_memory else 0)
        batch, context = self.limits.batch, self.limits.context
        beside = self.shape.beside.bytes_for(batch, context, self.kv_cache, shares_memory=self.shares_memory)
        return RUNTIME_BYTES + weights + beside

    def smaller(self) -> Iterator[Sizing]:
        """Yields a few common GGUF types that are smaller than this file."""
        for kind, bits in PROPOSED_GGUF_BITS.items():
            shape = self.shape.with_bits(bits)
            if shape.file_bytes < self.shape.file_bytes and kind != self.precision:
                yield replace(self, precision=kind, shape=shape)


@dataclass(frozen=True)
class VllmSizing(Sizing):
    model: ModelShape
    file_bytes: float | None = None
    drafts_itself: bool = False

    @property
    def cache_bytes(self) -> int:
        """Returns the memory that vLLM is given for KV caches and states."""
        sequence = self.model.sequence
        cache = (sequence.bytes_a_token + sequence.sliding_bytes_a_token) * self.limits.context + sequence.state_bytes
        return int(VLLM_LEAST_CACHE + VLLM_CACHE_SLACK * self.limits.batch * cache * (2 if self.drafts_itself else 1))

    @property
    def run_bytes(self) -> float:
        """Returns the weights, the cache, one prompt's activations and logits, and the runtime's own memory."""
        model = self.model
        tables = model.parameters - model.layer_parameters
        weights = self.file_bytes or model.layer_parameters * BYTES_A_WEIGHT[self.precision] + 2 * tables
        activations = min(self.limits.prompt, MICRO_BATCH) * (6 * model.vocab_size + 6 * model.mlp_width)
        return VLLM_BYTES + weights + self.cache_bytes + activations

    def smaller(self) -> Iterator[Sizing]:
        """Yields 4 bits, and then llama.cpp's types."""
        if BYTES_A_WEIGHT[self.precision] > BYTES_A_WEIGHT["int4"]:
            yield replace(self, precision="int4", file_bytes=None)
        shape = GgufShape.of_model(self.model, 16)
        yield from GgufSizing(LLAMACPP, "f16", self.limits, shape, shares_memory=self.shares_memory).smaller()


@dataclass(frozen=True)
class VendorSizing(Sizing):
    model: ModelShape

    @property
    def run_bytes(self) -> float:
        """Returns the weights, each sequence's cache, state and activations, and the runtime's own memory."""
        model, limits, sequence = self.model, self.limits, self.model.sequence
        width = max(BYTES_A_WEIGHT[self.precision], 2)
        # Layers that slide a window count with the whole context, which these runtimes may allocate for them too.
        kv_cache = (sequence.bytes_a_token + sequence.sliding_bytes_a_token) / BYTES_A_VALUE * width * limits.context
        activations = limits.prompt * (model.vocab_size * (4 + width) + model.mlp_width * 3 * width)
        if self.builder.builds_portable_graph:
            # The graph copies its cache in each step, and holds all attention scores at once.
            kv_cache *= 2
            activations += 2 * 4 * model.heads * limits.prompt * (limits.context + limits.prompt)
        for_a_sequence = kv_cache + sequence.state_bytes + activations
        return RUNTIME_BYTES + self._weight_bytes(self.precision) + limits.batch * for_a_sequence

    @property
    def build_bytes(self) -> float:
        """Returns the peak of the builder, which holds several copies of the weights."""
        weights = self._weight_bytes(self.precision)
        if self.builder.name == "mlc":
            return MLC_COMPILER_BYTES
        if self.builder.name == "trtllm":
            return RUNTIME_BYTES + self._weight_bytes("fp16") + weights
        return RUNTIME_BYTES + TENSORRT_COPIES * weights

    @property
    def has_oversized_tensor(self) -> bool:
        """Returns whether the portable graph's attention scores or logits are too many for one tensor."""
        model, limits = self.model, self.limits
        widest = max(model.heads * (limits.context + limits.prompt), model.vocab_size)
        return self.builder.builds_portable_graph and limits.batch * limits.prompt * widest > MOST_ELEMENTS

    def smaller(self) -> Iterator[Sizing]:
        """Yields this builder's narrower precisions, and then llama.cpp's types."""
        for precision in self.builder.portables:
            if BYTES_A_WEIGHT[precision] < BYTES_A_WEIGHT[self.precision]:
                yield replace(self, precision=precision)
        shape = GgufShape.of_model(self.model, 16)
        yield from GgufSizing(LLAMACPP, "f16", self.limits, shape, shares_memory=self.shares_memory).smaller()

    def _weight_bytes(self, precision: str) -> float:
        model, each = self.model, BYTES_A_WEIGHT[precision]
        if self.builder.name == "mlc":
            return model.parameters * each
        # TensorRT keeps embedding and head apart, in floats, even where they are tied.
        return model.layer_parameters * each + (2 * model.table_parameters + model.lookup_parameters) * max(each, 2)
