"""Templates in, one self-contained page out."""

import base64
import hashlib
import os
import tempfile
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from eventsift.errors import InputError
from eventsift.insight.phrases import figure, percent

if TYPE_CHECKING:
    from jinja2 import Environment

_LONGEST_TEXT = 600  # One huge cell must not make a huge page.


def _shortened(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Markup) and len(value) > _LONGEST_TEXT:
        return value[: _LONGEST_TEXT - 1] + "…"
    return value


def _or_undefined(spell: Any) -> Any:
    return lambda value: "n/a" if value is None or value != value else spell(value)


@cache
def _environment() -> "Environment":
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
    target = Path(path).expanduser()
    if not is_page(path) or target.is_dir():
        raise InputError(f"--out {path}: this writes a web page. Name a file that ends in .html.")
    if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
        raise InputError(f"Cannot write {path}: {target.parent} is not a writable folder.")


def write_page(page: str, path: str | os.PathLike[str]) -> None:
    target = Path(path).expanduser().resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".writing-") as folder:
            draft = Path(folder, target.name)
            draft.write_text(page, encoding="utf-8")
            draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error}. Choose another place.") from error
