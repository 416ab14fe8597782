"""Decision trees as flat arrays, which score both the forest and LightGBM's models.

Measured on six public tables, LightGBM's own `predict` takes 2 to 4 times the CPU time, for one row
or a batch, and importing it adds 1.2 s to every command that scores. See docs/learners.md.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

import numpy as np
from numba import njit

MISSING_RIGHT, MISSING_LEFT, CATEGORY = range(3)
_BLOCK_ROWS = 2048  # a block of rows stays in the cache while every tree passes over it


class Trees(NamedTuple):
    """A reference to a node is its position if it splits, and ~position in `leaves` if not."""

    roots: np.ndarray  # int32 references
    children: np.ndarray  # int32 references, splits x (left, right)
    columns: np.ndarray  # int32
    kinds: np.ndarray  # uint8
    thresholds: np.ndarray  # float32: the largest value that goes left, or a category set's number
    leaves: np.ndarray  # float32, leaves x outputs
    set_bounds: np.ndarray = np.zeros(1, np.int32)  # where each set starts in `set_bits`
    set_bits: np.ndarray = np.zeros(0, np.uint32)

    def checked(self) -> Self:
        """The kernels check no bounds, so stored trees must not lead outside their arrays."""
        splits, bounds = len(self.columns), self.set_bounds
        if not (
            self.children.shape == (splits, 2)
            and self.kinds.shape == self.thresholds.shape == self.columns.shape
        ):
            raise ValueError("a learner's trees are incomplete")
        roots, sets = self.roots[self.roots >= 0], self.thresholds[self.kinds == CATEGORY]
        starts = np.append(roots, splits)
        if not (starts[0] == 0 and (np.diff(starts) > 0).all()):
            raise ValueError("a learner's trees are out of order")
        ends = np.repeat(starts[1:], np.diff(starts))[:, None]
        onward = (self.children > np.arange(splits)[:, None]) & (self.children < ends)
        if not (
            (onward | (self.children < 0)).all()
            and ~min(self.children.min(initial=0), self.roots.min(initial=0)) < len(self.leaves)
            and self.columns.min(initial=0) >= 0
            and ((sets >= 0) & (sets < len(bounds) - 1)).all()
            and 0 <= bounds.min() <= bounds.max() <= len(self.set_bits)
        ):
            raise ValueError("a learner's trees lead nowhere")
        return self

    def kernel_input(self, matrix: np.ndarray) -> np.ndarray:
        """The rows as contiguous float32, checked to hold every column that the trees read."""
        if self.columns.max(initial=-1) >= matrix.shape[1]:
            raise ValueError("The rows have fewer columns than the trees were grown on.")
        return np.require(matrix, np.float32, ["C", "W"])

    def total(self, matrix: np.ndarray, threads: int) -> np.ndarray:
        """The sum over the trees, rows x outputs."""

        def sum_leaves(rows: np.ndarray) -> np.ndarray:
            return _sum_leaves(rows, *self)

        return map_blocks(sum_leaves, self.kernel_input(matrix), _BLOCK_ROWS, threads)


def map_blocks(
    kernel: Callable[[np.ndarray], np.ndarray], matrix: np.ndarray, block_rows: int, threads: int
) -> np.ndarray:
    """Run a kernel on blocks of rows in parallel. A single block starts no thread."""
    if len(matrix) <= block_rows:
        return kernel(matrix)
    blocks = np.split(matrix, range(block_rows, len(matrix), block_rows))
    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(kernel, blocks)))


def _shifted(references: np.ndarray, splits: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """Offset references within one tree by the splits and leaves of the trees before it."""
    return np.where(references >= 0, references + splits, references - leaves).astype(np.int32)


def link_trees(children: np.ndarray, split_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join trees that each number their nodes from zero. Gives `roots` and `children`."""
    splits_before = np.cumsum(split_counts) - split_counts
    leaves_before = splits_before + np.arange(len(split_counts))
    tree = np.repeat(np.arange(len(split_counts)), split_counts)[:, None]
    roots = _shifted(np.where(split_counts > 0, 0, ~0), splits_before, leaves_before)
    return roots, _shifted(children, splits_before[tree], leaves_before[tree])


@njit(cache=True, nogil=True)
def in_category_set(
    value: float, which: float, set_bounds: np.ndarray, set_bits: np.ndarray
) -> bool:
    code = int(value)
    word = set_bounds[int(which)] + (code >> 5)
    if code < 0 or word >= set_bounds[int(which) + 1]:
        return False
    return (set_bits[word] >> (code & 31)) & 1 == 1


@njit(cache=True, nogil=True, inline="always")
def is_above(value: float, threshold: float, kind: int) -> bool:
    return (value > threshold) | (np.isnan(value) & (kind == MISSING_RIGHT))


@njit(cache=True, nogil=True)
def path_effects(matrix: np.ndarray, split_values: np.ndarray, trees: Trees) -> np.ndarray:
    """Per row and column, how far the column's splits move the score on the way down (Saabas)."""
    effects = np.zeros(matrix.shape, np.float32)
    for row in range(len(matrix)):
        for node in trees.roots:
            while node >= 0:
                column, threshold = trees.columns[node], trees.thresholds[node]
                value, kind = matrix[row, column], trees.kinds[node]
                if kind == CATEGORY:
                    right = not in_category_set(value, threshold, trees.set_bounds, trees.set_bits)
                else:
                    right = is_above(value, threshold, kind)
                child = trees.children[node, int(right)]
                after = split_values[child] if child >= 0 else trees.leaves[~child, 0]
                effects[row, column] += after - split_values[node]
                node = child
    return effects


@njit(cache=True, nogil=True)
def _sum_leaves(
    matrix: np.ndarray,
    roots: np.ndarray,
    children: np.ndarray,
    columns: np.ndarray,
    kinds: np.ndarray,
    thresholds: np.ndarray,
    leaves: np.ndarray,
    set_bounds: np.ndarray,
    set_bits: np.ndarray,
) -> np.ndarray:
    totals = np.zeros((len(matrix), leaves.shape[1]))
    # All rows descend a level together, so the CPU overlaps their memory reads.
    waiting = np.empty(len(matrix), np.uint32)
    nodes = np.empty(len(matrix), np.int32)
    for root in roots:
        for row in range(len(matrix)):
            waiting[row], nodes[row] = row, root
        count = len(matrix) if root >= 0 else 0
        while count:
            descending, count = count, 0
            for place in range(descending):
                row = waiting[place]
                node = np.uint32(nodes[row])
                value, kind = matrix[row, np.uint32(columns[node])], kinds[node]
                if kind == CATEGORY:
                    right = not in_category_set(value, thresholds[node], set_bounds, set_bits)
                else:
                    right = is_above(value, thresholds[node], kind)
                child = children[node, np.uint32(right)]
                nodes[row], waiting[count] = child, row
                count += child >= 0
        for row in range(len(matrix)):
            for output in range(leaves.shape[1]):
                totals[row, output] += leaves[~nodes[row], output]
    return totals
