"""Simulate an auction log, fit a model that finds its bots, and score new bidders."""

from pathlib import Path
from typing import Any

from eventsift.errors import InputError
from eventsift.options import Demo

_SIZE = 0.01
_MARK = "README.txt"
_ABOUT = "Written by `eventsift demo`. All the data in this folder is simulated.\n"


def run_demo(options: dict[str, Any]) -> None:
    import eventsift
    from eventsift.progress import say
    from eventsift.simulate import SIMULATORS
    from eventsift.tables.files.atomic import local_path

    local_path(out := options.pop("out", Demo.out))
    folder = Path(out)
    _claim(folder)
    say(f"Simulating an auction site's log in {folder}.")
    simulation = SIMULATORS["auction_bids"](_SIZE, 0)
    simulation.write(folder)
    given: dict[str, Any] = simulation.options | {
        "events": folder / simulation.options["events"],
        "test": None,
    }
    train, test = (folder / f"{name}.csv" for name in (simulation.train, simulation.test))
    model = eventsift.fit(train, **given, **options, folds=3, repeats=1, out=folder / "model")
    model.predict(test, out=folder / "scores.csv")
    print(f"\n{model}\n\nThe data is simulated. The results are in {folder}:")
    print("  scores.csv         a score and a flag for each new bidder")
    print("  model/report.html  how good the model is, and why")
    typed = " ".join(f"--{name.replace('_', '-')} {v}" for name, v in given.items() if v)
    print(f"\nTo do the same yourself:\n  eventsift fit {train} {typed} --out {folder / 'model'}")
    print(f"  eventsift predict {folder / 'model'} {test} --out {folder / 'scores.csv'}")


def _claim(folder: Path) -> None:
    """The demo writes names such as train.csv, which must not replace the user's own."""
    mark = folder / _MARK
    try:
        is_ours = mark.is_file() and mark.read_bytes() == _ABOUT.encode()
        if folder.exists() and not is_ours and any(folder.iterdir()):
            raise InputError(f"{folder} holds other files. Name a new folder with --out.")
        folder.mkdir(parents=True, exist_ok=True)
        mark.write_bytes(_ABOUT.encode())
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Give --out.") from error
