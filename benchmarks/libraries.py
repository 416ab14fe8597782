"""Our forest, tree scoring, SHAP values and Newton solver against the libraries' own.

python benchmarks/libraries.py LABEL TABLE.parquet ...

Float columns are features and integer columns are ids. The last quarter of each table is held out.
Prints CPU milliseconds on one thread, and the held-out log loss after Platt scaling.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from eventsift.learners import Dataset, Setup, learner_class
from eventsift.learners.encoding.crosses import Crosses
from eventsift.learners.encoding.scaling import Scaler
from eventsift.learners.linear.newton import Design, minimise
from eventsift.learners.losses import pointwise_loss
from eventsift.learners.targets import base_rate, log_odds
from eventsift.validation.calibration import Calibration

FOREST_ROWS = 20_000  # Our trees sample beyond this, which would flatter their time.
TREES, MIN_LEAF, PENALTY = 200, 3, 30.0


def read(path: Path, label: str) -> tuple[Dataset, Dataset]:
    table = pl.read_parquet(path)
    labels = (table.drop_in_place(label).to_numpy() > 0).astype(np.float32)
    numbers = table.select(pl.selectors.float().cast(pl.Float32)).to_numpy(order="c")
    ids = table.select(pl.selectors.integer().rank("dense").fill_null(0))
    codes = ids.to_numpy().astype(np.int32).reshape(len(table), ids.width)
    rows = Dataset(numbers, codes, tuple(codes.max(axis=0) + 1), labels=labels)
    train, valid = np.split(np.arange(len(rows)), [len(rows) * 3 // 4])
    return rows.take(train), rows.take(valid)


def milliseconds(run: Callable[[], object], repeats: int = 1) -> float:
    started = time.process_time()
    for _ in range(repeats):
        run()
    return 1000 * (time.process_time() - started) / repeats


def report(name: str, spent: float, margins: np.ndarray, valid: Dataset) -> None:
    loss = log_loss(valid.labels, Calibration.fit(margins, valid.labels)(margins))
    print(f"  {name:24} {spent:9.1f} ms   loss {loss:.4f}")


def forests(train: Dataset, valid: Dataset) -> None:
    train = train.take(np.arange(len(train))[-FOREST_ROWS:])
    columns = train.numbers.shape[1]
    tries = round(1.5 * np.sqrt(columns))

    def margins(shares: np.ndarray) -> np.ndarray:
        return log_odds((shares.clip(0, 1) * TREES + base_rate(train)) / (TREES + 1))

    ours = learner_class("forest")(Setup(params={"trees": TREES, "min_leaf": MIN_LEAF}))
    ours.fit(train.take(np.arange(100)), None)  # Loads the kernels.
    spent = milliseconds(lambda: ours.fit(train, None))
    report("forest, ours", spent, ours.predict(valid), valid)

    extra = ExtraTreesClassifier(
        TREES, criterion="entropy", min_samples_leaf=MIN_LEAF, max_features=tries, random_state=0
    )
    spent = milliseconds(lambda: extra.fit(train.numbers, train.labels))
    report("forest, scikit-learn", spent, margins(extra.predict_proba(valid.numbers)[:, 1]), valid)

    params = {
        "boosting": "rf",
        "extra_trees": True,
        "num_leaves": 1024,
        "min_data_in_leaf": MIN_LEAF,
        "feature_fraction_bynode": tries / columns,
        "bagging_fraction": 0.9,
        "bagging_freq": 1,
        "max_bin": 63,
        "force_col_wise": True,
        "num_threads": 1,
        "verbosity": -1,
    }
    booster = lightgbm.Booster(params, lightgbm.Dataset(train.numbers, train.labels, params=params))
    spent = TREES * milliseconds(booster.update, TREES)
    report("forest, LightGBM", spent, margins(booster.predict(valid.numbers)), valid)


def solvers(train: Dataset, valid: Dataset) -> None:
    scaler, crosses = Scaler.fit(train.numbers), Crosses.fit(train, 10, 2, 500_000)

    def matrix(rows: Dataset) -> sparse.csr_array | np.ndarray:
        ids, numbers = crosses(rows.codes), scaler(rows.numbers)
        if not crosses.width:
            return numbers
        known = ids < crosses.width
        cells = np.ones(known.sum(), np.float32), (known.nonzero()[0], ids[known])
        hot = sparse.csr_array(cells, shape=(len(rows), crosses.width))
        return sparse.hstack([sparse.csr_array(numbers), hot], format="csr")

    inputs, held_out = matrix(train), matrix(valid)
    design = Design(scaler(train.numbers), crosses(train.codes), crosses.width)
    penalties = np.append(1e-3, np.full(inputs.shape[1], PENALTY))
    start = np.append(log_odds(base_rate(train)), np.zeros(inputs.shape[1]))
    solve = partial(minimise, design, pointwise_loss(train), penalties, start)
    report("logistic, ours", milliseconds(solve), held_out @ solve()[1:], valid)
    for solver in ("lbfgs", "newton-cg"):
        model = LogisticRegression(alpha=PENALTY, solver=solver, max_iter=1000)
        spent = milliseconds(partial(model.fit, inputs, train.labels))
        report(f"logistic, {solver}", spent, model.decision_function(held_out), valid)


def boosted_trees(train: Dataset, valid: Dataset) -> None:
    ours = learner_class("lightgbm")(Setup())
    ours.fit(train, valid)
    with tempfile.TemporaryDirectory() as folder:
        ours.save(Path(folder))
        library = lightgbm.Booster(model_file=Path(folder, "lightgbm.txt"))
    for name, ask, what in (
        ("scores", ours.predict, {"raw_score": True}),
        ("SHAP", ours.contributions, {"pred_contrib": True}),
    ):
        for count, repeats in ((1, 200), (500, 3)):
            rows = valid.take(np.arange(count) % len(valid))
            ask(rows)  # Loads the kernel.
            own = milliseconds(partial(ask, rows), repeats)
            theirs = partial(library.predict, rows.numbers, num_threads=1, **what)
            title = f"{name} of {count}"
            print(f"  {title:24} {own:9.3f} ms   LightGBM {milliseconds(theirs, repeats):.3f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("label")
    parser.add_argument("tables", nargs="+", type=Path)
    options = parser.parse_args()
    for path in options.tables:
        train, valid = read(path, options.label)
        print(f"{path.stem}: {len(train):,} training rows")
        with threadpool_limits(1):
            for compare in (forests, solvers, boosted_trees):
                compare(train, valid)


if __name__ == "__main__":
    main()
