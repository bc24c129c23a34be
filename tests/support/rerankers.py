"""Miniature Qwen3 rerankers: one that only its card marks, and one as sentence-transformers saves it."""

from support import miniatures
from support.embedders import write_files

CARD = "---\nlicense: apache-2.0\npipeline_tag: text-ranking\n---\n# Tiny\n"
OWN_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ {'system': 'task', 'query': 'asked', 'document': 'found'}[m.role] }}\n"
    "{{ m.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}Useful?{% endif %}"
)


def qwen3(**changes):
    """With `yes` and `no` as tokens, which take the ids of the two that its tokenizer learned last."""
    model = miniatures.qwen(3, **changes)
    bpe = model.files["tokenizer.json"]["model"]
    for word, merge in (("yes", ["y", "es"]), ("no", ["n", "o"])):
        if word not in bpe["vocab"]:
            bpe["vocab"][word] = bpe["vocab"].pop("".join(bpe["merges"].pop()))
            bpe["merges"].insert(0, merge)
    return model


def with_card(folder, card=CARD, **changes):
    (qwen3(**changes).save(folder) / "README.md").write_text(card, newline="")
    return folder


def cross_encoder(folder, template=OWN_TEMPLATE, yes=40):
    """It has a prompt of its own and an untied head, and scores by a single token."""
    model = qwen3(tie_word_embeddings=False)
    model.files["chat_template.jinja"] = template
    types = ("base.modules.transformer.Transformer", "cross_encoder.modules.logit_score.LogitScore")
    logits = {"method": "forward", "method_output_name": "logits"}
    files = {
        "modules.json": [
            {"idx": n, "name": str(n), "path": "1_LogitScore" if n else "", "type": f"sentence_transformers.{name}"}
            for n, name in enumerate(types)
        ],
        "1_LogitScore/config.json": {"true_token_id": yes, "false_token_id": None},
        "sentence_bert_config.json": {
            "transformer_task": "text-generation",
            "modality_config": {"text": logits, "message": logits | {"format": "flat"}},
            "module_output_name": "causal_logits",
            "processing_kwargs": {"chat_template": {"add_generation_prompt": True}},
        },
        "config_sentence_transformers.json": {
            "model_type": "CrossEncoder",
            "prompts": {"search": "Judge the find."},
            "default_prompt_name": "search",
        },
    }
    return write_files(model.save(folder), files)
