"""Plans what drafts for a model's llama.cpp engines: its own MTP layers, n-grams, or a small model."""

from dataclasses import replace

from weightsmith.base.errors import UserError
from weightsmith.engines.builders import LLAMACPP
from weightsmith.host.config.checking import ModelConfig
from weightsmith.host.config.options import read_model_options
from weightsmith.host.plan.model_plan import plan_model
from weightsmith.host.plan.planned_model import PlannedModel
from weightsmith.host.plan.site import Site
from weightsmith.model.gguf.drafting import DRAFT_ROLE, MODEL, OPTION, refuse_other_size

# It is small beside its target, and each rounding error costs accepted tokens.
DRAFT_TARGET = LLAMACPP.portable("q8_0")
# The gate of the engine shows that it changes no answer, so it needs none of its own.
DRAFT_OPTIONS = {"eval": {"enabled": False}, "normalize": {"text_only": True}}


def draft_name(model: str) -> str:
    """Returns the name under which a model's draft is built. No config can give it to another."""
    return f"{model}+{DRAFT_ROLE}"


def plan_draft_model(model: PlannedModel, site: Site) -> dict[str, PlannedModel]:
    """Plans any draft model as one with no result, by its name. If it can't be used, what needs it is refused."""
    if model.draft != MODEL or model.handoff or not (needing := model.targets_for_a_device):
        return {}
    name = draft_name(model.name)
    config = ModelConfig(str(model.options.engine.draft), [DRAFT_TARGET], read_model_options(DRAFT_OPTIONS))
    draft = plan_model(name, config, site, None)
    try:
        _refuse_unfit(draft, model)
    except UserError as error:
        for target in needing:
            model.refuse(target, f"{OPTION}: {error}")
        return {}
    if licence := draft.survey.licences.get("source"):
        model.survey.licences[DRAFT_ROLE] = licence
    return {name: replace(draft, targets={})}


def _refuse_unfit(draft: PlannedModel, model: PlannedModel) -> None:
    for refusal in draft.refusals.values():
        raise UserError(f"{refusal} The option takes mtp, ngram, none or a model's source.")
    if draft.survey.embeds:
        raise UserError("An embedding model or reranker can't draft. Name a model that generates text.")
    if "base" in draft.survey.inputs:
        raise UserError("An adapter can't draft. Build it with `--to hf` first, and name that result.")
    sizes = [each.survey.spec.vocab_size if each.survey.spec else 0 for each in (model, draft)]
    if all(sizes):
        refuse_other_size(*sizes)
