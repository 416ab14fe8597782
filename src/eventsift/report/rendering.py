"""Templates in, one self-contained page out."""

import base64
import hashlib
import os
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from eventsift.errors import InputError
from eventsift.insight.phrases import figure, percent
from eventsift.tables.files.atomic import draft_of
from eventsift.tables.files.writing import check_folder_of

if TYPE_CHECKING:
    from jinja2 import Environment

_MAX_TEXT = 600  # One huge cell must not make a huge page.


def _shortened(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Markup) and len(value) > _MAX_TEXT:
        return value[: _MAX_TEXT - 1] + "…"
    return value


def _or_undefined(spell: Any) -> Any:
    return lambda value: "n/a" if value is None or value != value else spell(value)


@cache
def _environment() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined  # Scoring does without it.

    environment = Environment(
        loader=PackageLoader("eventsift.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shortened,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    spellings = {
        "figure": figure,
        "percent": percent,
        "count": "{:,.0f}".format,
        "metric": "{:.3f}".format,
    }
    environment.filters |= {name: _or_undefined(spell) for name, spell in spellings.items()}
    own = files("eventsift.report") / "templates"
    style, script = ((own / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals |= {"style": Markup(style), "script": Markup(script), "digest": digest}
    return environment


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)


def is_page(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in (".html", ".htm")


def check_page(path: str | os.PathLike[str]) -> None:
    """Refuse a path that `write_page` could not write, before the work that fills it."""
    if not is_page(path) or Path(path).expanduser().is_dir():
        raise InputError(f"--out {path}: this writes a web page. Name a file that ends in .html.")
    check_folder_of(path)


def write_page(page: str, path: str | os.PathLike[str]) -> None:
    with draft_of(path) as draft:
        draft.write_text(page, encoding="utf-8")
