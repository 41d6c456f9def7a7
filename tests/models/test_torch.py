"""`Torch` against torch's own autograd, on modules of every kind that it routes differently."""

import copy
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx

import bayesapprox as ba
from bayesapprox.storage.fingerprint import fingerprint

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

rng = np.random.default_rng(0)
X, IMAGES, LABELS = rng.normal(size=(12, 4)), rng.normal(size=(12, 1, 4, 4)), np.arange(12) % 3


class Written(nn.Module):
    """A module whose forward is the given function of itself and its input."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, x):
        return self.function(self, x)


def two_layers(forward):
    return Written(forward, last=nn.Linear(4, 3), first=nn.Linear(4, 4))


def convolutional():
    layers = [nn.Conv2d(1, 2, 3, padding="same"), nn.BatchNorm2d(2), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(), nn.Linear(8, 3))


def attention():
    return nn.Sequential(nn.TransformerEncoderLayer(4, 2, 1, batch_first=True), nn.Flatten(), nn.Linear(16, 3))


def tied():
    module = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3))
    module[2].weight = module[0].weight
    return module


#: By name: the module, its inputs, and whether NumPy runs it.
MODULES = {
    "relu": (lambda: nn.Sequential(nn.Linear(4, 5), nn.ReLU(True), nn.Dropout(), nn.Linear(5, 3, bias=False)), X, True),
    "functional": (lambda: two_layers(lambda m, x: F.log_softmax(m.last(m.first(2 * x).sigmoid()), 1)), X, True),
    "flattened": (lambda: nn.Sequential(nn.Flatten(), nn.Linear(16, 2), nn.Tanh(), nn.Linear(2, 3)), IMAGES, True),
    "clipped": (lambda: nn.Sequential(nn.Linear(4, 4), nn.ReLU6(), nn.Linear(4, 3)), X, False),
    "residual": (lambda: two_layers(lambda m, x: m.last(x + F.gelu(m.first(x)))), X, False),
    "branching": (lambda: two_layers(lambda m, x: m.last(h.tanh() if (h := m.first(x)).max() < 1e9 else h)), X, False),
    "tied": (tied, X, False),
    "convolutional": (convolutional, IMAGES, False),
    "recurrent": (
        lambda: Written(
            lambda m, x: m.last(m.gru(x[:, 0])[0][:, -1]), gru=nn.GRU(4, 2, batch_first=True), last=nn.Linear(2, 3)
        ),
        IMAGES,
        False,
    ),
    "attention": (attention, IMAGES[:, 0], False),
    "tokens": (
        lambda: nn.Sequential(nn.Embedding(5, 2), nn.Flatten(), nn.Linear(8, 3)),
        rng.integers(5, size=(12, 4)),
        False,
    ),
}


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def posterior_of(module, inputs=X, **options):
    return ba.Posterior(ba.Softmax(ba.Torch(module, **options)), inputs, LABELS, ba.Ridge(0.5))


@pytest.mark.parametrize("name", MODULES)
def test_derivatives_are_torchs_own(name):
    build, inputs, converted = MODULES[name]
    module = build()
    posterior, twin = posterior_of(module, inputs), copy.deepcopy(module).double().eval()
    shapes = {key: value.shape for key, value in twin.named_parameters()}

    def logits(w):
        pieces = w.split([shape.numel() for shape in shapes.values()])
        weights = {key: piece.view(shape) for (key, shape), piece in zip(shapes.items(), pieces, strict=True)}
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):  # the others have no second derivatives
            return torch.func.functional_call(twin, weights, torch.tensor(inputs))

    def log_density(w):
        return -F.cross_entropy(logits(w), torch.tensor(LABELS), reduction="sum") - 0.25 * w @ w

    assert (type(posterior.model.architecture).__name__ == "Converted") == converted
    assert posterior.init == approx(nn.utils.parameters_to_vector(twin.parameters()).detach().numpy())
    assert {key: each.shape[1:] for key, each in posterior.variables(posterior.init[None]).items()} == shapes
    W, autograd = (
        3 * posterior.init + np.random.default_rng(1).normal(size=(3, len(posterior.names))),
        torch.autograd.functional,
    )
    assert posterior.log_density(W) == approx([log_density(w).item() for w in torch.tensor(W)], rel=1e-10)
    gradients = np.array([autograd.jacobian(log_density, w) for w in torch.tensor(W)])
    assert posterior.gradient(W) == approx(gradients, abs=1e-9)
    assert posterior.gradient(W[0]) == approx(gradients[0], abs=1e-9)
    w = torch.tensor(W[0])
    hessian = autograd.hessian(log_density, w).numpy()
    # Attention's is by differences, whose error goes with the largest entry.
    assert posterior.hessian(W[0]) == approx(hessian, abs=1e-10 * np.abs(hessian).max())
    J, p = autograd.jacobian(logits, w), logits(w).softmax(1)
    gauss_newton = torch.einsum("nad,nab,nbe->de", J, torch.diag_embed(p) - p[:, None] * p[..., None], J)
    assert posterior.gauss_newton(W[0]) == approx(gauss_newton.numpy() + 0.5 * np.eye(len(w)), abs=1e-8)


@pytest.mark.parametrize("tempering", ["energy", "posterior", "likelihood"])
@pytest.mark.parametrize("energy", [ba.Poisson, lambda F: ba.StudentT(F, noise="learn"), ba.Ordinal])
def test_it_is_the_mlp_under_any_energy(energy, tempering):
    # The product with 1 keeps it from being converted.
    module = Written(lambda m, x: m.last(1 * m.first(x).tanh()).squeeze(), first=nn.Linear(4, 3), last=nn.Linear(3, 1))
    theirs, ours = (
        ba.Posterior(energy(F), X, LABELS, ba.Lasso(0.3), beta=2, tempering=tempering)
        for F in (ba.Torch(module), ba.MLP(3))
    )
    W = ours.init + np.random.default_rng(1).uniform(0, 0.1, (2, len(ours.init)))
    assert theirs.log_density(W) == approx(ours.log_density(W), rel=1e-10)
    assert theirs.gradient(W) == approx(ours.gradient(W), rel=1e-8)


def test_the_module_and_torch_are_left_alone():
    module = convolutional()
    before, state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    with torch.inference_mode():
        posterior = posterior_of(module, torch.tensor(IMAGES, dtype=torch.float32))
        fit = ba.Laplace(curvature="kronecker", optimise=False).fit(posterior)
        gradient = posterior.gradient(posterior.init)
        assert torch.is_inference_mode_enabled()
    assert fit.predict(IMAGES[0]).probabilities == approx(fit.predict(IMAGES).probabilities[:1])
    assert module.training and all(p.requires_grad and p.grad is None for p in module.parameters())
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())
    assert torch.equal(state, torch.get_rng_state()) and torch.get_default_dtype() == torch.float32
    nn.init.zeros_(module[0].weight)
    assert posterior.gradient(posterior.init) == approx(gradient)


def test_a_head_is_a_regression_on_features_from_one_pass():
    module, rows = nn.Sequential(convolutional()[:5], nn.Linear(8, 1)).eval(), []
    images, y = rng.normal(size=(200, 1, 4, 4)), rng.normal(size=200)
    features = np.c_[copy.deepcopy(module[0]).double()(torch.tensor(images)).detach(), np.ones(200)]
    module[0].register_forward_hook(lambda _, given, result: rows.append(len(result)))
    head = ba.Posterior(ba.LeastSquares(ba.Torch(module, weights="1")), images, y, ba.Ridge(1))
    fit, plain = (
        ba.ClosedForm().fit(head),
        ba.ClosedForm().fit(ba.Posterior(ba.LeastSquares(), features, y, ba.Ridge(1))),
    )
    ba.cross_validate(head, "laplace")
    assert 200 <= sum(rows) < 210
    assert head.names[-2:] == ("1.weight[0,7]", "1.bias[0]")
    assert fit.mean == approx(plain.mean) and fit.cov == approx(plain.cov)
    assert fit.predict(images[:5]).variance == approx(plain.predict(features[:5]).variance)


def test_frozen_parameters_stay_as_trained():
    module = MODULES["relu"][0]()
    module[3].requires_grad_(False)
    posterior = posterior_of(module)
    assert list(posterior.variables(posterior.init[None])) == ["0.weight", "0.bias"]
    expected = module.eval()(torch.tensor(X).float()).softmax(1).detach().numpy()
    assert ba.Approximation.from_point(posterior, posterior.init).predict(X).probabilities == approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: F.relu, "takes a torch.nn.Module"),
        (nn.Tanh, "no parameters"),
        (lambda: nn.LazyLinear(3), "lazy layers"),
        (lambda: nn.Linear(5, 3), r"fails on inputs of shape \(4, 4\)"),
        (lambda: nn.Linear(4, 2), "one logit for each of the 3 classes"),
        (lambda: nn.Sequential(nn.Linear(4, 3), nn.Softmax(1)), "takes logits"),
        (lambda: nn.RNN(4, 3), "returns a tuple"),
        (lambda: two_layers(lambda m, x: m.last(x).float()), "torch.float32"),
        (lambda: two_layers(lambda m, x: m.last(F.dropout(x, 0.01))), "draws random numbers"),
        (lambda: two_layers(lambda m, x: m.last(x - x.mean(0))), "other rows of the batch"),
        (lambda: two_layers(lambda m, x: m.last(m.first(x).detach())), "gradient does not match"),
        (lambda: two_layers(lambda m, x: m.last(x) / 0), "NaN or ∞"),
    ],
)
def test_a_module_that_cannot_serve_says_why(build, message):
    with pytest.raises(ValueError, match=message):
        posterior_of(build())


def test_a_large_module_is_named_on_demand_and_is_not_sampled():
    posterior = posterior_of(nn.Sequential(nn.Linear(4, 400), nn.GELU(), nn.Linear(400, 400), nn.Linear(400, 3)))
    assert posterior.names[1599:1601] == ("0.weight[399,3]", "0.bias[0]") and posterior.names[-1] == "3.bias[2]"
    with pytest.raises(ba.NotApplicable, match=r"too large to sample.*163,603"):
        ba.compare(posterior)


def test_weights_must_be_the_modules():
    with pytest.raises(ValueError, match=r"names 'fc'.* 6\.bias, 6\.weight"):
        ba.Torch(convolutional(), weights=["fc"])
    with pytest.raises(ValueError, match="by name"):
        ba.Torch(module := convolutional(), weights=module[6].parameters())


def test_a_fit_is_saved_and_a_checkpoint_knows_the_module(tmp_path):
    module = convolutional()
    posterior = posterior_of(module, IMAGES)
    fit = ba.Laplace(curvature="kronecker", optimise=False).fit(posterior)
    fit.save(tmp_path / "fit.nc")
    loaded = ba.load(tmp_path / "fit.nc", model=ba.Softmax(ba.Torch(module)))
    assert loaded.predict(IMAGES).probabilities == approx(fit.predict(IMAGES).probabilities, rel=1e-12)
    assert fingerprint(posterior_of(copy.deepcopy(module), IMAGES)) == fingerprint(posterior)
    nn.init.ones_(module[1].running_mean)
    assert fingerprint(posterior_of(module, IMAGES)) != fingerprint(posterior)


def test_the_package_does_not_import_torch():
    subprocess.run([sys.executable, "-c", "import sys, bayesapprox; assert 'torch' not in sys.modules"], check=True)
