"""Refuses a key that a config gives twice. YAML and JSON readers keep the last, and drop the other in silence."""

from collections.abc import Iterator

import yaml

from weightsmith.base.errors import UserError


def refuse_duplicate_keys(text: str, origin: str) -> None:
    try:
        # JSON may be indented with tabs, and YAML not.
        root = yaml.compose(text.replace("\t", " "), yaml.SafeLoader)
    # Snakemake has read it all the same, so it is JSON that only YAML objects to.
    except yaml.YAMLError:
        return
    for mapping in _mappings(root, set()):
        lines: dict[str, int] = {}
        for key, _ in mapping.value:
            name, line = str(key.value), key.start_mark.line + 1
            if name in lines and name != "<<":
                raise UserError(
                    f"{origin}, line {line}: the key `{name}` is given again, after line {lines[name]}, and only the "
                    "last would count. Join the two."
                )
            lines[name] = line


def _mappings(node: yaml.Node | None, seen: set[int]) -> Iterator[yaml.MappingNode]:
    """Each only once, since an alias may repeat one endlessly."""
    if not isinstance(node, yaml.CollectionNode) or id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, yaml.MappingNode):
        yield node
    for member in node.value:
        yield from _mappings(member[1] if isinstance(member, tuple) else member, seen)
