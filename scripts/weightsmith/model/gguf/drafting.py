"""Speculative decoding in llama.cpp: the kinds of drafts, and which files can make them. Needs no numpy."""

from collections.abc import Iterable

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.gguf.header import TensorEntry

OPTION = "options.engine.draft"
NO_DRAFT, MTP, NGRAM, MODEL = "none", "mtp", "ngram", "model"
KEYWORDS = (NO_DRAFT, MTP, NGRAM)
"""Any other value of the option is the source of a draft model."""
MTP_IF_THERE = "mtp, if there"
"""The default, until the GGUF is written: a fine-tune often lacks the layers that its config declares."""
MTP_NOT_RUN = "multi-token prediction"
"""The name of the warning that the gate of a GGUF gives."""
SPEC_TYPES = {MTP: "draft-mtp", NGRAM: "ngram-simple", MODEL: "draft-simple"}
DRAFT_ROLE, DRAFT_FILE = "draft", "draft.gguf"
# llama.cpp's default for MTP and for a model.
DRAFTED_TOKENS = 3
# Other architectures may store such layers, and llama.cpp has no graph for them.
RUNS_MTP = frozenset(
    {"bailingmoe3", "cohere2moe", "deepseek2", "deepseek32", "deepseek4", "deepseek41", "glm-dsa", "glm4moe"}
    | {"glm5-next", "hy_v3", "mellum", "mimo2", "nemotron_h_moe", "qwen35", "qwen35moe", "qwen3next", "qwen4exp"}
    | {"step35", "xing4_0"}
)
MTP_CONFIG_KEYS = ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_layers")
# llama.cpp's own rules for two vocabularies.
MOST_SURPLUS_TOKENS, FIRST_COMPARED_TOKEN = 128, 5
SAME_FAMILY = f"Set {OPTION} to a small model of the same family, or to ngram."


def declares_mtp(config: Json) -> bool:
    """Tells whether a model's config says that it has layers for multi-token prediction."""
    return any(part.get(key) for part in (config, config.get("text_config") or {}) for key in MTP_CONFIG_KEYS)


def settled_draft(planned: str, metadata: Json, tensors: Iterable[TensorEntry]) -> str:
    """Returns the kind of draft that this file gets, and refuses MTP where it was asked for in vain."""
    if planned not in (MTP, MTP_IF_THERE):
        return planned
    if metadata["general.architecture"] in RUNS_MTP and any(".nextn." in tensor.name for tensor in tensors):
        return MTP
    if planned == MTP:
        raise UserError(
            f"{OPTION} is mtp, and this model has no layers for multi-token prediction that llama.cpp can run. "
            + SAME_FAMILY
        )
    return NO_DRAFT


def refuse_other_size(target: int, draft: int) -> None:
    """Refuses a draft model by the number of its tokens, which a config tells before any download."""
    if abs(target - draft) > MOST_SURPLUS_TOKENS:
        raise _other_vocabulary(f"it has {draft:,} tokens, and the model {target:,}")


def refuse_other_vocabulary(target: Json, draft: Json) -> None:
    """Takes two files' metadata. llama-server would go on without the draft, or draft nonsense."""
    ours, theirs = (each.get("tokenizer.ggml.tokens", []) for each in (target, draft))
    refuse_other_size(len(ours), len(theirs))
    for id_ in range(FIRST_COMPARED_TOKEN, min(len(ours), len(theirs))):
        if ours[id_] != theirs[id_]:
            raise _other_vocabulary(f"its token {id_} is {theirs[id_]!r:.40}, and the model's is {ours[id_]!r:.40}")
    if target.get("tokenizer.ggml.model") != draft.get("tokenizer.ggml.model"):
        raise _other_vocabulary("its tokenizer is of another kind")
    if _added_tokens(target) != _added_tokens(draft):
        raise _other_vocabulary("it puts other tokens before or after a text")


def _added_tokens(metadata: Json) -> list[int | None]:
    return [
        metadata.get(f"tokenizer.ggml.{end}_token_id") if metadata.get(f"tokenizer.ggml.add_{end}_token") else None
        for end in ("bos", "eos")
    ]


def _other_vocabulary(difference: str) -> UserError:
    return UserError(f"The draft model has another vocabulary: {difference}. {SAME_FAMILY}")
