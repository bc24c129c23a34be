"""The step that runs llama.cpp's convert_hf_to_gguf.py on the canonical checkpoint."""

import runpy
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json
from weightsmith.model.checkpoint import AnyModel, read_any_checkpoint
from weightsmith.model.gguf.names import DEQUANTIZED_KEY, MODEL_FILE
from weightsmith.step import Job
from weightsmith.targets.gguf.kinds import LOSSLESS
from weightsmith.targets.gguf.pipeline import recognise
from weightsmith.targets.gguf.projector import write_projector
from weightsmith.targets.gguf.support import UPSTREAM_CONVERTER
from weightsmith.targets.gguf.vocabulary import add_vocabulary, model_name
from weightsmith.targets.upstream import converting, older_spellings

SCRIPT = Path(sys.prefix) / "bin/convert_hf_to_gguf.py"


def run(job: Job) -> None:
    checkpoint, kind = job.inputs / "checkpoint", job.params["kind"]
    model = read_any_checkpoint(checkpoint)
    with converting("gguf", UPSTREAM_CONVERTER, model, job.params, holds_vision=model.vision is not None):
        # The converter may compute with the weights, so only float32 is sure to lose nothing.
        _convert(checkpoint, model, "f32" if kind == LOSSLESS else kind, job.output / MODEL_FILE)
    if model.vision:
        write_projector(model.vision, job.output, kind, job.threads)


def _convert(checkpoint: Path, model: AnyModel, kind: str, path: Path) -> None:
    script = runpy.run_path(str(SCRIPT))
    base = script["ModelBase"]
    upstream_class, upstream_settings = base.from_model_architecture, base.load_hparams

    def with_older_spellings(*arguments: Any, **options: Any) -> Json:
        config: Json = upstream_settings(*arguments, **options)
        return config | older_spellings(config)

    def with_our_vocabulary(*arguments: Any, **options: Any) -> type:
        parent = upstream_class(*arguments, **options)

        def set_vocab(converter: Any) -> None:
            if model.dequantized_from:
                converter.gguf_writer.add_string(DEQUANTIZED_KEY, model.dequantized_from)
            if not _is_common(model) and _converter_knows_tokenizer(parent, converter):
                return
            # Some converters cut off the rows that have no token.
            add_vocabulary(converter.gguf_writer, model, converter.gguf_writer.tensors[0]["token_embd.weight"].shape[0])

        return type(parent.__name__, (parent,), {"model_arch": parent.model_arch, "set_vocab": set_vocab})

    name = model_name(model.spec.model_type, model.tokenizer)
    flags = [str(checkpoint), "--outtype", kind, "--outfile", str(path), "--model-name", name]
    with (
        patch.object(sys, "argv", [SCRIPT.name, *flags]),
        patch.multiple(
            base, from_model_architecture=with_our_vocabulary, load_hparams=staticmethod(with_older_spellings)
        ),
    ):
        script["main"]()


def _is_common(model: AnyModel) -> bool:
    """The converter goes by a fingerprint, which an added token or a missing BOS changes, so we write these."""
    try:
        recognise(model.tokenizer, only_common=True)
    except UserError:
        return False
    return True


def _converter_knows_tokenizer(parent: Any, converter: Any) -> bool:
    try:
        parent.set_vocab(converter)
    except NotImplementedError:
        return False
    return True
