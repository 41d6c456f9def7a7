"""One logistic posterior under each sampler, set up as its own manual advises. Run alone, it is one cold process.

A sampler is built from X and y, and returns `run(beta, draws, seed)`, which gives (chains, draws, weights). All work in
float64 under the lecture's convention, and β is an argument so that nothing compiles twice.
"""

import os
import sys

import numpy as np

WARM_UP = 1000


def data(rows, weights):
    """An intercept and correlated, standardised inputs."""
    rng = np.random.default_rng(rows)
    X = rng.normal(size=(rows, weights - 1)) + 0.6 * rng.normal(size=(rows, 1))
    X = np.c_[np.ones(rows), (X - X.mean(0)) / X.std(0, ddof=1)]
    return X, 1.0 * (X @ rng.normal(0, 1.5 / weights**0.5, weights) > rng.logistic(size=rows))


def prior_sd(X):
    """The command line's default."""
    return np.append(10.0, np.full(X.shape[1] - 1, 2.5))


def log_density(W, X, y, beta, xp=np):
    a = beta * W @ X.T
    softplus = xp.maximum(a, 0) + xp.log1p(xp.exp(-xp.abs(a))) if xp is np else xp.logaddexp(0, a)
    return a @ y - softplus.sum(-1) - beta * ((W / prior_sd(X)) ** 2).sum(-1) / 2


def ours(X, y):
    import bayesapprox as ba

    def run(beta, draws, seed):
        posterior = ba.Posterior(ba.Logistic(), X, y, ba.Ridge(prior_sd(X) ** -2), beta=beta)
        return ba.Emcee(min_ess=draws).fit(posterior, seed).chains

    return run


def tutorial_emcee(log_prob, start, steps, seed, **options):
    """32 walkers in a tiny ball, the stretch move, and the first 500 steps dropped."""
    import emcee

    rng = np.random.RandomState(seed)
    state = emcee.State(start + 1e-4 * rng.randn(32, len(start)), random_state=rng.get_state())
    sampler = emcee.EnsembleSampler(32, len(start), log_prob, **options)
    sampler.run_mcmc(state, steps + 500)
    return sampler.get_chain(discard=500).swapaxes(0, 1)


def plain_emcee(X, y):
    from scipy.optimize import minimize

    def run(beta, draws, seed):
        start = minimize(lambda w: -log_density(w, X, y, beta), np.zeros(X.shape[1])).x
        return tutorial_emcee(log_density, start, draws, seed, args=(X, y, beta), vectorize=True)

    return run


def _jax(devices):
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={devices}"
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def blackjax_nuts(X, y, chains=1):
    jax = _jax(chains)
    import blackjax

    def chain(key, beta, draws):
        def target(w):
            return log_density(w, X, y, beta, jax.numpy)

        first, second = jax.random.split(key)
        adaptation = blackjax.window_adaptation(
            blackjax.nuts, target, adaptation_info_fn=blackjax.adaptation.base.get_filter_adapt_info_fn()
        )
        (state, tuned), _ = adaptation.run(first, jax.numpy.zeros(X.shape[1]), num_steps=WARM_UP)
        kernel = blackjax.nuts(target, **tuned)
        return blackjax.util.run_inference_algorithm(
            second, kernel, draws, initial_state=state, transform=lambda state, _: state.position
        )[1]

    if chains == 1:
        compiled = jax.jit(chain, static_argnums=2)
        return lambda beta, draws, seed: np.asarray(compiled(jax.random.key(seed), beta, draws))[None]
    compiled = jax.pmap(chain, in_axes=(0, None, None), static_broadcasted_argnums=2)
    return lambda beta, draws, seed: np.asarray(compiled(jax.random.split(jax.random.key(seed), chains), beta, draws))


def numpyro_nuts(X, y):
    jax = _jax(1)
    import numpyro
    from numpyro import distributions, infer

    def model(beta):
        w = numpyro.sample("w", distributions.Normal(0, prior_sd(X) / beta**0.5))
        numpyro.sample("y", distributions.Bernoulli(logits=beta * (X @ w)), obs=y)

    def chain(key, beta, draws):
        sampler = infer.MCMC(infer.NUTS(model), num_warmup=WARM_UP, num_samples=draws, progress_bar=False)
        sampler.run(key, beta)
        return sampler.get_samples(group_by_chain=True)["w"]

    compiled = jax.jit(chain, static_argnums=2)
    return lambda beta, draws, seed: np.asarray(compiled(jax.random.key(seed), beta, draws))


def pymc_nutpie(X, y):
    import nutpie
    import pymc as pm

    with pm.Model() as model:
        beta = pm.Data("beta", np.ones(()))
        w = pm.Normal("w", 0, prior_sd(X) / beta**0.5)
        pm.Bernoulli("y", logit_p=beta * pm.math.dot(X, w), observed=y)
    compiled = nutpie.compile_pymc_model(model)

    def run(beta, draws, seed):
        at = compiled.with_data(beta=np.array(beta))
        return nutpie.sample(at, draws=draws, chains=2, cores=2, seed=seed, progress_bar=False).posterior["w"].values

    return run


#: Each sampler, and the module that it needs.
SAMPLERS = {
    "bayesapprox": (ours, "bayesapprox"),
    "plain emcee": (plain_emcee, "emcee"),
    "BlackJAX, one chain": (blackjax_nuts, "blackjax"),
    "BlackJAX, two chains": (lambda X, y: blackjax_nuts(X, y, 2), "blackjax"),
    "NumPyro, one chain": (numpyro_nuts, "numpyro"),
    "PyMC with nutpie, two chains": (pymc_nutpie, "nutpie"),
}

if __name__ == "__main__":
    import time

    name, rows, weights, draws, betas, seeds, out = sys.argv[1:]
    run, results = SAMPLERS[name][0](*data(int(rows), int(weights))), {}
    for number, (beta, seed) in enumerate(zip(betas.split(","), seeds.split(","), strict=True)):
        start = time.perf_counter()
        results[f"chains{number}"] = run(float(beta), int(draws), int(seed))
        results[f"seconds{number}"] = time.perf_counter() - start
    np.savez(out, **results)
