"""One miniature for each way in which the families differ."""

from support import miniatures
from weightsmith.model.gguf.pre_tokenizers import PRE_TOKENIZERS

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}


def split_as(model, name):
    definition = model.files["tokenizer.json"]
    definition["pre_tokenizer"]["pretokenizers"][0] = PRE_TOKENIZERS[name].parts[0]
    definition["model"]["ignore_merges"] = PRE_TOKENIZERS[name].ignore_merges
    return model


def mistral():
    model = miniatures.llama2("mistral", sliding_window=128, rope_scaling={"rope_type": "linear", "factor": 2.0})
    model.files["tokenizer_config.json"]["legacy"] = False
    return model


def nemo():
    return split_as(
        miniatures.llama32(model_type="mistral", head_dim=32, rope_scaling=None, sliding_window=None), "tekken"
    )


def phi4():
    model = miniatures.phi3(partial_rotary_factor=0.75, tie_word_embeddings=True, eos_token_id=769, pad_token_id=769)
    model.files = split_as(miniatures.llama32(), "gpt-4o").files
    return model


VARIANTS = {
    "mistral": mistral,
    "nemo": nemo,
    "phi3": lambda: miniatures.phi3("su"),
    "phi4": phi4,
    "qwen2": lambda: miniatures.qwen(2, rope_scaling=YARN),
    "qwen3": lambda: miniatures.qwen(3),
}
