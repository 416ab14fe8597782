"""Set-valued features: each row holds a bag of weighted values."""

from collections import Counter
from copy import copy
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl
from numba import njit
from scipy import sparse

from eventsift.featurize.engine.digests import (
    Codes,
    digest_strings,
    digest_text,
    encode,
    find_sorted,
    pick,
)

_FEW = 64  # Rows up to which SciPy's indexing is mostly set-up.


@dataclass(frozen=True, eq=False)
class Bags:
    """Rows point to bags, so that a bag which many rows share is held and pooled once."""

    matrix: sparse.csr_array  # Bags x tokens.
    tokens: np.ndarray  # Sorted digests: sums then run in one order, whatever else is in a batch.
    owners: np.ndarray  # Each row's bag, or -1.

    @classmethod
    def collect(
        cls, bag: np.ndarray, bags: int, digests: np.ndarray, weights: np.ndarray | None = None
    ) -> Bags:
        """`bag` says which bag each digest goes in. Row i owns bag i."""
        codes = encode(digests)
        order = np.argsort(codes.keys)
        places = np.empty(len(order), np.int32)
        places[order] = np.arange(len(order))
        kept = (bag >= 0) & (codes.rows >= 0)
        weights = np.ones(kept.sum()) if weights is None else weights[kept]
        cells = bag[kept].astype(np.int32), places[codes.rows[kept]]
        matrix = sparse.csr_array((weights, cells), shape=(bags, len(order)))
        return cls(matrix, codes.keys[order], np.arange(bags))

    @classmethod
    def of_one(cls, codes: Codes) -> Bags:
        """Each row's one value, as a bag."""
        tokens, size = np.sort(codes.keys), len(codes)
        starts, places = np.arange(size + 1, dtype=np.int32), np.empty(size, np.int32)
        places[codes.find(tokens)] = starts[:-1]
        return cls(unchecked(np.ones(size), places, starts, (size, size)), tokens, codes.rows)

    @classmethod
    def of_lists(cls, lists: pl.Series) -> Bags:
        if len(lists) == 1:
            digests = digest_strings(
                [text for text in lists.to_list()[0] or [] if text is not None]
            )
            tally = sorted(Counter(digests.tolist()).items())
            tokens = np.array([token for token, _ in tally], np.uint64)
            counts = np.array([count for _, count in tally], np.float64)
            cells, starts = np.arange(len(tokens)), np.array([0, len(tokens)])
            matrix = unchecked(counts, cells, starts, (1, len(tokens)))
            return cls(matrix, tokens, np.arange(1))
        flat = pl.DataFrame({"value": lists}).with_row_index().explode("value")
        return cls.collect(flat["index"].to_numpy(), len(lists), digest_text(flat["value"]))

    def pooled(self, keys: np.ndarray, size: int) -> Bags:
        """Per key, the sum of the bags of its rows."""
        owners, held = self.owners, self.matrix
        if (np.diff(held.indptr) == 1).all() and (held.data == 1).all():  # No product is needed.
            matrix = _tallied(keys, pick(held.indices, owners, -1), (size, held.shape[1]))
        else:
            matrix = _tallied(keys, owners, (size, held.shape[0])) @ held
            matrix.sort_indices()
        return Bags(matrix, self.tokens, np.arange(size))

    def owned_by(self, owners: np.ndarray) -> Bags:
        return Bags(self.matrix, self.tokens, owners)

    def in_use(self) -> Bags:
        """Only the bags that some row owns."""
        if len(self.owners) <= _FEW:
            return self._few_in_use()
        used, owners = np.unique(self.owners, return_inverse=True)
        if len(used) and used[0] < 0:
            used, owners = used[1:], owners - 1
        every = len(used) == self.matrix.shape[0]
        return Bags(self.matrix if every else self.matrix[used], self.tokens, owners)

    def _few_in_use(self) -> Bags:
        held = self.matrix
        owners, starts, cells = _cells_in_use(self.owners.astype(np.int64), held.indptr)
        shape = len(starts) - 1, held.shape[1]
        matrix = unchecked(held.data[cells], held.indices[cells], starts, shape)
        return Bags(matrix, self.tokens, owners)

    def places_among(self, tokens: np.ndarray) -> np.ndarray:
        """Per cell, where its value is among other sorted tokens, or -1."""
        cells = self.matrix.indices
        if 20 * len(cells) < len(self.tokens) + len(tokens):  # A search costs about 20 merge steps.
            return find_sorted(tokens, self.tokens[cells])
        return _merged_places(tokens, self.tokens, np.empty(len(self.tokens), np.int64))[cells]

    def over(self, tokens: np.ndarray) -> sparse.csr_array:
        """The matrix with other sorted tokens as its columns. Values not among them drop out."""
        held, columns = self.matrix, self.places_among(tokens)
        kept = columns >= 0
        starts = np.concatenate([[0], np.cumsum(kept)])[held.indptr]
        shape = held.shape[0], len(tokens)
        return unchecked(held.data[kept], columns[kept], starts, shape)

    def to_rows(self, per_bag: np.ndarray) -> np.ndarray:
        return pick(per_bag.astype(np.float64), self.owners, np.nan)


