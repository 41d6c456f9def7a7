"""A module is judged by what it does, however its code is written."""

import numpy as np
import pytest
from pytest import approx

import bayesapprox as ba

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

RNG = np.random.default_rng(0)
STEPS = RNG.normal(size=(30, 3, 2))
Y = RNG.normal(size=30)


class Written(nn.Module):
    """A module with the given forward and parts."""

    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.run(self, x)


def with_head(run, wrap=lambda layer: layer):
    torch.manual_seed(0)
    parts = {"head": wrap(nn.Linear(4, 1)), "first": nn.Linear(2, 4), "spare": nn.Linear(4, 1)}
    return Written(lambda m, x: run(m, m.first(x).tanh()), **parts, heat=nn.Parameter(torch.ones(())))


HEADS = {
    "flattened steps": (with_head(lambda m, h: m.head(h.reshape(-1, 4)).reshape(len(h), -1).sum(1)), True),
    "steps first": (with_head(lambda m, h: m.head(h.transpose(0, 1))[-1]), False),
    "a product": (with_head(lambda m, h: h[:, 0] @ m.head.weight.T + m.head.bias), False),
    "used at each step": (with_head(lambda m, h: sum(m.head(step) for step in h.unbind(1))), False),
    "normalised": (with_head(lambda m, h: m.head(h[:, 0]), nn.utils.parametrizations.weight_norm), False),
    "before an unused one": (with_head(lambda m, h: (m.head(h[:, 0]), m.spare(h[:, 0]))[0]), True),
    "before a temperature": (with_head(lambda m, h: m.head(h[:, 0]) / m.heat), True),
}


@pytest.mark.parametrize("name", HEADS)
def test_the_last_layer_is_the_head(name):
    module, has_factors = HEADS[name]
    posterior = ba.Posterior(ba.LeastSquares(ba.Torch(module), noise=0.5), STEPS, Y, ba.Ridge(1.0))
    head = np.array([each.startswith("head.") for each in posterior.names])
    fit = ba.Laplace(last_layer=True, optimise=False).fit(posterior)
    assert np.array_equal(fit.sd() > 1e-9, head)
    exact = np.linalg.inv(posterior.gauss_newton(posterior.init)[np.ix_(head, head)])
    assert fit.sd()[head] == approx(np.sqrt(np.diag(exact)))
    kronecker = ba.Laplace(last_layer=True, curvature="kronecker", optimise=False)
    if has_factors:
        assert np.array_equal(kronecker.fit(posterior).sd() > 1e-9, head)
    else:
        with pytest.raises(ba.NotApplicable, match="no Kronecker factors"):
            kronecker.fit(posterior)


@pytest.mark.parametrize("options", [{"padding_idx": 0}, {"scale_grad_by_freq": True}, {"max_norm": 1.0}])
def test_an_embedding_has_the_gradient_of_its_output(options):
    torch.manual_seed(0)
    parts = {"table": nn.Parameter(torch.randn(4, 2)), "head": nn.Linear(2, 1)}
    module = Written(lambda m, x: m.head(F.embedding(x, m.table, **options).sum(1).tanh()), **parts)
    tokens = RNG.integers(0, 4, (30, 3))
    posterior = ba.Posterior(ba.LeastSquares(ba.Torch(module), noise=1.0), tokens, Y)
    w = posterior.init
    steps = 1e-6 * np.eye(len(w))
    slopes = (posterior.log_density(w + steps) - posterior.log_density(w - steps)) / 2e-6
    assert posterior.gradient(w) == approx(slopes, abs=1e-5) and posterior.gradient([w, w])[1] == approx(
        slopes, abs=1e-5
    )
    own = module(torch.tensor(tokens)).detach().numpy().ravel()
    assert ba.Approximation.from_point(posterior, w).predict(tokens).mean == approx(own, abs=1e-5)


def classifier(run, units):
    torch.manual_seed(0)
    module = Written(run, head=nn.Linear(2, units))
    nn.init.zeros_(module.head.weight)
    model = ba.Logistic if units == 1 else ba.Softmax
    return ba.Posterior(model(ba.Torch(module)), STEPS[:, 0], np.arange(30) % max(units, 2), ba.Ridge(1.0))


@pytest.mark.parametrize(
    ("run", "units", "message"),
    [
        (lambda m, x: 1 / (1 + torch.exp(-m.head(x))), 1, "takes logits"),
        (lambda m, x: F.logsigmoid(m.head(x)), 1, "takes logits"),
        (lambda m, x: m.head(x).log_softmax(1).exp() + 1e-7, 3, "takes logits"),
        (lambda m, x: m.head(x).exp() / m.head(x).exp().sum(1, keepdim=True), 3, "takes logits"),
        (lambda m, x: m.head(x / x.max()), 1, "other rows"),
        (lambda m, x: m.head(x / x.abs().max().clamp(min=2)), 3, "other rows"),
        (lambda m, x: m.head((x - x.amin(0)) / (x.amax(0) - x.amin(0))), 1, "other rows"),
        (lambda m, x: torch.where(x[:, :1] > 1.5, m.head(x).detach(), m.head(x)), 1, "gradient does not match"),
    ],
)
def test_a_module_is_refused_for_what_it_does(run, units, message):
    with pytest.raises(ValueError, match=message):
        classifier(run, units)


@pytest.mark.parametrize(
    ("run", "units"),
    [
        (lambda m, x: m.head(x).tanh(), 1),
        (lambda m, x: m.head(x).softmax(1).log(), 3),
        (lambda m, x: m.head(x / x.abs().amax(1, keepdim=True)), 3),
    ],
)
def test_a_module_that_only_looks_like_those_is_taken(run, units):
    posterior = classifier(run, units)
    assert np.isfinite(posterior.log_density(posterior.init))
