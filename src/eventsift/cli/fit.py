"""Find features, validate, and train a model."""

from argparse import ArgumentParser
from typing import Any

from eventsift.cli.shared import (
    Switch,
    add_columns,
    add_json,
    add_log,
    add_spark,
    add_threads,
    add_time,
    option,
    show,
)


def add_options(parser: ArgumentParser) -> None:
    parser.usage = "eventsift fit ROWS --label COL --out MODEL [options]"
    parser.add_argument("rows", metavar="ROWS", help="the table with the label")
    group = parser.add_argument_group("the task")
    option(group, "--label COL", "what to predict; an empty label means unlabelled")
    option(group, "--out MODEL", "the folder to write", required=True)
    option(group, "--id COL", "copied to the output, and never a feature")
    add_time(group)
    add_log(parser.add_argument_group("entities and their log"))

    group = parser.add_argument_group("ranking")
    option(group, "--group COL", "the list that a candidate is ranked in")
    option(group, "--item COL", "the candidate")
    option(group, "--event-item IN_ROWS=IN_LOG", "the candidate's column that the log's items mean")

    group = parser.add_argument_group("columns and side tables")
    add_columns(group)
    option(group, "--weight COL", "weights rows in training and metrics")

    group = parser.add_argument_group("labels")
    option(group, "--positive VALUE", "the positive class, where it is not obvious")
    option(group, "--label-delay 7d", "how long after an event its label is known")
    option(group, "--labels-as-of DATE", "when the labels were exported (default: the last row)")
    option(group, "--positives-only", "only known positives are labelled")
    option(
        group,
        "--pseudo-labels",
        "learn from unlabelled rows (default: if it helps)",
        action=Switch,
    )

    group = parser.add_argument_group("features")
    option(group, "--features FILE", "your own specs, added to those found")
    option(group, "--hindsight", "let features look at later events too")
    option(group, "--timezone ZONE", "for hours and weekdays (default: UTC)")
    option(group, "--like MODEL", "skip the search, and refit this model's features and settings")

    group = parser.add_argument_group("validation")
    option(
        group,
        "--metric NAME",
        "auc, ap, logloss, accuracy, f1, precision@K, recall@FPR, map@K or ndcg@K",
    )
    option(group, "--test FILE", "the rows that will be scored; validation copies their make-up")
    option(group, "--test-join NAME=FILE", "rows of a side table for --test", action="append")
    option(group, "--split HOW", "time, folds or entities")
    option(group, "--folds N", "how many folds, or blocks of time, are held out in turn", type=int)
    option(group, "--repeats N", "how often the folds are dealt", type=int)
    option(
        group,
        "--skip-check NAME",
        "trust the data on one point: leaks, constant-labels, copies or late-labels",
        action="append",
    )

    group = parser.add_argument_group("the threshold behind flag (default: the best F1)")
    option(group, "--min-precision SHARE", "of flagged rows that must be positive", type=float)
    option(group, "--max-fpr SHARE", "of negatives that may be flagged", type=float)
    option(
        group,
        "--flag-rate SHARE",
        "of all rows, or of their --weight, that can be reviewed",
        type=float,
    )

    group = parser.add_argument_group("learners")
    option(
        group,
        "--models A,B",
        "lightgbm, forest, linear (the default three), svm, xgboost, catboost, fm, ffm, mlp, "
        "wide_deep, deepfm, gnn, ctr, ctr_blend, als",
    )
    option(group, "--params LEARNER.NAME=VALUE", "a learner's own parameter", action="append")
    option(group, "--blend HOW", "mean, weighted, vote or stack (default: by validation)")
    option(group, "--bags N", "copies of each learner to average", type=int)
    option(group, "--bagging HOW", "seeds (default), or folds to leave one out of each copy")

    group = parser.add_argument_group("running")
    option(group, "--budget 10m", "time to spend: buys a wider search, or caps it")
    option(group, "--seed N", "default: 0", type=int)
    add_threads(group)
    add_spark(group)
    option(group, "--device NAME", "cpu (default) or cuda")
    add_json(group)


def run(options: dict[str, Any]) -> None:
    import eventsift
    from eventsift.pipeline.summary import as_text
    from eventsift.progress import say

    as_json = options.pop("json", False)
    show(eventsift.fit(**options).summary, as_text, as_json)
    say(f"Saved the model in {options['out']}.")
