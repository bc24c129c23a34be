"""How an application calls an engine: the text on its card, and the example that goes beside it."""

from weightsmith.base.jsonfiles import Json
from weightsmith.engines.builders import LLAMACPP, VLLM_BUILDER, Builder
from weightsmith.engines.folder import DESCRIPTION, EXAMPLE
from weightsmith.evaluate.runtimes.table import has_server
from weightsmith.host.locations import PACKAGE
from weightsmith.release.pages.vllm_usage import docker_usage

CLIENT = """\
```python
from openai import OpenAI

client = OpenAI(base_url="http://127.0.0.1:8080/v1", api_key="none")
model = client.models.list().data[0].id
answer = client.chat.completions.create(model=model, messages=[{"role": "user", "content": "Hello!"}])
print(answer.choices[0].message.content)
```"""


def engine_usage(builder: Builder, name: str, description: Json) -> str:
    """Returns the part of an engine's card that says how to run it and how to serve it."""
    sections = [f"It runs only on the kind of device that `{DESCRIPTION}` names, which also has its limits."]
    if builder.example:
        sections += [
            f"[{EXAMPLE}]({EXAMPLE}) loads it and generates. Run it where {builder.title} is installed, and take it as "
            "the start of your application:",
            f'```sh\npython3 {EXAMPLE} "The capital of France is"\n```',
        ]
    if has_server(builder.name):
        where = "Where its image has a server, and with" if builder.example else "With"
        sections += [
            f"{where} these files in `FOLDER`, talk to it, or start an OpenAI-compatible server:",
            "```sh\nweightsmith chat FOLDER\nweightsmith serve FOLDER\n```",
            *(docker_usage(name, description) if builder is VLLM_BUILDER else ()),
            "An application then calls that with any OpenAI client:",
            CLIENT,
        ]
    if builder is LLAMACPP:
        sections.append(
            "`weightsmith bundle FOLDER model.tar` packs it for a device that has nothing of Weightsmith's."
        )
    return "\n\n".join(sections)


def example_files(builder: Builder) -> dict[str, str]:
    """Returns the example program that goes beside an engine, by its name. Not every builder has one."""
    return {EXAMPLE: (PACKAGE / "engines/examples" / builder.example).read_text()} if builder.example else {}
