"""Variables with shapes, transforms that are not elementwise, curvatures, and who keeps the accounts."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import special, stats

import bayesapprox as ba
from bayesapprox.core.density import Density
from bayesapprox.core.space import Space
from bayesapprox.numerics.bounds import Bounds
from bayesapprox.numerics.curvature import Dense, LowRank
from bayesapprox.numerics.transforms import Transform

COUNTS = np.array([30.0, 50, 20])


class Simplex(Transform):
    def constrain(self, u):
        return special.softmax(np.concatenate([u, np.zeros_like(u[..., :1])], axis=-1), axis=-1)

    def unconstrain(self, w):
        return np.log(w[..., :-1] / w[..., -1:])

    def log_jacobian(self, u):
        return np.log(self.constrain(u)).sum(-1)


class RateAndShares(Density):
    """A Gamma(9) rate beside Dirichlet(COUNTS) shares."""

    batched = smooth = has_gradient = has_hessian = True
    POWERS = np.append(8, COUNTS - 1)
    space = Space(
        ("rate", "p[0]", "p[1]", "p[2]"),
        np.array([1, 0.2, 0.3, 0.5]),
        Bounds(np.zeros(4), np.full(4, np.inf)),
        blocks=((slice(1, 4), Simplex()),),
        shapes={"rate": (), "p": (3,)},
    )

    def _evaluate(self, W):
        return np.log(W) @ self.POWERS - W[:, 0]

    def _gradient(self, W):
        return self.POWERS / W - [1, 0, 0, 0]

    def _hessian(self, w):
        return np.diag(-self.POWERS / w**2)


def test_a_simplex_has_its_mode_in_the_declared_coordinates():
    assert ba.MAP().fit(RateAndShares()).mean == approx([8, *(COUNTS - 1) / 97], rel=1e-6)


def test_derivatives_pass_through_a_transform_that_drops_a_dimension():
    free, u = RateAndShares().unconstrained(), np.array([1.5, 0.3, -0.4])
    p = Simplex().constrain(u[1:])[:2]
    assert free.gradient(u) == approx([9 - np.exp(1.5), *(COUNTS[:2] - 100 * p)], rel=1e-7)
    assert free.hessian(u)[1:, 1:] == approx(-100 * (np.diag(p) - np.outer(p, p)), rel=1e-4)


@pytest.mark.parametrize("method", [ba.Taylor(), ba.Emcee()], ids=lambda method: method.name)
def test_a_simplex_is_fitted_and_summarised(method):
    fit = method.fit(RateAndShares())
    variables = fit.posterior.variables(fit.sample(50))
    assert variables["rate"].shape == (50,) and variables["p"].sum(1) == approx(np.ones(50))
    exact = stats.dirichlet(COUNTS)
    assert fit.mean[1:] == approx(exact.mean(), abs=4 * np.sqrt(exact.var().max() / 4000))
    assert fit.log_evidence == approx(special.gammaln([9, *COUNTS]).sum() - special.gammaln(100), abs=0.01)


def test_shares_that_do_not_add_up_have_no_density():
    assert RateAndShares().log_density([1, 0.5, 0.5, 0.5]) == -np.inf


@given(st.integers(0, 1000), st.integers(0, 3))
def test_a_low_rank_curvature_is_the_dense_one_that_it_stands_for(seed, rank):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(5, 5)))[0][:, :rank]
    compact, v = LowRank(rng.uniform(0.1, 3, 5), basis, rng.uniform(0.1, 9, rank)), rng.normal(size=(2, 5))
    root = compact.draw(np.eye(5)).T
    for curvature in (compact, Dense(root)):
        assert curvature.solve(v) == approx(v @ root @ root.T)
        assert curvature.multiply(curvature.solve(v)) == approx(v)
        assert curvature.sd() ** 2 == approx(np.diag(root @ root.T))
        assert curvature.log_volume() == approx(-stats.multivariate_normal(cov=root @ root.T).logpdf(np.zeros(5)))


def test_threads_that_share_a_posterior_do_not_share_its_accounts():
    density = ba.LogDensity(lambda W: -(W**4).sum(1), [0.5, 0.2], batched=True)
    method = ba.Emcee(min_ess=300)
    with ThreadPoolExecutor(3) as pool:
        fits = list(pool.map(method.fit, [density] * 3))
    alone = method.fit(density)
    assert all(fit.diagnostics == alone.diagnostics and fit.posterior is density for fit in fits)


def test_our_own_fault_in_the_reference_is_not_passed_off_as_a_verdict(monkeypatch):
    monkeypatch.setattr("bayesapprox.comparison.judge.best_reference", lambda *_: {}["missing"])
    with pytest.raises(KeyError):
        ba.compare(RateAndShares(), "map", 1)
