"""Fills the Jinja templates beside this file. Whatever a value holds, it comes out as text."""

from pathlib import Path
from typing import Any

from weightsmith.base.errors import readable_size
from weightsmith.release.pages.figures import shown_figures
from weightsmith.release.pages.plots import shortened


def render(name: str, **values: Any) -> str:
    """Returns the template `name`.jinja filled with `values`, which are escaped for HTML."""
    # Imported here because every release job would wait for it.
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"size": readable_size, "figures": shown_figures, "shortened": shortened}
    return environment.get_template(f"{name}.jinja").render(**values)
