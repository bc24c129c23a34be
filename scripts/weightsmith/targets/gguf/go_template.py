"""Writes a chat's layout as a template in Go's syntax, with only the functions that Ollama gives it."""

import calendar
import re

from weightsmith.targets.gguf.chat_layout import DATE_PARTS, START, Layout, Turn, state_after

# Where each part lies in Ollama's `currentDate`, which is YYYY-MM-DD.
DATE_SLICES = {"%Y": "slice currentDate 0 4", "%m": "slice currentDate 5 7", "%d": "slice currentDate 8 10"}
MONTH_NAMES = {"%b": calendar.month_abbr, "%B": calendar.month_name}
ESCAPES = {"\n": "\\n", "\t": "\\t", '"': '\\"', "\\": "\\\\"}
LAST_SPACE = 0x3000
STRIPPERS = {(True, True): "strip", (True, False): "lstrip", (False, True): "rstrip"}
NEEDS_JINJA = "Tools need Ollama 0.30 or later."
OTHER_ORDER = "This model takes no message of this role at this place in a chat."


def go_template(layout: Layout) -> str:
    """Returns the layout in Go's template language.

    Each line starts with `{{-`, so that the line breaks are not printed.
    """
    steps: dict[str, list[str]] = {}
    for (before, role), turn in layout.turns.items():
        steps.setdefault(_printed(turn, state_after(before, role)), []).append(f"{before}, {role}")
    cases = [(f"eq $step {' '.join(map(_quoted, pairs))}", action) for action, pairs in steps.items()]
    if layout.skips_empty_system:
        cases.insert(0, ('and (eq .Role "system") (not .Content)', ""))
    if layout.refuses_tools:
        cases.insert(0, ('or .ToolCalls (eq .Role "tool")', _failure(NEEDS_JINJA)))
    endings = [(f"eq $before {_quoted(state)}", _text(text)) for state, text in layout.endings.items()]
    lines = [
        f"{{{{- $before := {_quoted(START)} }}}}",
        '{{- range .Messages }}{{ $step := printf "%s, %s" $before .Role }}',
        *_first_that_holds(cases),
        "{{- end }}",
        *_first_that_holds(endings),
        *_strippers({_stripper(turn) for turn in layout.turns.values() if turn}),
    ]
    return "\n".join(lines)


def _first_that_holds(cases: list[tuple[str, str]]) -> list[str]:
    lines = [f"{{{{- {'else if' if n else 'if'} {test} }}}}{action}" for n, (test, action) in enumerate(cases)]
    return [*lines, "{{- else }}" + _failure(OTHER_ORDER) + "{{ end }}"]


def _failure(message: str) -> str:
    """Go has no way to raise an error. But calling a text fails, and the error quotes it."""
    return f"{{{{ call {_quoted(message)} }}}}"


def _printed(turn: Turn | None, state: str) -> str:
    if turn is None:
        return ""
    content = f'{{{{ template "{name}" .Content }}}}' if (name := _stripper(turn)) else "{{ .Content }}"
    return _text(turn.lead) + content + f"{{{{ $before = {_quoted(state)} }}}}"


def _text(text: str) -> str:
    codes = {placeholder: code for code, placeholder in DATE_PARTS.items()}
    pieces = filter(None, re.split(f"([{''.join(codes)}])", text))
    return "".join(_date_part(codes[piece]) if piece in codes else f"{{{{ {_quoted(piece)} }}}}" for piece in pieces)


def _date_part(code: str) -> str:
    if code in DATE_SLICES:
        return f"{{{{ {DATE_SLICES[code]} }}}}"
    names = (f'{{{{ if eq . "{month:02}" }}}}{MONTH_NAMES[code][month]}{{{{ end }}}}' for month in range(1, 13))
    return f"{{{{ with {DATE_SLICES['%m']} }}}}{''.join(names)}{{{{ end }}}}"


def _quoted(text: str) -> str:
    """A Go string in printable ASCII, which a Modelfile leaves as it is."""
    escaped = (ESCAPES.get(each, each if " " <= each <= "~" else f"\\U{ord(each):08x}") for each in text)
    return f'"{"".join(escaped)}"'


def _stripper(turn: Turn) -> str | None:
    return STRIPPERS.get((turn.strips_left, turn.strips_right))


def _strippers(used: set[str | None]) -> list[str]:
    """Ollama has no function that strips a text, so these templates take off one space and call themselves."""
    lines = []
    for name, rest in (("strip", '{{ template "rstrip" . }}'), ("lstrip", "{{ . }}")):
        if name in used:
            lines.append(
                f'{{{{- define "{name}" }}}}{{{{ $first := printf "%.1s" . }}}}{{{{ if eq $first {_spaces()} }}}}'
                f'{{{{ template "{name}" (slice . (len $first)) }}}}{{{{ else }}}}{rest}{{{{ end }}}}{{{{ end }}}}'
            )
    if used & {"strip", "rstrip"}:
        lines.append('{{- define "rstrip" }}{{ if not . }}')
        for size in (1, 2, 3):
            # Nor can it subtract.
            cut = f"(len (slice . {size}))"
            lines.append(
                f"{{{{- else if and (ge (len .) {size}) (eq (slice . {cut}) {_spaces(size)}) }}}}"
                f'{{{{ template "rstrip" (slice . 0 {cut}) }}}}'
            )
        lines.append("{{- else }}{{ . }}{{ end }}{{ end }}")
    return lines


def _spaces(size: int | None = None) -> str:
    """The characters that Jinja's `trim` takes off, or those of them that have `size` bytes."""
    spaces = filter(str.isspace, map(chr, range(LAST_SPACE + 1)))
    return " ".join(_quoted(space) for space in spaces if size in (None, len(space.encode())))
