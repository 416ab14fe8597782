"""Derives on text within one row."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import numpy as np
import polars as pl

from eventsift.featurize.engine.bags import Bags
from eventsift.featurize.specs import Spec, kind

SEPARATORS = r".:/>\\|"
WORD = r"[\p{L}\p{N}]+"
LONGEST = 500  # Characters of a text that are read as words.

EXPRESSIONS: dict[str, Callable[[Spec, pl.Expr], pl.Expr]] = {}
_TEXT = pl.col("text")
_WORDS = _TEXT.str.head(LONGEST).str.to_lowercase().str.extract_all(WORD)
_MARKED = "^" + _TEXT.str.head(40).str.to_lowercase() + "$"
_TRIGRAMS = pl.concat_list(_MARKED.str.slice(at).str.extract_all("(?s).{3}") for at in range(3))
_PIECE = pl.col("piece").str.to_lowercase()
_CONTAINS = _TEXT.str.to_lowercase().str.contains(_PIECE, literal=True).cast(pl.Float64)


def _applied(expression: pl.Expr, text: pl.Series) -> pl.Series:
    return text.to_frame("text").select_seq(expression).to_series()


@lru_cache(maxsize=4096)
def _built(name: str, spec: Spec, column: str) -> pl.Expr:
    return EXPRESSIONS[name](spec, pl.col(column)).alias(column)


def is_expression(spec: Spec) -> bool:
    return spec.kind in EXPRESSIONS


def read_together(asked: list[tuple[Spec, list[str | None]]]) -> list[list[Any]]:
    """Several kinds of `EXPRESSIONS`, each on its own few texts, in one call."""
    size = max(len(texts) for _, texts in asked)
    columns = [
        pl.Series(str(at), texts + [None] * (size - len(texts)), pl.String)
        for at, (_, texts) in enumerate(asked)
    ]
    expressions = [_built(spec.kind, spec, str(at)) for at, (spec, _) in enumerate(asked)]
    found = pl.DataFrame(columns).select_seq(expressions).get_columns()
    return [column.to_list() for column in found]


def in_one_call(
    build: Callable[[Spec, pl.Expr], pl.Expr],
) -> Callable[[Spec, pl.Series], pl.Series]:
    """Build the expression once. On a lone row, each call into Polars costs more than its work."""
    EXPRESSIONS[build.__name__] = build

    @wraps(build)
    def run(spec: Spec, text: pl.Series) -> pl.Series:
        return _applied(_built(build.__name__, spec, "text"), text)

    return run


@kind("derive", "{0}", "text")
@in_one_call
def number(spec: Spec, text: pl.Expr) -> pl.Expr:
    numbers = text.cast(pl.Float64, strict=False)
    return pl.when(numbers.is_finite()).then(numbers)


@kind("derive", "version number in {0}", "text")
@in_one_call
def version(spec: Spec, text: pl.Expr) -> pl.Expr:
    """`Android_8.1.2` is 8.0102, so that versions sort as they were released."""
    plain = text.str.replace_all("%[0-9A-Fa-f]{2}", " ")
    parts = plain.str.extract_groups(r"([0-9]{1,6})(?:[._]([0-9]+))?(?:[._]([0-9]+))?").struct
    major, minor, patch = (pl.field(name).cast(pl.Float64, strict=False) for name in "123")
    # Multiplied, since Polars rounds a division in one way for a lone row and another for many.
    number = major + minor.fill_null(0).clip(0, 99) * 0.01 + patch.fill_null(0).clip(0, 99) * 0.0001
    return parts.with_fields(number=number).struct.field("number")


@kind("derive", "{0} (spellings merged)", "text", gives="key")
@in_one_call
def spelling(spec: Spec, text: pl.Expr) -> pl.Expr:
    return text.str.to_lowercase().str.replace_all(r"[^\p{L}\p{N}]+", "")


@kind("derive", "{0} without its digits", "text", gives="key")
@in_one_call
def without_digits(spec: Spec, text: pl.Expr) -> pl.Expr:
    return text.str.replace_all(r"[0-9]+([._][0-9]+)*", "").str.strip_chars(" ._-/")


@kind("derive", "{arg}-part prefix of {0}", "text", gives="key", needs=("arg",))
@in_one_call
def prefix(spec: Spec, text: pl.Expr) -> pl.Expr:
    more = max(int(spec.arg or 1) - 1, 0)
    piece = f"[^{SEPARATORS}]*"
    return text.str.extract(f"^[{SEPARATORS}]*{piece}(?:[{SEPARATORS}]+{piece}){{0,{more}}}", 0)


@kind("derive", "first word of {0}", "text", gives="key")
@in_one_call
def first_word(spec: Spec, text: pl.Expr) -> pl.Expr:
    return text.str.extract(WORD, 0).str.to_lowercase()


@kind("derive", "format of {0}", "text", gives="key")
@in_one_call
def shape(spec: Spec, text: pl.Expr) -> pl.Expr:
    for run, mark in ((r"\p{Lu}+", "A"), (r"[\p{L}&&\P{Lu}]+", "a"), (r"\p{N}+", "9")):
        text = text.str.replace_all(run, mark)
    return text.str.head(8)


@kind("derive", "length of {0}", "text")
@in_one_call
def length(spec: Spec, text: pl.Expr) -> pl.Expr:
    return text.str.len_chars()


def _share(text: pl.Expr, characters: str) -> pl.Expr:
    return text.str.count_matches(characters) / text.str.len_chars().clip(lower_bound=1)


@kind("derive", "share of digits in {0}", "text")
@in_one_call
def digits(spec: Spec, text: pl.Expr) -> pl.Expr:
    return _share(text, r"\p{N}")


@kind("derive", "share of capitals in {0}", "text")
@in_one_call
def capitals(spec: Spec, text: pl.Expr) -> pl.Expr:
    return _share(text, r"\p{Lu}")


@kind("derive", "share of spaces and signs in {0}", "text")
@in_one_call
def signs(spec: Spec, text: pl.Expr) -> pl.Expr:
    return _share(text, r"[^\p{L}\p{N}]")


@kind("derive", "whether {0} is {arg!r}", "text", needs=("arg",), arg="text")
@in_one_call
def equals(spec: Spec, text: pl.Expr) -> pl.Expr:
    return text == str(spec.arg)


@kind("derive", "whether {0} has the word {arg!r}", "text", needs=("arg",), arg="text")
def has_word(spec: Spec, text: pl.Series) -> pl.Series:
    return split_words(text).list.contains(str(spec.arg).lower())


@kind("derive", "whether {0} contains {1}", "text", "text")
def contains(spec: Spec, text: pl.Series, piece: pl.Series) -> np.ndarray:
    both = text.to_frame("text").hstack([piece.alias("piece")])
    return both.select_seq(_CONTAINS).to_series().to_numpy(writable=True)


def split_words(text: pl.Series) -> pl.Series:
    return _applied(_WORDS, text).alias(text.name)


@kind("derive", "words of {0}", "text", gives="bag")
def words(spec: Spec, text: pl.Series) -> Bags:
    return Bags.of_lists(split_words(text))


@kind("derive", "runs of three characters in {0}", "text", gives="bag")
def trigrams(spec: Spec, text: pl.Series) -> Bags:
    return Bags.of_lists(_applied(_TRIGRAMS, text))
