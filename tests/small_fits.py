"""One small model of each shape, fitted once, on data with hostile text in it."""

from functools import cache

import numpy as np
import polars as pl

import eventsift

QUICK = {"folds": 2, "repeats": 1, "models": "lightgbm", "threads": 1, "pseudo_labels": False}
MARKUP = "</script></title><img src=//localhost:9/x onerror=console.error(1)>\"'"
FORMULA = "=1+2"
COLUMN = "<b id=injected>shop</b>"


def payments(count=900, seed=0):
    rng = np.random.default_rng(seed)
    shop, amount = rng.integers(4, size=count), rng.lognormal(3, 1, count).round(2)
    risk = 0.02 + 0.5 * (shop == 0) + 0.45 * (amount > 50)
    return pl.DataFrame(
        {
            "id": [f"={seed}+{n}" for n in range(count)],
            "ts": 1_700_000_000 + 60 * (np.arange(count) + seed * 1000),
            "card": [f"c{n}" for n in rng.integers(150, size=count)],
            COLUMN: np.array([MARKUP, FORMULA, "books", "food"])[shop],
            "amount": amount,
            "fraud": (rng.random(count) < risk).astype(int),
        }
    )


def accounts():
    """Bots act often. `bot0` to `bot5` share a device, and everyone shares a carrier's address."""
    rng = np.random.default_rng(0)
    ids = [f"bot{n}" for n in range(60)] + [f"user{n}" for n in range(240)]
    ids[1], ids[2] = MARKUP, FORMULA
    who = np.repeat(np.arange(300), 1 + rng.poisson(np.where(np.arange(300) < 60, 12, 4)))
    log = pl.DataFrame(
        {
            "account": np.array(ids)[who],
            "ts": 1_700_000_000 + rng.integers(10**6, size=len(who)),
            "device": [f"@{MARKUP}" if n < 6 else f"d{n}" for n in who],
            "ip": [f"home{n}" if rng.random() < 0.4 else "carrier" for n in who],
        }
    )
    labels = [None if n in (0, 3) else int(n < 60) for n in range(300)]
    return pl.DataFrame({"account": ids, "bot": labels}), log


def displays(count=400, seed=0):
    rng = np.random.default_rng(seed)
    shown = [rng.choice(12, rng.integers(2, 6), replace=False) for _ in range(count)]
    rows = [
        (f"{seed}-{group}", MARKUP if ad == 11 else f"ad{ad}", int(ad == clicked))
        for group, ads in enumerate(shown)
        for clicked in [ads[np.argmax(ads + rng.normal(0, 3, len(ads)))]]
        for ad in ads
    ]
    return pl.DataFrame(rows, ["display", "ad", "clicked"], orient="row")


@cache
def fitted(shape):
    if shape == "rows":
        return eventsift.fit(payments(), label="fraud", id="id", time="ts", **QUICK)
    if shape == "entities":
        rows, log = accounts()
        options = QUICK | {"repeats": 2, "models": "lightgbm,linear", "blend": "mean"}
        return eventsift.fit(rows, label="bot", entity="account", events=log, time="ts", **options)
    return eventsift.fit(displays(), label="clicked", group="display", item="ad", **QUICK)
