"""Derives on text within one row."""

import numpy as np
import polars as pl

from eventsift.featurize.engine.bags import Bags
from eventsift.featurize.specs import Spec, kind

SEPARATORS = r".:/>\\|"
WORD = r"[\p{L}\p{N}]+"
LONGEST = 500  # Characters of a text that are read as words.


@kind("derive", "{0}", "text")
def number(spec: Spec, text: pl.Series) -> pl.Series:
    numbers = text.cast(pl.Float64, strict=False)
    return numbers.set(~numbers.is_finite().fill_null(True), None)


@kind("derive", "version number in {0}", "text")
def version(spec: Spec, text: pl.Series) -> pl.Series:
    """`Android_8.1.2` is 8.0102, so that versions sort as they were released."""
    plain = text.str.replace_all("%[0-9A-Fa-f]{2}", " ")
    parts = plain.str.extract_groups(r"([0-9]{1,6})(?:[._]([0-9]+))?(?:[._]([0-9]+))?").struct
    major, minor, patch = (parts[i].cast(pl.Float64, strict=False) for i in range(3))
    return major + minor.fill_null(0).clip(0, 99) / 100 + patch.fill_null(0).clip(0, 99) / 10_000


@kind("derive", "{0} (spellings merged)", "text", gives="key")
def spelling(spec: Spec, text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().str.replace_all(r"[^\p{L}\p{N}]+", "")


@kind("derive", "{0} without its digits", "text", gives="key")
def without_digits(spec: Spec, text: pl.Series) -> pl.Series:
    return text.str.replace_all(r"[0-9]+([._][0-9]+)*", "").str.strip_chars(" ._-/")


@kind("derive", "{arg}-part prefix of {0}", "text", gives="key", needs=("arg",))
def prefix(spec: Spec, text: pl.Series) -> pl.Series:
    more = max(int(spec.arg or 1) - 1, 0)
    piece = f"[^{SEPARATORS}]*"
    return text.str.extract(f"^([{SEPARATORS}]*{piece}(?:[{SEPARATORS}]+{piece}){{0,{more}}})")


@kind("derive", "first word of {0}", "text", gives="key")
def first_word(spec: Spec, text: pl.Series) -> pl.Series:
    return text.str.extract(f"({WORD})").str.to_lowercase()


@kind("derive", "format of {0}", "text", gives="key")
def shape(spec: Spec, text: pl.Series) -> pl.Series:
    for run, mark in ((r"\p{Lu}+", "A"), (r"[\p{L}&&\P{Lu}]+", "a"), (r"\p{N}+", "9")):
        text = text.str.replace_all(run, mark)
    return text.str.head(8)


@kind("derive", "length of {0}", "text")
def length(spec: Spec, text: pl.Series) -> pl.Series:
    return text.str.len_chars()


def _share(text: pl.Series, characters: str) -> pl.Series:
    return text.str.count_matches(characters) / text.str.len_chars().clip(lower_bound=1)


@kind("derive", "share of digits in {0}", "text")
def digits(spec: Spec, text: pl.Series) -> pl.Series:
    return _share(text, r"\p{N}")


@kind("derive", "share of capitals in {0}", "text")
def capitals(spec: Spec, text: pl.Series) -> pl.Series:
    return _share(text, r"\p{Lu}")


@kind("derive", "share of spaces and signs in {0}", "text")
def signs(spec: Spec, text: pl.Series) -> pl.Series:
    return _share(text, r"[^\p{L}\p{N}]")


@kind("derive", "whether {0} is {arg!r}", "text", needs=("arg",), arg="text")
def equals(spec: Spec, text: pl.Series) -> pl.Series:
    return text == str(spec.arg)


@kind("derive", "whether {0} has the word {arg!r}", "text", needs=("arg",), arg="text")
def has_word(spec: Spec, text: pl.Series) -> pl.Series:
    return split_words(text).list.contains(str(spec.arg).lower())


@kind("derive", "whether {0} contains {1}", "text", "text")
def contains(spec: Spec, text: pl.Series, piece: pl.Series) -> np.ndarray:
    found = (
        pl.lit(text).str.to_lowercase().str.contains(pl.lit(piece).str.to_lowercase(), literal=True)
    )
    return pl.select(found).to_series().cast(pl.Float64).to_numpy(writable=True)


def split_words(text: pl.Series) -> pl.Series:
    return text.str.head(LONGEST).str.to_lowercase().str.extract_all(WORD)


@kind("derive", "words of {0}", "text", gives="bag")
def words(spec: Spec, text: pl.Series) -> Bags:
    return Bags.of_lists(split_words(text))


@kind("derive", "runs of three characters in {0}", "text", gives="bag")
def trigrams(spec: Spec, text: pl.Series) -> Bags:
    marked = "^" + pl.col("text").str.head(40).str.to_lowercase() + "$"
    runs = [pl.col("text").str.slice(offset).str.extract_all("(?s).{3}") for offset in range(3)]
    lists = pl.DataFrame({"text": text}).select(marked.alias("text")).select(pl.concat_list(runs))
    return Bags.of_lists(lists.to_series())
