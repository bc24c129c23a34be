"""What a GGUF file says of its origin. It is all in the step's parameters, and so in the record."""

import gguf

from weightsmith.base.jsonfiles import Json
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.gguf.names import DEQUANTIZED_KEY
from weightsmith.targets.gguf.vocabulary import model_name


def name_of(model: AnyModel, params: Json, otherwise: str) -> str:
    """Returns `general.name`: the one in the options or else `otherwise`, as it is safe for the tokenizer."""
    return model_name(params.get("name", otherwise), model.tokenizer)


def add_origin(writer: gguf.GGUFWriter, model: AnyModel, params: Json) -> None:
    """Adds the licence, the base model's repository, and the mark of weights that were once quantised."""
    if model.dequantized_from:
        writer.add_string(DEQUANTIZED_KEY, model.dequantized_from)
    if licence := params.get("license"):
        writer.add_license(licence)
    if repository := params.get("base_model"):
        organization, _, name = repository.partition("/")
        writer.add_base_model_count(1)
        writer.add_base_model_name(0, name)
        writer.add_base_model_organization(0, organization)
        writer.add_base_model_repo_url(0, f"https://huggingface.co/{repository}")
