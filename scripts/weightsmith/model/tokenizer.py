"""A tokenizer: tokenizer.json, which alone decides token ids, and what its config adds to that."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date

from weightsmith.base.jsonfiles import Json

ROLES = ("bos", "eos", "unk", "pad")
DEFAULT_TEMPLATE = "default"
# Some chat templates print the day, which must not change a cached step's output.
FIXED_DAY = date(2024, 7, 26)
SPACE_MARK = "\u2581"
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
PREPEND_MARK = {"type": "Prepend", "prepend": SPACE_MARK}
SEQUENCE_MEMBERS = {
    "normalizer": "normalizers",
    "pre_tokenizer": "pretokenizers",
    "post_processor": "processors",
    "decoder": "decoders",
}


@dataclass(frozen=True)
class Tokenizer:
    definition: Json
    """tokenizer.json, with its merges as pairs."""
    special: Mapping[str, str] = field(default_factory=dict)
    """The token that has each of the roles."""
    chat_templates: Mapping[str, str] = field(default_factory=dict)
    named: Mapping[str, str] = field(default_factory=dict)
    """Further tokens by their keys in the config, such as the `image_token` that a processor asks for."""

    @property
    def kind(self) -> str:
        """Returns `BPE`, or in an embedding model also `WordPiece` or `Unigram`."""
        return str(self.definition["model"].get("type", "BPE"))

    def vocabulary(self) -> dict[str, int]:
        """Returns the ids of the model's own tokens, which need not include the added ones."""
        listed = self.definition["model"]["vocab"]
        return {token: id_ for id_, (token, _) in enumerate(listed)} if isinstance(listed, list) else listed

    def added(self) -> dict[int, Json]:
        """Returns the entries of the added tokens, with their flags, by id."""
        return {token["id"]: token for token in self.definition["added_tokens"]}

    def tokens(self) -> dict[int, str]:
        """Returns the text of every id. An added token outranks the vocabulary's."""
        plain = {index: token for token, index in self.vocabulary().items()}
        return plain | {index: token["content"] for index, token in self.added().items()}

    def id_of(self, token: str | None) -> int | None:
        """Returns the id of a token, added or not, or None if there is no such token."""
        added = {entry["content"]: index for index, entry in self.added().items()}
        found: int | None = added.get(token, self.vocabulary().get(token or ""))
        return found

    def role_id(self, role: str) -> int | None:
        """Returns the id of the token with one of the `ROLES`, or None if no token has it."""
        return self.id_of(self.special.get(role))

    def stage(self, name: str) -> list[Json]:
        """Returns the parts of a stage such as `normalizer`, with sequences flattened."""

        def flatten(part: Json | None) -> Iterator[Json]:
            if part and part.get("type") == "Sequence":
                for member in part[SEQUENCE_MEMBERS[name]]:
                    yield from flatten(member)
            elif part:
                yield part

        return list(flatten(self.definition.get(name)))

    def frame(self) -> tuple[list[int], list[int]]:
        """Returns the ids that are put before a text, and those after it."""
        before: list[int] = []
        after: list[int] = []
        for part in self.stage("post_processor"):
            if part["type"] == "TemplateProcessing":
                side = before
                for piece in part["single"]:
                    if "Sequence" in piece:
                        side = after
                    else:
                        side += part["special_tokens"][piece["SpecialToken"]["id"]]["ids"]
            elif "cls" in part:
                before, after = [part["cls"][1], *before], [*after, part["sep"][1]]
        return before, after


def merge_pairs(merges: list[str] | list[list[str]]) -> list[list[str]]:
    """Returns BPE's merges as pairs, also where a file has each as one text with a space."""
    return [merge.split(" ") if isinstance(merge, str) else merge for merge in merges]
