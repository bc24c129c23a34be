"""All that llama-server takes beside a GGUF's own files. Needs no numpy, so the host can plan with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.model.gguf.cache import (
    BYTES_A_VALUE,
    CHECKPOINTS,
    FLOAT_CACHE,
    MICRO_BATCH,
    SequenceMemory,
    allocated,
    model_keys,
    tied_embedding,
)
from weightsmith.model.gguf.drafting import (
    DRAFTED_TOKENS,
    MODEL,
    MTP,
    NGRAM,
    NO_DRAFT,
    refuse_other_vocabulary,
    settled_draft,
)
from weightsmith.model.gguf.header import read_header
from weightsmith.model.gguf.tensor_types import stored_bytes

FLOAT_BYTES = 4
# The tokens whose logits a sequence needs at once.
OUTPUTS = {NO_DRAFT: 1, MTP: 1 + DRAFTED_TOKENS, MODEL: 1 + DRAFTED_TOKENS, NGRAM: 49}
# Where a tower takes pictures of any size, llama.cpp makes room for a square of this many patches a side.
PATCHES_A_SIDE = {"qwen": 92, "glm4v": 92, "gemma4": 48, "pixtral": 32}


@dataclass(frozen=True)
class ServerMemory:
    sequence: SequenceMemory
    working_values: int = 0
    """What a layer holds of a token at once."""
    vocabulary: int = 0
    picture_bytes: int = 0
    """What the projector works in."""
    draft: str = NO_DRAFT
    draft_model: "ServerMemory | None" = None
    draft_bytes: int = 0
    draft_tied_bytes: int = 0

    @classmethod
    def of_files(
        cls, model: Path, projectors: Sequence[Path] = (), draft: str = NO_DRAFT, draft_file: Path | None = None
    ) -> "ServerMemory":
        """Reads it from the files' headers, and refuses a draft that does not suit the model."""
        metadata, tensors = read_header(model)
        memory = cls(
            sequence=SequenceMemory.of(metadata),
            working_values=_working_values(model_keys(metadata)),
            vocabulary=len(metadata.get("tokenizer.ggml.tokens", ())),
            picture_bytes=sum(_picture_bytes(read_header(path)[0]) for path in projectors),
            draft=settled_draft(draft, metadata, tensors),
        )
        if draft_file is None:
            return memory
        draft_metadata, draft_tensors = read_header(draft_file)
        refuse_other_vocabulary(metadata, draft_metadata)
        tied = tied_embedding(draft_tensors)
        return replace(
            memory,
            draft_model=cls.of_files(draft_file),
            draft_bytes=draft_file.stat().st_size,
            draft_tied_bytes=stored_bytes(tied.shape, tied.type) if tied else 0,
        )

    def allocated_bytes(self, batch: int, context: int, kv_cache: str = FLOAT_CACHE) -> int:
        """Returns what llama.cpp sets aside as it starts: caches, states, working buffers and any draft model."""
        caches = batch * self.sequence.allocated_bytes(context, kv_cache, drafts_itself=self.draft == MTP)
        layers = MICRO_BATCH * (FLOAT_BYTES * self.working_values + BYTES_A_VALUE * allocated(context))
        logits = FLOAT_BYTES * self.vocabulary * min(batch * OUTPUTS[self.draft], MICRO_BATCH)
        # The logits take the place of the layers' values. The MTP layers work in a buffer of their own.
        working = max(layers, logits) + (layers if self.draft == MTP else 0)
        drafting = self.draft_bytes + self.draft_model.allocated_bytes(batch, context) if self.draft_model else 0
        return caches + working + self.picture_bytes + drafting

    def bytes_for(self, batch: int, context: int, kv_cache: str = FLOAT_CACHE, *, shares_memory: bool = False) -> int:
        """Returns the same with the checkpoints that come later. A draft that is rejected needs one more."""
        checkpoint = self.sequence.checkpoint_bytes(context, kv_cache)
        checkpoint += self.draft_model.sequence.checkpoint_bytes(context) if self.draft_model else 0
        checkpoints = batch * (CHECKPOINTS + (self.draft in (NGRAM, MODEL))) * checkpoint
        held_twice = self.draft_tied_bytes if shares_memory else 0
        return self.allocated_bytes(batch, context, kv_cache) + checkpoints + held_twice


def _working_values(own: Json) -> int:
    """An MLP's three results, and five vectors of the model's width. That is what llama.cpp's allocator comes to."""
    dense, expert = (_largest(own.get(key, 0)) for key in ("feed_forward_length", "expert_feed_forward_length"))
    width, used = own["embedding_length"], _largest(own.get("expert_used_count", 0))
    return int(max(3 * dense, used * (3 * (expert or dense) + width)) + 5 * width)


def _largest(value: int | list[int]) -> int:
    return max(value) if isinstance(value, list) else value


def _picture_bytes(metadata: Json) -> int:
    own = {key.removeprefix("clip.").removeprefix("vision."): value for key, value in metadata.items()}
    if not (patch := own.get("patch_size")):
        return 0
    kind = str(own.get("projector_type"))
    side = next((side for name, side in PATCHES_A_SIDE.items() if kind.startswith(name)), own["image_size"] // patch)
    values_a_patch = 3 * patch**2 + own.get("feed_forward_length", 0) + 3 * own.get("embedding_length", 0)
    return int(FLOAT_BYTES * side**2 * values_a_patch)