@njit(cache=True, nogil=True)
def _merged_places(keys: np.ndarray, digests: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`find_sorted` of digests that are sorted too."""
    at = row = 0
    while row < len(digests) and at < len(keys):
        key, digest = keys[at], digests[row]
        places[row] = at if key == digest else -1
        row += digest <= key
        at += key < digest
    places[row:] = -1
    return places


@njit(cache=True, nogil=True)
def _cells_in_use(owners: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, ...]:
    """The owners among the bags in use, where each of those starts, and their cells."""
    places, used = np.full(len(owners), -1), np.empty(len(owners), np.int64)
    own_starts, count, bag = np.zeros(len(owners) + 1, starts.dtype), 0, -1
    while True:
        previous, bag = bag, len(starts)
        for owner in owners:
            if previous < owner < bag:
                bag = owner
        if bag == len(starts):
            break
        for row in range(len(owners)):
            if owners[row] == bag:
                places[row] = count
        used[count] = bag
        own_starts[count + 1] = own_starts[count] + starts[bag + 1] - starts[bag]
        count += 1
    cells = np.empty(own_starts[count], np.int64)
    for place in range(count):
        for cell in range(own_starts[place], own_starts[place + 1]):
            cells[cell] = starts[used[place]] + cell - own_starts[place]
    return places, own_starts[: count + 1], cells


def unchecked(
    data: np.ndarray, columns: np.ndarray, starts: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    """A matrix built without SciPy's checks, which on a few rows cost far more than the work."""
    if columns.dtype != starts.dtype or len(data) != starts[-1]:
        return sparse.csr_array((data, columns, starts), shape=shape)
    matrix = copy(_blank(shape))
    matrix.data, matrix.indices, matrix.indptr = data, columns, starts
    return matrix


@lru_cache(maxsize=4096)
def _blank(shape: tuple[int, int]) -> sparse.csr_array:
    matrix = sparse.csr_array(shape)
    matrix.indptr = matrix.indices  # Only the shape is worth keeping.
    return matrix


def _tallied(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Count the (row, column) pairs. One sort of integers is far quicker than SciPy's COO."""
    cells = np.left_shift(rows, 32, dtype=np.int64)
    cells |= columns
    cells.sort()
    cells = cells[np.searchsorted(cells, 0) :]  # A row or column of -1 made its cell negative.
    firsts = np.flatnonzero(np.append(True, cells[1:] != cells[:-1])[: len(cells)])
    counts, cells = np.diff(firsts, append=len(cells)).astype(np.float64), cells[firsts]
    starts = np.searchsorted(cells, np.arange(shape[0] + 1) << 32).astype(np.int32)
    return unchecked(counts, cells.astype(np.int32), starts, shape)


def with_data(matrix: sparse.csr_array, data: np.ndarray) -> sparse.csr_array:
    return unchecked(data, matrix.indices, matrix.indptr, matrix.shape)


def single_precision(matrix: sparse.csr_array) -> sparse.csr_array:
    return with_data(matrix, matrix.data.astype(np.float32))


def row_sums(matrix: sparse.csr_array, data: np.ndarray) -> np.ndarray:
    """Per row, the sum of `data` over its cells, in a time that does not depend on the width."""
    return _row_sums(matrix.indptr.astype(np.int64), data.astype(np.float64))


@njit(cache=True, nogil=True)
def _row_sums(starts: np.ndarray, data: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(starts) - 1)
    for row in range(len(sums)):
        for cell in range(starts[row], starts[row + 1]):
            sums[row] += data[cell]
    return sums


def unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    lengths = np.sqrt(row_sums(matrix, matrix.data**2))
    lengths[lengths == 0] = 1
    return with_data(matrix, matrix.data / np.repeat(lengths, np.diff(matrix.indptr)))


def paired_dots(
    left: sparse.csr_array, rows: np.ndarray, right: sparse.csr_array, others: np.ndarray
) -> np.ndarray:
    """The dot product of `left[rows[i]]` and `right[others[i]]`; NaN where either is -1."""

    def parts(matrix: sparse.csr_array, at: np.ndarray) -> tuple[np.ndarray, ...]:
        indexes = (matrix.indptr, matrix.indices, at)
        return *(np.array(a, np.int64) for a in indexes), np.array(matrix.data, np.float64)

    return _paired_dots(parts(left, rows), parts(right, others))


@njit(cache=True, nogil=True)
def _paired_dots(left: tuple[np.ndarray, ...], right: tuple[np.ndarray, ...]) -> np.ndarray:
    a_starts, a_columns, a_rows, a_data = left
    b_starts, b_columns, b_rows, b_data = right
    dots = np.full(len(a_rows), np.nan)
    for pair in range(len(a_rows)):
        a, b = a_rows[pair], b_rows[pair]
        if a >= 0 and b >= 0:
            i, j, total = a_starts[a], b_starts[b], 0.0
            while i < a_starts[a + 1] and j < b_starts[b + 1]:
                mine, theirs = a_columns[i], b_columns[j]
                if mine == theirs:
                    total += a_data[i] * b_data[j]
                i += mine <= theirs
                j += theirs <= mine
            dots[pair] = total
    return dots
