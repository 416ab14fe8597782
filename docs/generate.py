"""Write the pages that come from the code: python docs/generate.py"""

import inspect
from pathlib import Path

import eventsift
from eventsift.cli.commands import COMMANDS
from eventsift.cli.parser import repeats, sections, usage
from eventsift.featurize.spec_files import public_kinds
from eventsift.featurize.specs import KINDS, Spec
from eventsift.featurize.wording import describe
from eventsift.keywords import flag, help_of

NOTE = "<!-- Written by docs/generate.py. -->"
FORMS = {
    "derive": "Within a row",
    "aggregate": "Aggregates",
    "composite": "Built from aggregates",
    "lookup": "Learned at fit",
}
HOUR = 3600 * 10**9


def catalogue() -> str:
    lines = ["# Feature catalogue", "", NOTE, ""]
    lines += [
        "Every kind of [spec](features.md). `A` and `B` stand for its inputs, `K` for its key."
    ]
    for form, title in FORMS.items():
        lines += ["", f"## {title}", "", "| Kind | `of` | Needs | Reads as |", "|---|---|---|---|"]
        for name in sorted(name for name in public_kinds() if KINDS[name].form == form):
            kind = KINDS[name]
            keyed = form in ("aggregate", "composite") or "by" in kind.needs
            example = Spec(
                name,
                ("A", "B")[: 2 if kind.many else len(kind.takes)],
                by=("K",) if keyed else (),
                over=HOUR if "over" in kind.needs else None,
                arg=(0.5 if name == "quantile" else 2) if "arg" in kind.needs else None,
            )
            needs = [*(f"`{field}`" for field in kind.needs), *["labels"] * kind.reads_labels]
            cells = f"`{name}`", ", ".join(kind.takes), ", ".join(needs), describe(example)
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def reference() -> str:
    lines = ["# Command and Python reference", "", NOTE, ""]
    lines += [
        "Progress and warnings go to stderr. Bad input exits with status 2. An option marked `…` "
        "may be repeated.\nA second value for any other is refused."
    ]
    for name, command in COMMANDS.items():
        lines += ["", f"## eventsift {name}", "", f"`{usage(name)}`", ""]
        lines += [str(command.options.__doc__), "", "| Option | Meaning |", "|---|---|"]
        for one in (one for fields in sections(command).values() for one in fields if one.kw_only):
            about = one.metadata["about"]
            written = f"{flag(one.name)} {about.value}{' …' * repeats(one)}".strip()
            if not about.value and one.default is None:
                written += f", {flag(f'no_{one.name}')}"
            lines.append(f"| `{written}` | {help_of(one)} |")
        for extra, value, about in command.extras:
            lines.append(f"| `{f'{flag(extra)} {value}'.strip()}` | {about} |")
    lines += ["", "## Python", "", "Options are typed keywords, with underscores for dashes."]
    lines += ["One that may be repeated takes a list, and `None` stands for the default."]
    lines += ["", "| Name | Meaning |", "|---|---|"]
    members = {f"eventsift.{name}": getattr(eventsift, name) for name in eventsift.__all__}
    for name in ("predict", "features", "save", "leaderboard", "importances", "out_of_fold"):
        members[f"Model.{name}"] = getattr(eventsift.Model, name)
    for name, member in members.items():
        lines.append(f"| `{name}` | {(inspect.getdoc(member) or '').splitlines()[0]} |")
    lines.append(
        "| `Model.summary` | What `fit --json` prints: `metric`, `estimate`, `interval` and more. |"
    )
    return "\n".join(lines) + "\n"


PAGES = {"catalogue.md": catalogue, "reference.md": reference}

if __name__ == "__main__":
    for page, write in PAGES.items():
        Path(__file__).with_name(page).write_text(write(), encoding="utf-8")
