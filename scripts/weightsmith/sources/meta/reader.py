"""A folder with consolidated.NN.pth and params.json as a source, checked against its MD5 sums.

Meta's downloads hold no chat template, and do not say whether the model chats.
"""

import hashlib
import re
from dataclasses import replace
from pathlib import PurePosixPath

from weightsmith.base.errors import UserError
from weightsmith.base.step import Progress
from weightsmith.base.textfiles import read_text
from weightsmith.model.fields import Fields
from weightsmith.model.names import EMBEDDING, HEAD, TOKENIZER
from weightsmith.model.native import Model
from weightsmith.model.notes import Notes
from weightsmith.model.tensors import Tensor
from weightsmith.model.tokenizer import DEFAULT_TEMPLATE, Tokenizer
from weightsmith.sources.layout import CHECKLIST, META_PARAMS
from weightsmith.sources.meta.params import is_mistral, read_params, stated_spec, with_release
from weightsmith.sources.meta.tensors import META_EMBEDDING, from_meta, join_shards
from weightsmith.sources.names import without_buffers
from weightsmith.sources.options import USUAL_VARIANT, NormalizeOptions
from weightsmith.sources.source import Source
from weightsmith.sources.tokenizer import ranks
from weightsmith.sources.tokenizer.files import read_tokenizer, tokenizer_model, with_frame
from weightsmith.sources.tokenizer.pieces import read_sentencepiece
from weightsmith.sources.weight_files import read_weight_file
from weightsmith.sources.weight_sets import META_SHARD
from weightsmith.sources.weights import head_is_embedding

MOST_PADDING = 1024
LLAMA3_TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}"
    "{{ '<|start_header_id|>' ~ turn.role ~ '<|end_header_id|>\n\n' ~ turn.content | trim ~ '<|eot_id|>' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}{% endif %}"
)
LLAMA2_TEMPLATE = (
    "{% set briefed = messages[0].role == 'system' %}{% for turn in messages %}"
    "{% if turn.role == 'user' %}{{ bos_token ~ '[INST] ' }}"
    "{% if briefed and loop.index0 == 1 %}{{ '<<SYS>>\n' ~ messages[0].content ~ '\n<</SYS>>\n\n' }}{% endif %}"
    "{{ turn.content | trim ~ ' [/INST]' }}"
    "{% elif turn.role == 'assistant' %}{{ ' ' ~ turn.content | trim ~ ' ' ~ eos_token }}{% endif %}"
    "{% endfor %}"
)
TURN_END = "<|eot_id|>"
CHECKLIST_LINE = re.compile(r"([0-9a-fA-F]{32}) [ *]?(\S.*)")
LARGEST_CHECKLIST = 1 << 20
WITHOUT_IT = f"or remove {CHECKLIST} to go on unchecked"


def read_meta(source: Source) -> Model:
    """Returns the model in Meta's or Mistral's own files, with its shards joined and its release inferred."""
    notes, params = source.notes, read_params(source.folder / META_PARAMS)
    joined = _joined_tensors(source, params)
    verify_checklist(source)
    spec = stated_spec(params, joined[META_EMBEDDING].shape[0], notes)
    tensors = from_meta(joined, spec)
    tied = HEAD in tensors and head_is_embedding(tensors, source)
    if tied:
        # Spares the next comparison.
        tensors[HEAD] = replace(tensors[EMBEDDING], origin=tensors[HEAD].origin)
    elif source.headers_only and params.flag("use_scaled_rope", False):
        notes.inferred("The head is stored apart. If it equals the embedding all the same, this is Llama 3.2.")
    tokenizer = _tokenizer(source, params, spec.vocab_size)
    is_llama3 = not tokenizer.definition["model"]["byte_fallback"]
    spec = with_release(spec, params, source.options, notes, ranks=is_llama3, tied=tied)
    stop_ids: tuple[int, ...] = ()
    if not tokenizer.chat_templates and not is_mistral(params):
        tokenizer, stop_ids = with_chat(tokenizer, source.options, notes)
    return Model(spec, tensors, tokenizer, stop_ids, {})


