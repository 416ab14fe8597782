"""Every option, declared once. The keywords, the flags, the help and the reference come from here.

Each class is a heading in the help, under its docstring. The verbs at the end combine them. This
module imports nothing heavy, so that `--help` is instant.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field
from datetime import date
from typing import Any, Protocol

from eventsift.errors import InputError
from eventsift.keywords import Options, argument, declared, flag, option


class OpenModel(Protocol):
    """A `Model`, which this module cannot import."""

    def save(self, folder: Path) -> None: ...


class DataFrame(Protocol):
    """A Polars, pandas, Arrow or Spark table."""

    @property
    def columns(self) -> Any: ...


type Path = str | os.PathLike[str]
type Table = Path | DataFrame | Sequence[Path | DataFrame]  # Several are stacked.
# A table, the command's text, or by name a table or `(table, "KEY@TIME")`.
type Logs = Table | Mapping[str, Table | tuple[Table, str]]
type Join = str | tuple[Any, Any]  # The command's text, `(table, "KEY")` or `("NAME", table)`.
type Specs = Path | Sequence[Any]  # A JSON file, or what it would hold.
type Duration = str | float
type ModelOrFolder = OpenModel | Path

BLENDS = ("mean", "weighted", "vote", "stack")
_TABLE_FILE = ".csv, .tsv or .parquet"


@dataclass(frozen=True, kw_only=True)
class ThreadOptions(Options):
    """running"""

    threads: int | None = option("N", "default: all cores", minimum=1, per_run=True)


@dataclass(frozen=True, kw_only=True)
class SparkOptions(Options):
    """running"""

    spark: Any = option("MASTER", "run on Spark, as in local[8] or yarn", per_run=True)


@dataclass(frozen=True, kw_only=True)
class SeedOptions(Options):
    """running"""

    seed: int = option("N", "for every random choice", 0, minimum=0)


@dataclass(frozen=True, kw_only=True)
class FileOptions(Options):
    """how files are written"""

    encoding: str | None = option("NAME", "of text files (default: the model's, or else utf-8)")
    time_format: str | None = option("FORMAT", "such as %d/%m/%Y, where dates are ambiguous")


@dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    """the task"""

    label: str | None = option("COL", "what to predict; an empty label means unlabelled")
    id: str | None = option("COL", "copied to the output, and never a feature")
    time: str | None = option("COL", "when it happened; IN_ROWS=IN_LOG if the names differ")
    time_unit: str | None = option("1s", "one tick of a time that is a plain counter")
    positive: str | int | bool | None = option("VALUE", "the positive class, if it is not obvious")
    positives_only: bool = option("", "only known positives are labelled", False)
    label_delay: Duration | None = option("7d", "how long after an event its label is known")
    weight: str | None = option("COL", "weights rows in training and metrics")
    hindsight: bool = option("", "let features look at later events too", False)


@dataclass(frozen=True, kw_only=True)
class LogOptions(Options):
    """entities and logs"""

    entity: str | None = option("COL", "who acted; IN_ROWS=IN_LOG if the names differ")
    events: Logs | None = option(
        "[NAME=]FILE[:KEY][@TIME]",
        "a log; KEY is the entity and TIME is --time, unless given",
        stacks=True,
        per_run=True,
    )
    event_id: str | None = option("COL", "identifies an event")
    counterpart: str | None = option("COL", "the log's column that names another entity")


@dataclass(frozen=True, kw_only=True)
class RankingOptions(Options):
    """ranking"""

    group: str | None = option("COL", "the list that a candidate is ranked in")
    item: str | None = option("COL", "the candidate")
    event_item: str | None = option("IN_ROWS=IN_LOG", "the column that the log's items mean")


@dataclass(frozen=True, kw_only=True)
class ColumnOptions(Options):
    """columns and side tables"""

    join: Sequence[Join] = option(
        "[NAME=]FILE:KEY", "a side table; KEY may be LEFT=RIGHT or KEY@TIME", (), per_run=True
    )
    ignore: Sequence[str] = option("COL", "leave a column out", ())
    role: Sequence[str] = option("COL=ROLE", "id, category, number, time or text", ())

    def validate(self) -> None:
        columns = [text.rpartition("=")[0] for text in dict.fromkeys(self.role)]
        if twice := [column for column in columns if columns.count(column) > 1]:
            raise InputError(f"--role gives {twice[0]!r} two roles. Leave one out.")


@dataclass(frozen=True, kw_only=True)
class TableOptions(TaskOptions, LogOptions, RankingOptions, ColumnOptions, FileOptions):
    """All that says what the tables hold."""

    def check(self) -> None:
        """Refuse an option that makes no sense without another."""
        has_log = self.events is not None
        needs = (
            (self.group, self.item, "--group needs --item, the column that names each candidate"),
            (self.item, self.group, "--item needs --group, the column that names each list"),
            (self.counterpart, has_log, "--counterpart names a column of the log: add --events"),
            (self.event_id, has_log, "--event-id names a column of the log: add --events"),
            (self.event_item, has_log, "--event-item names a column of the log: add --events"),
            (self.time_unit, self.time or has_log, "--time-unit needs --time, which it describes"),
        )
        for given, needed, message in needs:
            if given and not needed:
                raise InputError(f"{message}.")


@dataclass(frozen=True, kw_only=True)
class SearchOptions(Options):
    """features"""

    features: Specs | None = option("FILE", "your own specs, added to those found", per_run=True)
    timezone: str | None = option("ZONE", "for hours and weekdays (default: UTC)")
    like: ModelOrFolder | None = option(
        "MODEL", "skip the search, and refit this model's features and settings", per_run=True
    )
    budget: Duration | None = option(
        "10m", "time to spend: buys a wider search, or caps it", per_run=True
    )


@dataclass(frozen=True, kw_only=True)
class ValidationOptions(Options):
    """validation"""

    metric: str | None = option(
        "NAME", "auc, ap, logloss, accuracy, f1, precision@K, recall@FPR, map@K or ndcg@K"
    )
    test: Table | None = option(
        "FILE", "the rows that will be scored, for validation to copy", stacks=True, per_run=True
    )
    test_join: Sequence[Join] = option(
        "NAME=FILE", "rows of a side table for --test", (), per_run=True
    )
    labels_as_of: str | float | date | None = option(
        "DATE", "when the labels were exported (default: the last row)", per_run=True
    )
    split: str | None = option(
        "HOW", "how rows are held out", choices=("time", "folds", "entities")
    )
    folds: int | None = option("N", "how many folds, or blocks of time, are held out", minimum=2)
    repeats: int | None = option("N", "how often the folds are drawn", minimum=1)
    skip_check: Sequence[str] = option(
        "NAME",
        "trust the data on one point",
        (),
        choices=("leaks", "constant-labels", "copies", "late-labels"),
    )


@dataclass(frozen=True, kw_only=True)
class ThresholdOptions(Options):
    """the threshold behind flag (default: the best F1)"""

    min_precision: float | None = option("SHARE", "of flagged rows that must be positive")
    max_fpr: float | None = option("SHARE", "of negatives that may be flagged")
    flag_rate: float | None = option("SHARE", "of rows, or of their --weight, that can be reviewed")


@dataclass(frozen=True, kw_only=True)
class LearnerOptions(Options):
    """learners"""

    models: Sequence[str] = option(
        "A,B",
        "lightgbm, forest, linear (the default three), svm, xgboost, catboost, fm, ffm, mlp, "
        "wide_deep, deepfm, gnn, ctr, ctr_blend, als",
        (),
    )
    params: Mapping[str, Mapping[str, Any]] | Sequence[str] = option(
        "LEARNER.NAME=VALUE", "a learner's own parameter", ()
    )
    blend: str | None = option("HOW", "in place of the one that validates best", choices=BLENDS)
    bags: int | None = option("N", "copies of each learner to average", minimum=1)
    bagging: str = option("HOW", "what the copies differ in", "seeds", choices=("seeds", "folds"))
    pseudo_labels: bool | None = option(
        "", "learn from unlabelled rows (default: if it helps)", per_run=True
    )
    device: str = option("NAME", "cpu or cuda", "cpu", per_run=True)


@dataclass(frozen=True, kw_only=True)
class UpdateOptions(Options):
    """what has happened since the fit"""

    history: Table | None = option("FILE", "rows, labelled or not", stacks=True)
    events: Logs | None = option("[NAME=]FILE", "events to add to a log", stacks=True)
    join: Sequence[Join] = option("NAME=FILE", "rows to add to a side table, or replace", ())


@dataclass(frozen=True, kw_only=True)
class GapOptions(Options):
    """what has happened since the fit"""

    allow_gap: bool = option("", "go on though a gap in the history has emptied windows", False)


@dataclass(frozen=True, kw_only=True)
class ScoringOptions(UpdateOptions, FileOptions, ThreadOptions):
    """All that a model needs to compute its features for some rows."""


@dataclass(frozen=True, kw_only=True)
class Demo(ThreadOptions):
    """Simulate an auction log, fit a model that finds its bots, and score new bidders."""

    out: Path = option("FOLDER", "where the data and the results go", "eventsift-demo")


@dataclass(frozen=True, kw_only=True)
class Fit(
    TableOptions,
    SearchOptions,
    ValidationOptions,
    ThresholdOptions,
    LearnerOptions,
    SeedOptions,
    ThreadOptions,
    SparkOptions,
):
    """Find features, validate, and train a model."""

    out: Path | None = option("MODEL", "the folder to write", required=True, per_run=True)


@dataclass(frozen=True, kw_only=True)
class Predict(ScoringOptions, GapOptions, SparkOptions):
    """Score rows with a model."""

    rows: Table | None = field(
        default=None, kw_only=False, metadata=argument("ROWS", "the rows to score")
    )
    unlabelled: bool = option("", "in place of ROWS: every row or entity that had no label", False)
    out: Path | None = option("FILE", _TABLE_FILE, required=True)
    columns: Sequence[str] = option("A,B=C", "pick and rename, as in sid,label=flag", ())
    format: str = option("HOW", "lists has a line per group", "rows", choices=("rows", "lists"))
    top: int | None = option("K", "keep each group's best K", minimum=1)

    def validate(self) -> None:
        if (self.rows is None) != self.unlabelled:
            raise InputError("Name the rows to score or give --unlabelled, one of the two.")


@dataclass(frozen=True, kw_only=True)
class Explain(ScoringOptions, GapOptions):
    """Give the reasons behind each score."""

    rows: Table | None = field(
        default=None, kw_only=False, metadata=argument("ROWS", "the rows to explain")
    )
    out: Path | None = option("FILE", f"{_TABLE_FILE}; .html for one entity", required=True)
    entity: str | None = option("ID", "only this one; if the model has seen it, ROWS is not needed")
    reasons: int | None = option("N", "per row (default: 3, or 8 on a page)", minimum=1)
    top: int | None = option("N", "reasons only for the N highest scores, to save time", minimum=1)


@dataclass(frozen=True, kw_only=True)
class Rings(FileOptions, ThreadOptions):
    """List groups of entities that act together."""

    out: Path | None = option("FILE", f"{_TABLE_FILE}, with one row per member", required=True)
    events: Logs | None = option("[NAME=]FILE", "events to add to a log", stacks=True)
    entity: str | None = option("COL", "who the members are (default: the model's --entity)")
    max_crowd: int | None = option(
        "N", "a value with more holders is no link (default: 500)", minimum=2
    )


@dataclass(frozen=True, kw_only=True)
class Evaluate(ScoringOptions, GapOptions):
    """Measure a model on labelled rows, alone or against another."""

    rows: Table = field(kw_only=False, metadata=argument("ROWS", "the labelled rows"))
    against: ModelOrFolder | None = option("MODEL", "give the paired difference from this model")
    metric: str | None = option("NAME", "default: the one that the model was fitted for")
    out: Path | None = option("FILE.html", "also write a page, with curves and a threshold control")


@dataclass(frozen=True, kw_only=True)
class Drift(ColumnOptions, FileOptions, SeedOptions, ThreadOptions):
    """Find what tells two tables apart, and repair it."""

    test: Table = field(kw_only=False, metadata=argument("TEST", "the table to compare with"))
    test_join: Sequence[Join] = option("NAME=FILE", "rows of a side table for TEST", ())
    models: str = option(
        "NAME", "the classifier", "lightgbm", choices=("lightgbm", "catboost", "xgboost")
    )
    out: Path | None = option("FILE.html", "also write a page, with the ROC curve and the repairs")
    repaired_train: Path | None = option("FILE", "write TRAIN after the repairs")
    repaired_test: Path | None = option("FILE", "write TEST after the repairs")


@dataclass(frozen=True, kw_only=True)
class Features(TableOptions, ThreadOptions, SparkOptions):
    """Compute given features, or a model's, and nothing else."""

    out: Path | None = option("FILE", _TABLE_FILE, required=True)
    spec: Specs | None = option("FILE", "a JSON list of specs")
    model: ModelOrFolder | None = option(
        "MODEL", "in place of --spec; takes --history, --events and --join as predict does"
    )
    history: Table | None = option("FILE", "with --model: rows since the fit", stacks=True)

    @property
    def about_tables(self) -> dict[str, Any]:
        """The options that were given, without those that only this verb has."""
        return {n: v for n, v in self.given.items() if n not in ("spec", "model", "out", "spark")}

    @property
    def reads_one_table(self) -> bool:
        """Whether the specs need only the bare rows, and no log, join or label."""
        simple = {"time", "time_unit", "time_format", "encoding", "hindsight", "threads"}
        return self.about_tables.keys() <= simple

    def validate(self) -> None:
        super().validate()
        if (self.spec is None) == (self.model is None):
            raise InputError(
                "Say which features to compute with --spec or --model, one of the two."
            )
        if self.model is None and self.history is not None:
            raise InputError("--history goes with --model. With --spec, the rows are the history.")
        extra = self.about_tables.keys() - {one.name for one, _ in declared(ScoringOptions)}
        if self.model is not None and extra:
            raise InputError(f"The model has its own {flag(min(extra))}. Leave it out.")


@dataclass(frozen=True, kw_only=True)
class LimitOptions(Options):
    """limits"""

    max_rows: int = option("N", "per request", 10_000, minimum=1)
    max_bytes: int = option("N", "per request", 16 * 2**20, minimum=1)
    max_leap: Duration | None = option(
        "30d", "refuse times this far from all known (default: a year or more)"
    )


@dataclass(frozen=True, kw_only=True)
class OutsideOptions(Options):
    """for a model whose history was too large for its folder"""

    history: Table | None = option("FILE", "the rows that it was fitted on", stacks=True)
    events: Logs | None = option("[NAME=]FILE", "a log that it was fitted on", stacks=True)


@dataclass(frozen=True, kw_only=True)
class Serve(LimitOptions, OutsideOptions):
    """Score live traffic over HTTP."""

    state: Path = option("DIR", "where requests are recorded; made if new", MISSING, required=True)
    port: int = option("N", "0 takes any free one", 8000)
    host: str = option("ADDRESS", "any but loopback needs a token", "127.0.0.1")
    token: str | None = option("TEXT", "default: $EVENTSIFT_TOKEN, which other users cannot see")
    threads: int = option("N", "for each request", 1, minimum=1)
