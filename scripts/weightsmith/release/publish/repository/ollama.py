"""The files at a repository's top from which the Hub serves `ollama run hf.co/…`, made of a result's Modelfile.

The Hub would also read `system`. None is written, since a default system message is part of the template.
"""

import json
import re

from weightsmith.base.jsonfiles import Json

MODELFILE, TEMPLATE, PARAMS = "Modelfile", "template", "params"
# Without a template the Hub guesses one, which Ollama then prefers to the file's Jinja. This one has neither tools
# nor thinking, so Ollama sets it aside for a Jinja that has. Where it is run all the same, it fails with this text.
DEFERS_TO_JINJA = (
    '{{ call "This model needs the chat template in its GGUF. Use Ollama 0.30 or later, and if this error stays, '
    'start its server with OLLAMA_GO_TEMPLATE=0." }}\n'
)


def ollama_files(modelfile: str) -> dict[str, str]:
    """Returns `template` and `params` by their names. An embedding model has no parameters, and gets neither."""
    params: Json = {}
    for name, value in re.findall(r'^PARAMETER (\w+) ("[^"]*"|.+)$', modelfile, re.MULTILINE):
        if name == "stop":
            params.setdefault(name, []).append(value.removeprefix('"').removesuffix('"'))
        else:
            params[name] = json.loads(value)
    if not params:
        return {}
    template = re.search(r'^TEMPLATE """(.*?)"""$', modelfile, re.MULTILINE | re.DOTALL)
    return {TEMPLATE: template[1] if template else DEFERS_TO_JINJA, PARAMS: json.dumps(params, indent=2) + "\n"}
