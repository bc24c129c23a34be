"""The prompt that MLC makes from a conversation template."""

from weightsmith.base.jsonfiles import Json


def mlc_prompt(template: Json, messages: list[Json], tokens: dict[int, str]) -> str:
    """Returns the text that MLC would make of these messages."""
    system = next((m["content"] for m in messages if m["role"] == "system"), template["system_message"])
    opening = template["system_template"].replace("{system_message}", system)
    parts = [*(tokens.get(id_, f"<no token {id_}>") for id_ in template["system_prefix_token_ids"] or ()), opening]
    for number, message in enumerate(m for m in messages if m["role"] != "system"):
        role = message["role"]
        if number or not opening or template["add_role_after_system_message"]:
            parts += [template["roles"][role], template["role_content_sep"]]
        parts.append(template["role_templates"][role].replace(f"{{{role}_message}}", message["content"]))
        parts.append(template["seps"][-1 if role == "assistant" else 0])
    return "".join([*parts, template["roles"]["assistant"], template["role_empty_sep"]])