def _joined_tensors(source: Source, params: Fields) -> dict[str, Tensor]:
    shards = {path.name: without_buffers(read_weight_file(path, source), source.notes) for path in source.weight_files}
    hidden_size, heads = params.size("dim"), params.size("n_heads")
    joined = join_shards(shards, hidden_size, params.size("n_kv_heads", heads))
    if META_EMBEDDING not in joined:
        raise UserError(f"{source.layout.weights[0]}: {META_EMBEDDING} is missing. Download the model again.")
    queries = joined.get("layers.0.attention.wq.weight")
    needed = heads * params.size("head_dim", hidden_size // heads)
    if queries and 0 < queries.shape[0] < needed and needed % queries.shape[0] == 0:
        count = len(shards) * needed // queries.shape[0]
        raise UserError(
            f"consolidated.{len(shards):02}.pth is missing: by {META_PARAMS}, the model has {count} shards like "
            f"{source.layout.weights[0]}. Download them all."
        )
    return joined


def _tokenizer(source: Source, params: Fields, rows: int) -> Tokenizer:
    path = tokenizer_model(source.folder)
    if path is None or (source.folder / TOKENIZER).exists():
        return read_tokenizer(source.folder, source.notes)
    if ranks.holds_ranks(path):
        scaled = params.flag("use_scaled_rope", False)
        tokenizer = ranks.read_ranks(path, ranks.NAMED_IN_3_1 if scaled else ranks.NAMED_IN_3)
    else:
        tokenizer = read_sentencepiece(path)
    # Llama 3's special tokens follow the last rank, so with one line lost they would all get other ids.
    padding = 0 if ranks.holds_ranks(path) else MOST_PADDING
    if not rows - padding <= (count := len(tokenizer.tokens())) <= rows:
        raise UserError(
            f"{path.name} makes {count} tokens, and the embedding has {rows} rows. It is cut off or from another "
            "model: download the one that belongs to these weights."
        )
    return with_frame(tokenizer, adds_bos=True, adds_eos=False)


def with_chat(tokenizer: Tokenizer, options: NormalizeOptions, notes: Notes) -> tuple[Tokenizer, tuple[int, ...]]:
    """Returns the tokenizer with Meta's chat template, unless this is a base model, and the stop ids."""
    if options.variant is None:
        notes.inferred(
            "The files do not say whether the model chats. It is taken for `instruct`, and gets Meta's chat "
            "template and stop ids; for a base model, set options.normalize.variant to `base`."
        )
    stops = [tokenizer.role_id("eos")]
    if (options.variant or USUAL_VARIANT) == "instruct":
        template, special = LLAMA2_TEMPLATE, dict(tokenizer.special)
        if tokenizer.id_of(TURN_END) is not None:
            template, special["eos"] = LLAMA3_TEMPLATE, TURN_END
            stops += [tokenizer.id_of("<|eom_id|>"), tokenizer.id_of(TURN_END)]
        tokenizer = replace(tokenizer, special=special, chat_templates={DEFAULT_TEMPLATE: template})
    return tokenizer, tuple(id_ for id_ in stops if id_ is not None)


def parse_checklist(text: str) -> dict[str, str]:
    """Returns the MD5 sums in checklist.chk by file name."""
    sums = {}
    for number, line in enumerate(text.split("\n"), 1):
        if match := CHECKLIST_LINE.fullmatch(line.strip()):
            sums[PurePosixPath(match[2]).name] = match[1].lower()
        elif line.strip():
            raise UserError(f"{CHECKLIST}: line {number} is not an MD5 sum. Download it again, {WITHOUT_IT}.")
    return sums


def verify_checklist(source: Source) -> None:
    """Checks the files against checklist.chk, if there is one.

    It may list files that are not needed, but a listed shard must be there.
    """
    path = source.folder / CHECKLIST
    if not path.exists():
        return
    if path.stat().st_size > LARGEST_CHECKLIST:
        raise UserError(f"{CHECKLIST}: larger than {LARGEST_CHECKLIST >> 20} MiB. Download it again, {WITHOUT_IT}.")
    sums = parse_checklist(read_text(path, CHECKLIST))
    if missing := [name for name in sums if META_SHARD.fullmatch(name) and name not in source.layout.weights]:
        raise UserError(f"{missing[0]} is missing, though {CHECKLIST} lists it. Download it too.")
    there = source.layout.others if source.headers_only else [*source.layout.others, *source.layout.weights]
    names = [name for name in there if name in sums]
    progress = Progress(f"checking {CHECKLIST}", len(names))
    for name in names:
        with (source.folder / name).open("rb") as handle:
            digest = hashlib.file_digest(handle, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
        if digest != sums[name]:
            raise UserError(
                f"{name}: its MD5 sum is not the one in {CHECKLIST}. Download it again; or if you have "
                "changed it on purpose, remove its line there."
            )
        progress.advance()
