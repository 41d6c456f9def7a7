"""The pattern of a Hessian, its measurement by colours, and its bordered factor, against dense algebra."""

import numpy as np
import pytest
from pytest import approx
from scipy import sparse

import bayesapprox as ba
from bayesapprox.inference.latent.differenced import Differenced
from bayesapprox.inference.latent.sparsity import dense_rows, neighbours
from bayesapprox.inference.latent.surrogate import KNOTS, Copula, Surrogate


def edges(kind, d, rng):
    """Pairs of weights that share a term. The last three weights share one with every other."""
    n = d - 3
    index = np.arange(n)
    own = {
        "independent": np.empty((0, 2), int),
        "chain": np.c_[index[:-1], index[1:]],
        "nested": np.c_[index[n // 8 :], index[n // 8 :] % (n // 8)],
        "crossed": np.c_[rng.integers(12, n, 5 * n), rng.integers(12, size=5 * n)],
        "random": rng.integers(n, size=(2 * n, 2)),
    }[kind]
    shared = [(i, j) for i in range(n, d) for j in range(i)]
    return np.vstack([own[own[:, 0] != own[:, 1]], shared])


def gaussian(kind, d, seed):
    rng = np.random.default_rng(seed)
    pairs = edges(kind, d, rng)
    coupling = sparse.csr_array((rng.uniform(0.2, 1, len(pairs)), tuple(pairs.T)), shape=(d, d))
    coupling = coupling + coupling.T
    precision = sparse.diags_array(coupling.sum(1) + 1) - coupling
    density = ba.LogDensity(
        lambda W: -np.vecdot(W @ precision, W) / 2, np.zeros(d), gradient=lambda W: -W @ precision, batched=True
    )
    return density.metered(), precision.toarray(), rng


KINDS = "independent", "chain", "nested", "crossed", "random"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("d, seed", [(20, 0), (150, 1), (700, 2)])
def test_the_factor_is_that_of_the_whole_hessian(kind, d, seed):
    density, precision, rng = gaussian(kind, d, seed)
    structure = Differenced(density, np.ones(d, bool), rng).split(np.array([d - 1]))
    points = rng.normal(size=(2, d))
    factor = structure.hessians(points, density.gradients(points)).factor()

    own = precision[np.ix_(structure.field, structure.field)]
    v = rng.normal(size=(3, 2, d - 1))
    assert factor.draw(factor.pullback(v)) == approx(v @ np.linalg.inv(own), abs=1e-7)
    assert factor.sd()[0] == approx(np.sqrt(np.diag(np.linalg.inv(own))), rel=1e-6)
    assert factor.log_volume() == approx(-np.linalg.slogdet(own / (2 * np.pi))[1] / 2, abs=1e-5)
    # A chain needs 3 colours, and more for each entry too many that the probe keeps.
    assert structure.cost <= {"independent": 3, "chain": 6, "crossed": 15}.get(kind, 20)


def test_a_pattern_takes_far_fewer_gradients_than_there_are_weights():
    density, precision, rng = gaussian("chain", 2500, 0)
    found = neighbours(density, rng.normal(size=2500), np.full(2500, 0.1), rng)
    true = (precision != 0) & ~np.eye(2500, dtype=bool)
    assert not (true & ~found.toarray()).any() and found.nnz < 1.02 * true.sum()
    assert density.meter.spent < 400
    assert sorted(dense_rows(sparse.csr_array(true))) == [2497, 2498, 2499]


@pytest.mark.parametrize("seed", range(8))
def test_a_surrogates_nodes_cover_every_axis(seed):
    rng = np.random.default_rng(seed)
    copula, nodes = Copula.through(np.tile(KNOTS[:, None], 2), np.eye(2)), 2 * rng.normal(size=(30, 2))
    surrogate = Surrogate.fitted(copula, nodes, -np.vecdot(nodes, nodes) / 2, rng)
    assert surrogate.log_integral == approx(np.log(2 * np.pi), abs=0.02)
    spread = surrogate.spread_nodes(16, rng)
    assert (spread.min(0) < -0.8).all() and (spread.max(0) > 0.8).all()
