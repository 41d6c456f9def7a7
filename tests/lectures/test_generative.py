import numpy as np
import pytest
from oracles import differences
from pytest import approx
from scipy import stats
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import CategoricalNB, GaussianNB

import bayesapprox as ba
from bayesapprox.lectures import add_class, sample_inputs

RNG = np.random.default_rng(0)
Y = np.repeat([0, 1, 2], [14, 10, 8])
X = RNG.normal(size=(32, 2)) @ [[1, 0.5], [0, 1]] * (1 + Y[:, None] / 2) + np.array([[0, 0], [2, 0], [0, 3]])[Y]
NEW = RNG.normal(1, 2, size=(10, 2))
CODES = (RNG.integers(2, size=(32, 3)) + Y[:, None] * RNG.integers(2, size=(32, 3))) % 3


def gaussian(covariance, rows=slice(None), **options):
    return ba.Posterior(ba.GaussianClassifier(covariance), X[rows], Y[rows], **options)


def quadratic_discriminant(X_new):
    """By hand, since some releases of scikit-learn divide by n − 1 here."""
    classes = [stats.multivariate_normal(X[c == Y].mean(0), np.cov(X[c == Y].T, bias=True)) for c in range(3)]
    return softmax(np.transpose([each.logpdf(X_new) for each in classes]) + np.log(np.bincount(Y)), axis=1)


@pytest.mark.parametrize("beta", [1, 3])
@pytest.mark.parametrize(
    ("covariance", "theirs"),
    [
        ("shared", LinearDiscriminantAnalysis(solver="lsqr").fit(X, Y).predict_proba),
        ("separate", quadratic_discriminant),
        ("diagonal", GaussianNB(var_smoothing=0).fit(X, Y).predict_proba),
    ],
)
def test_the_mle_against_scikit_learn(covariance, theirs, beta):
    assert ba.MLE().fit(gaussian(covariance, beta=beta)).predict(NEW).probabilities == approx(theirs(NEW), abs=1e-9)


@pytest.mark.parametrize(("method", "alpha"), [(ba.MLE(), 1e-12), (ba.MAP(), 0.5), (ba.ClosedForm(), 0.5)])
def test_naive_bayes_against_scikit_learn(method, alpha):
    counts = np.bincount(Y) + (method.name != "mle")
    theirs = CategoricalNB(alpha=alpha, class_prior=counts / counts.sum()).fit(CODES, Y).predict_proba(CODES)
    fit = method.fit(ba.Posterior(ba.NaiveBayes(concentration=0.5), CODES, Y))
    assert fit.predict(CODES).probabilities == approx(theirs, abs=1e-9)


@pytest.mark.parametrize("covariance", ["shared", "separate", "diagonal"])
def test_the_exact_predictive_is_a_ratio_of_evidences_and_what_draws_give(covariance):
    model = ba.GaussianClassifier(covariance, prior=ba.NormalInverseWishart(0, 2))
    exact = ba.ClosedForm().fit(ba.Posterior(model, X, Y))
    longer = [ba.Posterior(model, np.vstack([X, NEW[:1]]), [*Y, c]) for c in range(3)]
    p = exact.predict(NEW[:1]).probabilities[0]
    assert p == approx(softmax([ba.ClosedForm().fit(posterior).log_evidence for posterior in longer]))
    drawn = ba.Approximation.from_draws(exact.posterior, exact.sample(20_000))
    assert drawn.predict(NEW[:1]).probabilities[0] == approx(p, abs=0.01)


def test_many_inputs_get_what_each_gets_alone():
    fit, many = ba.ClosedForm().fit(gaussian("diagonal")), np.tile(NEW, (20, 1))
    together, alone = fit.predict(many), fit.predict(NEW)
    assert together.probabilities[-10:] == approx(alone.probabilities)
    # Read second, and in smaller blocks, since it needs draws of the weights.
    assert together.mean_interval()[0][-10:] == approx(alone.mean_interval()[0])


def test_leave_one_out_against_refitting():
    posterior = gaussian("shared")
    refits = [ba.ClosedForm().fit(posterior.on_rows(np.arange(32) != i)) for i in range(32)]
    terms = [fit.predict(X[[i]]).log_prob(Y[[i]])[0] for i, fit in enumerate(refits)]
    assert ba.ClosedForm().fit(posterior).loo().pointwise == approx(terms, rel=0.05, abs=0.02)


