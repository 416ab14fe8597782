"""The learners' one solver: L2-penalised linear models by Newton's method with conjugate gradients.

scikit-learn's LogisticRegression has no softmax within groups, and no separate penalties for ids
and numbers. On the problem that both solve, measured on six public tables, its faster solver takes
1.5 to 7 times the CPU time for the same held-out loss. See docs/learners.md.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from eventsift.learners.losses import Derivatives, Loss

_MAX_STEPS = 30
_MAX_INNER_STEPS = 25
_TOLERANCE = 1e-3  # a step that gains less than this share of the objective is the last


class Design:
    """The design matrix: dense columns, then one-hot ones. float32 halves the memory traffic."""

    def __init__(
        self, dense: np.ndarray, features: np.ndarray | None = None, width: int = 0
    ) -> None:
        """A column of ones is put first, for the bias. Features from `width` up are left out."""
        features = np.zeros((len(dense), 0), np.int32) if features is None else features
        known = features < width
        starts = np.append(0, np.cumsum(known.sum(axis=1)))
        starts = starts.astype(sparse.get_index_dtype(maxval=starts[-1]))
        ones = np.ones(starts[-1], np.float32)
        self._hot = sparse.csr_array((ones, features[known], starts), shape=(len(dense), width))
        self._hot_transposed = self._hot.T
        self._dense = np.hstack([np.ones((len(dense), 1)), dense], dtype=np.float32)
        self.dense_width = self._dense.shape[1]

    def times(self, weights: np.ndarray) -> np.ndarray:
        dense, hot = np.split(weights.astype(np.float32), [self.dense_width])
        return (self._dense @ dense + self._hot @ hot).astype(np.float64)

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float32)
        return np.concatenate([values @ self._dense, self._hot_transposed @ values], dtype=float)

    def preconditioner(
        self, curvature: np.ndarray, penalties: np.ndarray
    ) -> Callable[[np.ndarray], np.ndarray]:
        """A rough inverse Hessian: full for the dense columns, which are often near copies."""
        split, curvature = self.dense_width, curvature.astype(np.float32)
        stride = max(1, len(curvature) // 20_000)
        sample = self._dense[::stride] * np.sqrt(stride * curvature[::stride, None])
        block = (sample.T @ sample).astype(np.float64)
        inverse = np.linalg.inv(block + np.diag(penalties[:split] + 1e-4 * block.diagonal()))
        # The bare diagonal would overstate the curvature of common ids, which overlap heavily.
        diagonal = 0.1 * (self._hot_transposed @ curvature) + penalties[split:]
        return lambda v: np.concatenate([inverse @ v[:split], v[split:] / diagonal])


def minimise(design: Design, loss: Loss, penalties: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weights that minimise the loss plus `penalties * weights**2 / 2`, from a given start."""
    scores = design.times(weights)
    objective = loss(scores) + penalties @ weights**2 / 2
    for _ in range(_MAX_STEPS):
        step = _newton_step(design, loss.derivatives(scores), penalties, weights)
        change = design.times(step)
        for length in 0.5 ** np.arange(20):
            moved, moved_scores = weights + length * step, scores + length * change
            trial_loss = loss(moved_scores) + penalties @ moved**2 / 2
            if trial_loss < objective:
                break
        else:
            return weights
        gain, objective, weights, scores = objective - trial_loss, trial_loss, moved, moved_scores
        if gain < _TOLERANCE * objective and length == 1:
            break
    return weights


def _newton_step(
    design: Design, derivatives: Derivatives, penalties: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    precondition = design.preconditioner(derivatives.diagonal, penalties)
    residual = -design.transposed_times(derivatives.gradient) - penalties * weights
    direction, step = precondition(residual), np.zeros_like(weights)
    size, gained = residual @ direction, 0.0
    for taken in range(1, _MAX_INNER_STEPS + 1):
        if size <= 1e-12:
            break
        curved = design.transposed_times(derivatives.hessian_times(design.times(direction)))
        curved += penalties * direction
        length = size / (direction @ curved)
        step += length * direction
        gained += length * size
        # Nash's rule: stop once a step gains little next to the mean of those before it.
        if taken * length * size < 0.15 * gained:
            break
        residual -= length * curved
        preconditioned = precondition(residual)
        size, previous = residual @ preconditioned, size
        direction = preconditioned + size / previous * direction
    return step
