"""Order statistics stay exact when their summaries are thinned to a bounded size."""

from functools import reduce

import numpy as np
import pytest

from plumbfit.kernels import quantiles


@pytest.mark.parametrize("kind", ["plain", "ties", "weighted", "sorted"])
def test_thinned_summaries_give_the_exact_quantiles(monkeypatch, kind):
    monkeypatch.setattr(quantiles, "_SKETCH", 16)
    monkeypatch.setattr(quantiles, "_MOST_POINTS", 512)
    rng, levels = np.random.default_rng(0), np.array([0, 0.1, 0.5, 0.7501, 1])
    x = rng.standard_normal(40_000)
    x = {"ties": x * (rng.random(len(x)) < 0.5), "sorted": np.sort(x)}.get(kind, x)
    counts = rng.integers(1, 5, len(x)) if kind == "weighted" else np.ones(len(x), int)
    weights = np.split(counts.astype(float), 50) if kind == "weighted" else [None] * 50
    plan, summary, sizes = quantiles.quantiles(levels), None, []
    with pytest.raises(StopIteration) as stop:
        while True:
            summary = reduce(quantiles.added, map(plan.send(summary), np.split(x, 50), weights))
            sizes.append(max(len(points.values) for points in np.atleast_1d(summary)))
    np.testing.assert_allclose(stop.value.value, np.quantile(x.repeat(counts), levels), rtol=1e-15)
    assert len(sizes) > 2
    assert max(sizes) <= 512
