"""What each command does with its options."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import eventsift
from eventsift import options
from eventsift.cli.demo import run_demo
from eventsift.keywords import Options

type Given = dict[str, Any]


@dataclass(frozen=True)
class Command:
    options: type[Options]
    first: str | None  # The name of the first argument.
    run: Callable[[Given], str | None]  # May return a last note for stderr.
    # Flags that the Python function has no need of: the name, the value and the help.
    extras: tuple[tuple[str, str, str], ...] = ()


def _fit(given: Given) -> str:
    from eventsift.pipeline.summary import as_text

    _show(lambda rows, **keywords: eventsift.fit(rows, **keywords).summary, as_text, given)
    return f"Saved the model in {given['out']}."


def _evaluate(given: Given) -> None:
    from eventsift.pipeline.evaluation import as_text

    _show(eventsift.evaluate, as_text, given)


def _drift(given: Given) -> None:
    from eventsift.pipeline.table_drift import as_text

    _show(eventsift.drift, as_text, given)


def _show(verb: Callable[..., Any], as_text: Callable[[Any], str], given: Given) -> None:
    spell = json.dumps if given.pop("json", False) else as_text
    print(spell(verb(**given)))


def _writing(verb: str) -> Callable[[Given], str]:
    def run(given: Given) -> str:
        getattr(eventsift, verb)(**given)
        return f"Wrote {given['out']}."

    return run


def _rings(given: Given) -> str:
    members = eventsift.rings(given.pop("model"), **given)
    found = f"{members['ring'].n_unique():,} rings with {members.height:,} members"
    return f"Wrote {found} to {given['out']}."


def _serve(given: Given) -> str | None:
    from eventsift.serve import export, serve

    if "export" not in given:
        serve(given.pop("model"), **given)
        return None
    files = export(given["model"], given["state"], given["export"])
    return f"Wrote {', '.join(map(str, files.values()))}." if files else "Nothing is recorded yet."


_JSON = ("json", "", "print one JSON object and nothing else on stdout")
_EXPORT = ("export", "FOLDER", "do not serve, but write what was recorded, for the next fit")
COMMANDS = {
    "demo": Command(options.Demo, None, run_demo),
    "fit": Command(options.Fit, "rows", _fit, (_JSON,)),
    "predict": Command(options.Predict, "model", _writing("predict")),
    "explain": Command(options.Explain, "model", _writing("explain")),
    "rings": Command(options.Rings, "model", _rings),
    "evaluate": Command(options.Evaluate, "model", _evaluate, (_JSON,)),
    "drift": Command(options.Drift, "train", _drift, (_JSON,)),
    "features": Command(options.Features, "rows", _writing("features")),
    "serve": Command(options.Serve, "model", _serve, (_EXPORT,)),
}
