"""SHAP values of trees, in time that grows with their size and not with their depth squared.

Let z be the share of training rows that pass a column's splits on the way to a leaf, and o be 1 if
the row does. The leaf gives the column its value times (o - z) times the integral, over t from 0 to
1, of the product of z + (o - z) t for the other columns. Gauss's rule takes that integral from a
few values of t, for which one pass down a tree and one back up serve all its leaves.

Measured on six public tables, LightGBM's `pred_contrib` gives the same values in 2 to 9 times the
CPU time for 500 rows. For one row both take under 1 ms. See docs/learners.md.
"""

import math

import numpy as np
from numba import njit

from eventsift.learners.trees.arrays import CATEGORY, Trees, in_category_set, is_above, map_blocks

_POINTS = 8  # Exact for up to 16 different columns on one path, and very nearly so beyond.
_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(_POINTS)
_T, _W = (_ROOTS + 1) / 2, _WEIGHTS / 2
_MIN_BLOCK_ROWS = 50  # Fewer are not worth a thread.


def shap_values(
    trees: Trees, leaf_rows: np.ndarray, matrix: np.ndarray, threads: int
) -> np.ndarray:
    """Rows x columns. `leaf_rows` is the number of training rows in each leaf."""
    matrix = trees.kernel_input(matrix)
    if len(leaf_rows) != len(trees.leaves):
        raise ValueError("Every leaf needs its number of rows.")
    leaf_rows = np.maximum(leaf_rows, 1e-9)
    starts = np.append(trees.roots[trees.roots >= 0], len(trees.columns))

    def of_rows(rows: np.ndarray) -> np.ndarray:
        return _shap(rows, starts, leaf_rows, trees)

    # One block for each thread, since every block prepares the trees again.
    block_rows = max(math.ceil(len(matrix) / threads), _MIN_BLOCK_ROWS)
    return map_blocks(of_rows, matrix, block_rows, threads)


@njit(cache=True, nogil=True)
def _branches(
    children: np.ndarray, columns: np.ndarray, start: int, leaf_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """What is the same for every row, for one tree. A branch's number is 2 * split + side.

    In order: the branch that leads to each split; the last branch above it on the same column, or
    -1; and what each branch multiplies the product by, and its column's weight in the integral.
    The last two are given for a row that left the column's path earlier, here, or not at all.
    """
    count = len(columns)
    rows, above = np.empty((count, 2)), np.full(count, -1)
    for split in range(count - 1, -1, -1):
        for side in range(2):
            child = children[split, side]
            rows[split, side] = leaf_rows[~child] if child < 0 else rows[child - start].sum()
            if child >= 0:
                above[child - start] = 2 * split + side
    same, passing = above.copy(), np.ones(2 * count + 1)  # The last stands for no branch.
    factors, weights = np.empty((2 * count, 3, _POINTS)), np.zeros((2 * count, 3, _POINTS))
    for split in range(count):
        while same[split] >= 0 and columns[same[split] // 2] != columns[split]:
            same[split] = above[same[split] // 2]
        before = passing[same[split]]
        for side in range(2):
            branch, share = 2 * split + side, rows[split, side] / rows[split].sum()
            z = passing[branch] = before * share
            for k in range(_POINTS):
                old = before + (1 - before) * _T[k]
                factors[branch, 0, k] = share
                for o in range(2):
                    new = z + (o - z) * _T[k]
                    factors[branch, 1 + o, k] = new / old
                    weights[branch, 1 + o, k] = _W[k] * ((o - z) / new - (1 - before) / old)
    return above, same, factors, weights


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _shap(
    matrix: np.ndarray, starts: np.ndarray, leaf_rows: np.ndarray, trees: Trees
) -> np.ndarray:
    shap = np.zeros(matrix.shape)
    for tree in range(len(starts) - 1):
        start, stop = starts[tree], starts[tree + 1]
        children, columns = trees.children[start:stop], trees.columns[start:stop]
        kinds, thresholds = trees.kinds[start:stop], trees.thresholds[start:stop]
        above, same, factors, weights = _branches(children, columns, start, leaf_rows)
        branches = 2 * len(columns)
        cases, products = np.full(branches + 1, 2), np.ones((branches + 1, _POINTS))
        sums = np.empty((branches + 1, _POINTS))
        for row in range(len(matrix)):
            for split in range(len(columns)):
                value, kind = matrix[row, columns[split]], kinds[split]
                if kind == CATEGORY:
                    right = not in_category_set(
                        value, thresholds[split], trees.set_bounds, trees.set_bits
                    )
                else:
                    right = is_above(value, thresholds[split], kind)
                on_path, parent = cases[same[split]] == 2, above[split]
                for side in range(2):
                    branch, case = 2 * split + side, on_path * (1 + (side == right))
                    cases[branch] = case
                    for k in range(_POINTS):
                        products[branch, k] = products[parent, k] * factors[branch, case, k]
            for split in range(len(columns) - 1, -1, -1):
                effect = 0.0
                for side in range(2):
                    branch, child = 2 * split + side, children[split, side]
                    if child < 0:
                        leaf = trees.leaves[~child, 0]
                        for k in range(_POINTS):
                            sums[branch, k] = leaf * products[branch, k]
                    case = cases[branch]
                    for k in range(_POINTS):
                        effect += sums[branch, k] * weights[branch, case, k]
                parent = above[split]
                for k in range(_POINTS):
                    sums[parent, k] = sums[2 * split, k] + sums[2 * split + 1, k]
                shap[row, columns[split]] += effect
    return shap
