"""A folder with consolidated.NN.pth and params.json as a source."""

from dataclasses import replace

from weightsmith.base.errors import UserError
from weightsmith.model.checkpoint import TOKENIZER
from weightsmith.model.fields import Fields
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.native import Model
from weightsmith.model.tensors import Tensor
from weightsmith.model.tokenizer import Tokenizer
from weightsmith.sources.layout import META_PARAMS
from weightsmith.sources.meta.chat import with_chat
from weightsmith.sources.meta.checklist import verify_checklist
from weightsmith.sources.meta.params import is_mistral, read_params, stated_spec, with_release
from weightsmith.sources.meta.tensors import META_EMBEDDING, from_meta, join_shards
from weightsmith.sources.names import without_buffers
from weightsmith.sources.source import Source
from weightsmith.sources.tokenizer import ranks
from weightsmith.sources.tokenizer.files import read_tokenizer, tokenizer_model, with_frame
from weightsmith.sources.tokenizer.pieces import read_sentencepiece
from weightsmith.sources.weight_files import read_weight_file
from weightsmith.sources.weights import head_is_embedding

MOST_PADDING = 1024


def read_meta(source: Source) -> Model:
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
