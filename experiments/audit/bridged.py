"""Four models with exact answers, each written for NumPyro, for PyMC and for Stan."""

from pathlib import Path

import numpy as np

import bayesapprox as ba
from experiments.audit import densities, products, simplexes
from experiments.audit.truth import Problem, logistic, powers, sobol, up_to

_PROGRAMS = Path(__file__).parent / "stan"


class NumPyro:
    extra = "numpyro"
    modules = ("numpyro",)
    predicts = True

    def schools(self, y, errors, centred):
        import numpyro
        from numpyro import distributions

        def model():
            mu = numpyro.sample("mu", distributions.Normal(0, 1))
            tau = numpyro.sample("tau", distributions.HalfCauchy(1))
            prior = distributions.Normal(mu, tau) if centred else distributions.Normal(0, 1)
            effects = numpyro.sample("effects", prior.expand([len(y)]))
            numpyro.sample("y", distributions.Normal(effects if centred else mu + tau * effects, errors), obs=y)

        return ba.from_numpyro(model)

    def shares(self, y, concentration):
        import numpyro
        from numpyro import distributions

        def model():
            p = numpyro.sample("p", distributions.Dirichlet(concentration))
            numpyro.sample("y", distributions.Multinomial(y.sum(), p), obs=y)

        return ba.from_numpyro(model)

    def logistic(self, X, y, sd, beta):
        import numpyro
        from numpyro import distributions

        def model(X, y=None):
            w = numpyro.sample("w", distributions.Normal(0, sd).expand([X.shape[1]]))
            numpyro.sample("y", distributions.Bernoulli(logits=X @ w), obs=y)

        return ba.from_numpyro(model, kwargs={"X": X, "y": y}, beta=beta)


class PyMC:
    extra = "pymc"
    modules = ("pymc",)
    predicts = True

    def schools(self, y, errors, centred):
        import pymc as pm

        with pm.Model() as model:
            mu = pm.Normal("mu", 0, 1)
            tau = pm.HalfCauchy("tau", 1)
            effects = pm.Normal("effects", *((mu, tau) if centred else (0, 1)), shape=len(y))
            pm.Normal("y", effects if centred else mu + tau * effects, errors, observed=y)
        return ba.from_pymc(model)

    def shares(self, y, concentration):
        import pymc as pm

        with pm.Model() as model:
            pm.Multinomial("y", y.sum(), pm.Dirichlet("p", concentration), observed=y)
        return ba.from_pymc(model)

    def logistic(self, X, y, sd, beta):
        import pymc as pm

        with pm.Model() as model:
            w = pm.Normal("w", 0, sd, shape=X.shape[1])
            pm.Bernoulli("y", logit_p=pm.Data("X", X) @ w, observed=y)
        return ba.from_pymc(model, beta=beta)


class Stan:
    extra = "stan"
    modules = ("bridgestan", "stanli")
    predicts = False

    def schools(self, y, errors, centred):
        program = "centred.stan" if centred else "non_centred.stan"
        return ba.from_stan(_PROGRAMS / program, {"n": len(y), "y": y, "errors": errors})

    def shares(self, y, concentration):
        return ba.from_stan(_PROGRAMS / "shares.stan", {"n": len(y), "y": y, "concentration": concentration})

    def logistic(self, X, y, sd, beta):
        data = {"n": len(y), "d": X.shape[1], "X": X, "y": y, "sd_w": sd, "power": 1.0}
        return ba.from_stan(_PROGRAMS / "logistic.stan", data, beta=beta, power="power")


LIBRARIES = (NumPyro(), PyMC(), Stan())


def schools(rng, largest, library, centred):
    y, errors = densities.studies(rng, up_to(rng, largest - 2, (6, 8, 12)))
    draws, weights, _ = densities.hierarchy(y, errors, densities.half_cauchy, sobol(rng, len(y) + 2))
    if not centred:
        draws[:, 2:] = (draws[:, 2:] - draws[:, :1]) / draws[:, 1:2]
    posterior = library.schools(y, errors, centred)
    return Problem(posterior, draws, weights, variables=("mu", "tau", "effects"), offers_draws=True)


def shares(rng, largest, library):
    y, concentration = simplexes.counts(rng, largest)
    posterior = library.shares(y, np.full(len(y), concentration))
    return Problem(posterior, simplexes.dirichlet(rng, y + concentration), variables=("p",), offers_draws=True)


def regression(rng, largest, library):
    """A logistic regression, whose likelihood is tempered."""
    d = up_to(rng, largest, (4, 6))
    beta = float(rng.choice([0.5, 1, 2]))
    sd = 2.5
    family = logistic(None, 1)
    rows = rng.choice([8, 60])
    groups = [products.labelled_rows(rng, rows, 1) for _ in range(d)]
    X, y, X_test, draws = products.turned(rng, family, sd, groups, sobol(rng, d), powers(beta, "likelihood"))
    return Problem(
        library.logistic(X, y.astype(int), sd, beta),
        draws,
        X_test=X_test,
        predictive=lambda x: family.predictive(draws @ x),
        metrics=("mean-tv", "max-tv") if library.predicts else ("weights", "intervals"),
        variables=("w",),
        input_name="X",
        offers_draws=True,
    )
