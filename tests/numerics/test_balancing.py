"""Balanced subsets are unbiased, and far less noisy than random ones."""

import numpy as np
from scipy import stats

from bayesapprox.numerics.balancing import balanced_subsets


def test_every_point_is_as_likely_to_be_kept_as_any_other():
    rng = np.random.default_rng(0)
    features = rng.standard_cauchy((64, 3))
    kept = balanced_subsets(np.tile(features, (4000, 1, 1)), 8, rng)
    assert (np.diff(np.sort(kept), axis=1) > 0).all()
    counts = np.bincount(kept.ravel(), minlength=64)
    assert np.abs(counts - 500).max() < 4 * stats.binom(4000, 1 / 8).std()


def test_a_subset_keeps_the_means_of_the_whole():
    rng = np.random.default_rng(1)
    features = rng.standard_normal((200, 512, 4))
    kept = np.take_along_axis(features, balanced_subsets(features, 64, rng)[..., None], axis=1)
    balanced, first = (np.var(subset.mean(1) - features.mean(1)) for subset in (kept, features[:, :64]))
    assert balanced < first / 8