@pytest.mark.parametrize("beta", [1, 0.5])
@pytest.mark.parametrize("model", [*map(ba.GaussianClassifier, ["shared", "separate", "diagonal"]), ba.NaiveBayes()])
def test_gradients(model, beta):
    posterior = ba.Posterior(model, CODES if isinstance(model, ba.NaiveBayes) else X, Y, beta=beta)
    w = posterior.init + np.linspace(0.1, 0.3, len(posterior.names))
    assert posterior.gradient(w) == approx(differences(posterior.log_density, w), rel=1e-5, abs=1e-6)


def test_a_class_of_two_points_in_five_dimensions():
    inputs, classes = np.random.default_rng(0).normal(size=(22, 5)), [0] * 20 + [1] * 2
    posterior = ba.Posterior(ba.GaussianClassifier("separate", labels=["common", "rare"]), inputs, classes)
    with pytest.raises(ba.NotApplicable, match="singular, with 2 rows in 5 dimensions for class 'rare'"):
        ba.MLE().fit(posterior)
    p = ba.ClosedForm().fit(posterior).predict(inputs).probabilities
    assert p.min() > 0 and p.sum(1) == approx(1)


@pytest.mark.parametrize("method", [ba.MLE(), ba.MAP(), ba.ClosedForm(), ba.Laplace(diagnose=False)])
def test_a_new_class_leaves_the_others_as_they_were(method):
    before = method.fit(gaussian("separate", Y < 2))
    after = add_class(before, X[Y == 2], "late")
    old, new = before.summary().iloc[1:], after.summary()
    assert new.loc[old.index, "mean"].tolist() == approx(old["mean"].tolist(), abs=1e-12)
    assert new.loc["late:mean[x1]", "mean"] == approx(X[Y == 2, 1].mean(), abs=0.05)
    if method.name != "laplace":
        together = ba.Posterior(ba.GaussianClassifier("separate", prior=before.model.prior), X, Y)
        assert after.predict(NEW).probabilities == approx(method.fit(together).predict(NEW).probabilities)


def test_a_new_class_of_naive_bayes():
    before = ba.ClosedForm().fit(ba.Posterior(ba.NaiveBayes(3), CODES[Y < 2], Y[Y < 2]))
    together = ba.ClosedForm().fit(ba.Posterior(ba.NaiveBayes(3), CODES, Y))
    assert add_class(before, CODES[Y == 2]).predict(CODES).probabilities == approx(
        together.predict(CODES).probabilities
    )


def test_synthetic_inputs():
    drawn = sample_inputs(ba.MLE().fit(gaussian("separate", beta=2)), 1, 20_000)
    assert drawn.mean(0) == approx(X[Y == 1].mean(0), abs=0.05)
    assert np.cov(drawn.T) == approx(np.cov(X[Y == 1].T, bias=True), abs=0.1)
    codes = sample_inputs(ba.ClosedForm().fit(ba.Posterior(ba.NaiveBayes(labels="abc"), CODES, Y)), "c", 5000)
    expected = (np.bincount(CODES[Y == 2, 0], minlength=3) + 1) / 11
    assert np.bincount(codes[:, 0].astype(int)) / 5000 == approx(expected, abs=0.025)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: add_class(ba.MAP().fit(gaussian("shared")), NEW), "covariance that all share"),
        (lambda: add_class(ba.MLE().fit(gaussian("separate", beta=2)), NEW), "not conjugate"),
        (lambda: add_class(ba.MAP().fit(gaussian("separate")), NEW, "1"), "must all differ"),
        (lambda: sample_inputs(ba.MAP().fit(gaussian("shared")), 3, 1), "Choose from: 0, 1, 2"),
        (lambda: sample_inputs(ba.MAP().fit(ba.Posterior(ba.Softmax(), X, Y)), 0, 1), "no density of the inputs"),
        (
            lambda: ba.MAP().fit(ba.Posterior(ba.NaiveBayes(), CODES, Y)).predict([[0, 7, 0]]),
            "'x1' must hold the codes",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, ba.NotApplicable), match=message):
        call()
