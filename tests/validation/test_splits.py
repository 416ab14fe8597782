import numpy as np

from eventsift.featurize.engine.digests import salted, uniform
from eventsift.validation.splits import Cases, Plan, block_edges


def test_a_small_sample_has_rows_on_both_sides_of_a_mixed_split():
    times = np.arange(50_000)
    cases = Cases((times % 2).astype(float), salted(times.astype(np.uint64), 9), times=times)
    plan = Plan("time", block_edges(times, None, None), later_share=0.5)
    outer = plan.outer(cases, 1, 200)[0]
    visible = cases.take(outer.train)
    drawn = uniform(visible.units, plan.seed) < 0.1  # As `Sample` draws them.
    assert 0.09 < drawn.mean() < 0.11
    assert not plan.inner(visible.take(np.flatnonzero(drawn)), 200)[0].later.all()
