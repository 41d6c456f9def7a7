"""The transition that JAX compiles, held to the one in Python; and the blocks in which chains run it."""

import numpy as np
import pytest
from executors import Counting
from scipy import stats

from bayesapprox.core import calls
from bayesapprox.core.errors import OutOfEvaluations
from bayesapprox.inference.mcmc.nuts.adaptation import StepSize
from bayesapprox.inference.mcmc.nuts.funnel import Funnel
from bayesapprox.inference.mcmc.nuts.kernel import Kernel
from bayesapprox.inference.mcmc.nuts.transition import Transition
from bayesapprox.numerics.curvature import LowRank

pytest.importorskip("numpyro")

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import bayesapprox as ba
from bayesapprox.inference.mcmc.nuts import traced
from bayesapprox.inference.mcmc.nuts.compiled import Compiled


def walled_funnel(w, xp):
    value = -(w[0] ** 2) / 2 - 2 * w[0] - (w[1:] ** 2).sum() * xp.exp(-2 * w[0]) / 2
    gradient = xp.append((w[1:] ** 2).sum() * xp.exp(-2 * w[0]) - w[0] - 2, -w[1:] * xp.exp(-2 * w[0]))
    return xp.where(w[1] < 3, value, -xp.inf), gradient


@np.errstate(all="ignore")
def in_python(position, step_size, halvings, seed):
    transition, count = Transition(step_size, 6, halvings, np.random.default_rng(seed)), 1
    running = transition.run(position, *walled_funnel(position, np))
    try:
        point = next(running)
        while True:
            point, count = running.send(walled_funnel(point, np)), count + 1
    except StopIteration as stop:
        end = stop.value
    facts = end.value, end.energy, transition.diverged, end.position is position, transition.acceptance
    return np.r_[end.position, end.gradient, facts, count]


def test_both_transitions_make_the_same_draw_from_the_same_numbers():
    @jax.jit
    def compiled(position, settings, momentum, uniforms):
        metric = jnp.ones(3), jnp.zeros((1, 1, 3)), jnp.ones((1, 1)), 0
        first, chances = (position, *walled_funnel(position, jnp)), (momentum, uniforms, *jnp.zeros((2, 1, 1)))
        funnel = Funnel(jnp.zeros(3), jnp.ones(3), 0.0)
        return traced.transitions(lambda w: walled_funnel(w, jnp), first, 0, metric, funnel, settings, chances)

    found = []
    for seed in range(400):
        rng = np.random.default_rng(10**6 + seed)
        position, step_size, halvings = rng.uniform(-2.5, 1.5, 3), rng.choice([0.03, 0.3, 1.2]), rng.choice([0, 2, 5])
        position[1:] *= np.exp(position[0]) / 3
        rng, settings = np.random.default_rng(seed), traced.Settings(step_size, 0, 0, 6, halvings, 0, 1, 10**6)
        with jax.enable_x64(True):
            rows, spent = compiled(position, settings, rng.normal(size=(1, 3)), rng.random((1, 80)))
        found.append(in_python(position, step_size, halvings, seed))
        assert np.append(np.array(rows)[0], spent) == pytest.approx(found[-1], rel=1e-5, abs=1e-8)
    diverged, stayed, acceptance, counts = np.transpose(found)[-4:]
    moved_by_split_steps = (acceptance == 0) & (stayed == 0)
    assert min(diverged.sum(), stayed.sum(), moved_by_split_steps.sum(), (counts == 63).sum()) > 3


def neal():
    log_sd = numpyro.sample("log_sd", dist.Normal())
    numpyro.sample("effects", dist.Normal(0, jnp.exp(log_sd)).expand([3]))
    numpyro.factor("nothing", 0.0)


@pytest.fixture(scope="module")
def posterior():
    return ba.from_numpyro(neal)


def run(posterior, chains, count, limit=np.inf):
    """From exact draws, under a metric that is not the identity."""
    rng, density = np.random.default_rng(0), posterior.metered(limit).unconstrained()
    start = rng.normal(size=(chains, 4))
    start[:, 1:] *= np.exp(start[:, :1])
    metric = LowRank(np.array([1, 2, 0.5, 1]), np.linalg.qr(rng.normal(size=(4, 2)))[0], np.array([1.6, 0.6]))
    funnel = Funnel(np.eye(4)[0], 1 - np.eye(4)[0], 1.0)
    trace, gradients = Kernel(metric, [StepSize(0.9)] * chains, 3, 6, funnel).run(
        Compiled(density), start, rng.spawn(chains), count
    )
    return start, trace, gradients, density


def test_the_metric_and_the_move_along_a_funnel_keep_the_distribution(posterior):
    start, trace, gradients, density = run(posterior, 600, 70)
    end = trace.draws[:, -1]
    assert abs(np.corrcoef(start[:, 0], end[:, 0])[0, 1]) < 0.15
    whitened = np.c_[end[:, 0], end[:, 1:] * np.exp(-end[:, :1])]
    assert stats.kstest(whitened, "norm").pvalue.min() > 1e-3
    assert stats.kstest(whitened[:, 0] + 0.25, "norm").pvalue < 1e-3
    assert trace.values[:, -1] == pytest.approx(density.values(end))
    assert gradients[:, -1] == pytest.approx(density.gradients(end))


def test_the_budget_is_kept(posterior):
    spent = run(posterior, 8, 20)[3].meter.spent
    assert spent > 8 * 20 * 4
    with pytest.raises(OutOfEvaluations):
        run(posterior, 8, 20, limit=spent - 1)


def test_blocks_are_the_same_on_workers_and_from_a_journal(posterior, tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "SLOW_CALL", 0)
    monkeypatch.setattr(calls, "_LEAST_TASK", 1e-6)
    alone = run(posterior, 8, 200)[1].draws
    with Counting() as executor, calls.shared(1, executor), calls.journalled(tmp_path / "journal"):
        assert np.array_equal(run(posterior, 8, 200)[1].draws, alone)
    assert executor.tasks >= 16
    with Counting() as executor, calls.shared(1, executor), calls.journalled(tmp_path / "journal"):
        assert np.array_equal(run(posterior, 8, 200)[1].draws, alone)
    assert executor.tasks == 0
