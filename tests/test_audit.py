"""A small seeded slice of the audit, and checks that its exact answers and its scoring are themselves right."""

from collections import Counter
from functools import partial
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import integrate, special, stats

import bayesapprox as ba
from experiments.audit import hierarchies, invariances, many, networks, problems, run, scores
from experiments.audit.truth import quantiles


def seed_of(kind, case):
    return next(seed for seed in problems.seeds(0, [kind]) if problems.case_of(seed).name == case)


def rows_of(*rows):
    return pd.DataFrame([{"seed": 0, "kind": "regular", "tolerance": 0.1} | row for row in rows], columns=run.COLUMNS)


# The slice


def test_verdicts_are_true_and_the_controls_fail():
    quick = ["regular", "skew", "separation", "heavy-tails", "several-modes", "funnel", "periodic", "curved-ridge"]
    quick += ["bound", "improper", "rare-events", "simplexes", "plateau", "labels", "hidden-peaks"]
    seeds = problems.seeds(0, quick, 2 * len(quick))
    rows = pd.concat(run.audit(seed, largest=5, methods=["map", "laplace", "taylor"]) for seed in seeds)
    assert set(rows.kind) == set(quick) and {"intervals", "weights", "mean-tv"} <= set(rows.metric)
    assert scores.faults(rows).empty, scores.faults(rows).to_string()
    found = scores.summarise(rows)
    # A dozen references are too few to expose errors that are only halved.
    overconfident = scores.summarise(rows.assign(error_se=rows.error_se / 3))
    assert found["sampled"] >= 10
    assert found["within 2 se"] >= scores.LEAST_WITHIN_A_KIND > overconfident["within 2 se"]
    assert "no false ok" in scores.missed_marks(scores.control(rows))


@pytest.mark.parametrize(
    ("kind", "case"),
    [
        ("bridged", "stan, logistic"),
        ("bridged", "stan, non-centred"),
        ("groups", "two_slopes"),
        ("groups", "counts"),
        ("latent-fields", "several modes"),
    ],
)
def test_verdicts_are_true_for_bridged_and_grouped_models(kind, case):
    seed = seed_of(kind, case)
    if not problems.case_of(seed).available:
        pytest.skip("It needs an extra.")
    rows = scores.marked(run.audit(seed, largest=8))
    assert scores.faults(rows).empty, scores.faults(rows).to_string()
    sampled = rows[rows.sampled]
    assert len(sampled) and ((sampled.error - sampled.true_error).abs() < 4 * sampled.error_se).all()


def test_emcee_alone_warns_just_where_it_should():
    rows = pd.concat(
        run.audit(seed, largest=3, methods=["emcee"]) for seed in problems.seeds(0, ["bound", "improper"], 2)
    )
    found = scores.summarise(rows)
    assert (found["alone"], found["warned"], found["silent"]) == (2, 1, 0)
    assert scores.faults(rows).empty


@pytest.mark.parametrize(
    ("case", "laplace", "forms"),
    [
        ("doses", "ok", ["padded to 4", "padded to 11", "shifted", "shrunk", "rotated, of 4", "no gradient"]),
        ("doses", "ok", ["quantities shifted, of 4"]),
        ("two modes", "off", ["padded to 4", "permuted, of 51"]),
        ("rare event", "off", ["padded to 4"]),
    ],
)
def test_a_verdict_is_the_same_in_every_form(case, laplace, forms):
    rows = run.audit(seed_of(problems.INVARIANCES, case), forms=["as given", *forms])
    assert not scores.missed_marks(rows), scores.faults(rows).to_string()
    verdicts = rows.pivot(index="form", columns="method", values="verdict")
    assert verdicts.to_dict("list") == {"map": ["off"] * (1 + len(forms)), "laplace": [laplace] * (1 + len(forms))}


def test_another_posterior_does_flip_a_verdict():
    rows = run.audit(seed_of(problems.INVARIANCES, "outliers"), forms=["as given", invariances.CONTROL])
    assert rows.verdict[rows.method == "draws"].tolist() == ["ok", "off"]
    assert not scores.passing_controls(rows)
    assert scores.missed_marks(rows.replace({"form": {invariances.CONTROL: "shifted"}})) == ["no flip"]


# The exact answers


def imbalance(problem, draws):
    """How many standard errors say that the draws are not the density's.

    A Metropolis move and its inverse are accepted equally often on average, if they start from exact draws. The moves
    shift or stretch one of the first weights or the last.
    """
    free = problem.posterior.unconstrained()
    picks = slice(4096)
    u = problem.posterior.space.transform.unconstrain(draws[picks])
    weights = problem.weights[picks] / problem.weights[picks].sum()
    heights = free.values(u)

    def accepted(j, values, log_jacobian):
        moved = u.copy()
        moved[:, j] = values
        return np.exp(np.minimum(free.values(moved) - heights + log_jacobian, 0))

    gaps = []
    for j in {0, 1 % u.shape[1], u.shape[1] - 1}:
        centre, step = np.median(u[:, j]), stats.iqr(u[:, j]) / 3
        gaps.append(accepted(j, u[:, j] + step, 0) - accepted(j, u[:, j] - step, 0))
        wider, narrower = (accepted(j, centre + np.exp(s) * (u[:, j] - centre), s) for s in (0.4, -0.4))
        gaps.append(wider - narrower)
    return max(abs(weights @ gap) / np.linalg.norm(weights * gap) for gap in gaps)


def assert_exact(problem):
    assert imbalance(problem, problem.draws) < 4
    # The control moves every draw a third of the way to one whose first weight is low.
    low = problem.draws[np.argsort(problem.draws[:, 0])[len(problem.draws) // 10]]
    assert imbalance(problem, (2 * problem.draws + low) / 3) > 4


@pytest.mark.parametrize(
    ("kind", "count"),
    [
        ("funnel", 3),
        ("many-modes", 2),
        ("rare-events", 3),
        ("hierarchies", 8),
        ("simplexes", 3),
        ("hidden-peaks", 3),
        ("latent-fields", 3),
    ],
)
def test_the_exact_draws_belong_to_the_density(kind, count):
    for seed in problems.seeds(0, [kind], count):
        assert_exact(problems.generate(seed, 20))


@pytest.mark.parametrize("case", ["numpyro, centred", "stan, logistic"])
def test_the_exact_draws_belong_to_a_bridged_model(case):
    seed = seed_of("bridged", case)
    for module in problems.case_of(seed).library.modules:
        pytest.importorskip(module)
    assert_exact(problems.generate(seed))


@pytest.mark.parametrize("build", [networks.classifier, networks.regression])
def test_a_networks_exact_draws_and_predictive_are_those_of_the_packages_network(build):
    problem = build(np.random.default_rng(1), 7)
    assert_exact(problem)
    exact, shrunk = (ba.Approximation.from_draws(problem.posterior, s * problem.draws[:4096]) for s in (1, 0.5))
    assert problem.true_error(exact, "max-tv") < 0.015 < problem.true_error(shrunk, "max-tv")


def test_a_networks_true_error_varies_as_its_standard_error_says(monkeypatch):
    """The same problem is given other importance samples, which are made small."""
    monkeypatch.setattr(networks, "_ESS", 1)
    monkeypatch.setattr(networks, "_BLOCK", 512)
    rng = np.random.default_rng(0)
    found = []
    for _ in range(24):
        setting = np.random.default_rng(1)
        mixed = SimpleNamespace(**{name: getattr(setting, name) for name in ("integers", "normal", "random")})
        mixed.choice = lambda options, size=None, p=None, setting=setting: (rng if size else setting).choice(
            options, size, p=p
        )
        mixed.standard_normal = rng.standard_normal
        problem = networks.classifier(mixed, 7)
        problem.metric = "mean-tv"
        point = ba.Approximation.from_point(problem.posterior, np.ones(problem.draws.shape[1]))
        found.append((problem.true_error(point), problem.true_error_se(point)))
    errors, ses = np.transpose(found)
    assert np.sqrt(np.mean(ses**2)) == approx(errors.std(ddof=1), rel=0.4)


@pytest.mark.parametrize("shape", [hierarchies.groups, hierarchies.nested, hierarchies.walk])
def test_a_hierarchys_scales_have_the_marginal_that_dense_algebra_gives(shape):
    rng = np.random.default_rng(0)
    tree = shape(rng, 20)
    seen = np.isfinite(tree.errors)
    places = np.arange(len(tree.y))
    ancestors = np.linalg.inv(np.eye(len(places)) - (tree.parents[:, None] == places))[seen]

    def dense(t):
        sds = np.exp(np.append(t, 0))
        cov = ancestors * sds[tree.scales] ** 2 @ ancestors.T + np.diag((sds[tree.noise] * tree.errors[seen]) ** 2)
        prior = stats.halfnorm.logpdf(np.exp(t)) + t if tree.half_normal else stats.norm(0, 2).logpdf(t)
        return prior.sum() + stats.multivariate_normal(cov=cov).logpdf(tree.y[seen])

    T = rng.uniform(-4, 1, (6, tree.count))
    assert np.ptp(tree.log_marginal(T) - [dense(t) for t in T]) < 1e-7


@pytest.mark.parametrize("turned", [False, True])
def test_each_of_many_modes_has_its_share(turned):
    problem = many.modes(np.random.default_rng(0), 60, turned)
    along = problem.quantities["along"]
    line = np.linspace(-40, 40, 4001)
    density = special.softmax(problem.posterior.log_density(np.outer(line, along(np.eye(60)))))
    assert stats.wasserstein_distance(line, along(problem.draws), density) < 0.01
    assert np.ptp(quantiles(line, density, [0.05, 0.95])) > 6


def test_a_rare_event_has_the_probability_that_quadrature_gives():
    for seed in problems.seeds(0, ["rare-events"], 6):
        problem = problems.generate(seed, 1)
        peak = problem.posterior.log_density([0])

        def density(w, problem=problem, peak=peak):
            return np.exp(problem.posterior.log_density([min(w, 50)]) - peak) * (w < 50)

        below, above = (integrate.quad(density, *ends)[0] for ends in [(-np.inf, problem.edge), (problem.edge, 50)])
        assert special.ndtri(below / (below + above)) == approx(special.ndtri(problem.below), abs=0.002)
        half_as_wide = ba.Approximation.from_gaussian(problem.posterior, [0], [[(problem.edge / 3) ** 2]])
        expected = abs(3 - abs(special.ndtri(problem.below))) / np.ptp(special.ndtri(problem.levels))
        assert problem.true_error(half_as_wide) == approx(expected, abs=1e-3)


@pytest.mark.parametrize("kind", ["periodic", "labels", "curved-ridge", "bound", "plateau", "wide-funnel", "simplexes"])
def test_the_exact_integral_belongs_to_the_density(kind):
    """For any density q, the posterior mean of q / exp(log density) is 1 / Z. Here q is narrow, about a draw."""
    for seed in problems.seeds(0, [kind], 6):
        problem = problems.generate(seed, 3)
        if problem.log_z is None:
            continue
        draws, rng = problem.draws, np.random.default_rng(0)
        free = problem.posterior.unconstrained()
        u = problem.posterior.space.transform.unconstrain(draws)
        heights = free.values(u)
        estimates = []
        for centre in u[rng.choice(len(u), 5, p=problem.weights)]:
            near = u[np.argsort(np.square((u - centre) / stats.iqr(u, axis=0)).sum(1))[:1000]]
            q = stats.multivariate_normal(near.mean(0), np.cov(near.T) / 4)
            estimates.append(-special.logsumexp(q.logpdf(u) - heights, b=problem.weights))
        # The neighbours of a draw on a slight peak lie on several, and q then covers valleys that no draw is in.
        found = np.median(estimates)
        assert found == approx(problem.log_z, abs=0.1), seed


@pytest.mark.parametrize("case", ["latent_field", "crossed_effects"])
def test_the_large_problems_draws_belong_to_their_densities(case):
    """Where the density is Gaussian, the marginals are Laplace's."""
    problem = problems.generate(seed_of("many-weights", case))
    d = len(problem.posterior.names)
    information = problem.posterior.gradient(np.zeros(d))
    cov = np.linalg.inv(information - problem.posterior.gradient(np.eye(d)))
    exact, wide = (ba.Approximation.from_gaussian(problem.posterior, cov @ information, s * cov) for s in (1, 4))
    assert problem.true_error(exact, "weights") < 0.002
    assert problem.true_error(wide, "weights") == approx(np.sqrt(2 / np.pi), abs=0.003)
    assert problem.true_error(wide, "intervals") == approx(0.5, abs=0.003)


def assert_has_its_gradient(density, w, scale=1.0):
    step = 1e-4 * scale * np.random.default_rng(0).normal(size=len(w))
    rise = density.log_density(w + step) - density.log_density(w - step)
    assert 2 * step @ density.gradient(w) == approx(rise, rel=1e-3, abs=1e-9)


@pytest.mark.parametrize("kind", ["labels", "bound", "improper", "many-modes", "many-improper", "hierarchies"])
def test_a_given_gradient_is_the_densitys(kind):
    posteriors = [problems.generate(seed, 20).posterior for seed in problems.seeds(0, [kind], 8)]
    with_gradients = [posterior for posterior in posteriors if posterior.has_gradient]
    assert with_gradients
    for posterior in with_gradients:
        assert_has_its_gradient(posterior, posterior.init + 0.01)


@pytest.mark.parametrize("name", [name for name in invariances.FORMS if name != invariances.CONTROL])
def test_every_form_is_the_same_problem(name):
    """With the padding held still, heights and quantities differ by a constant from those of the problem as given."""
    shape = invariances.outliers(np.random.default_rng(0))
    form = invariances.FORMS[name]
    draws = np.random.default_rng(1).normal(size=(5, 1, 2))

    def heights_and_quantities(draw):
        density, quantities, carry = invariances.posed(shape, form, np.random.default_rng(2))
        W = carry(draw)
        return density.log_density(W[0]), quantities["sum"](density.variables(W))[0] - form.origin

    heights, sums = np.transpose([heights_and_quantities(draw) for draw in draws])
    assert np.ptp(heights - shape.target.log_prob(draws[:, 0])) < 1e-6
    assert sums == approx(draws.sum((1, 2)), abs=1e-4)


# The scoring


def test_a_whole_audit_has_every_case_of_every_kind():
    seeds = problems.seeds(910_000)
    assert Counter(map(problems.kind_of, seeds)) == {name: kind.count for name, kind in problems.KINDS.items()}
    assert set(map(problems.case_of, seeds)) == {case for kind in problems.KINDS.values() for case in kind.cases}
    assert min(kind.count for name, kind in problems.KINDS.items() if name != problems.INVARIANCES) >= 25


def test_a_fraction_of_the_audit_has_that_share_of_every_kind():
    counts = Counter(map(problems.kind_of, problems.seeds(0, fraction=0.2)))
    assert (counts["plateau"], counts["improper"], len(counts)) == (12, 5, len(problems.KINDS))


@pytest.mark.parametrize(
    ("row", "missed"),
    [
        ({"verdict": "ok", "true_error": 0.13}, "no false ok"),
        ({"verdict": "ok", "true_error": np.inf, "kind": "many-improper"}, "no false ok"),
        ({"verdict": "off", "true_error": 0.08}, "no false off"),
        ({"verdict": "unsure", "true_error": 0.01}, "under 2% unsure"),
        ({"verdict": "no warning", "method": scores.ALONE, "true_error": 0.2}, "under 1% silently wrong"),
        (
            {"verdict": "no warning", "method": scores.ALONE, "evidence_error": -22, "evidence_se": 0.01},
            "under 1% silently wrong",
        ),
        ({"verdict": "crashed"}, "no crash"),
        ({"verdict": "ok", "true_error": 0.11}, None),
        ({"verdict": "unsure", "true_error": 0.11}, None),
        ({"verdict": "warned", "method": scores.ALONE, "true_error": 9}, None),
    ],
)
def test_each_fault_misses_its_mark(row, missed):
    assert scores.missed_marks(rows_of(row)) == ([missed] if missed else [])


def test_one_overconfident_kind_cannot_hide_among_the_others():
    good = {"verdict": "ok", "reference": "sampling", "true_error": 0.05, "error": 0.04, "error_se": 0.01}
    rows = rows_of(*[good] * 50, good | {"kind": "periodic", "error_se": 0.004})
    assert scores.missed_marks(rows) == ["88% within two errors in periodic"]


def test_a_stopped_audit_resumes(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(run, "audit", partial(run.audit, largest=1, methods=["laplace"]))
    options = ["--first", "0", "--kinds", "regular", "--jobs", "1", "--out", str(tmp_path), "--problems"]
    run.main([*options, "1"])
    first = (tmp_path / "audit.csv").read_text()
    capsys.readouterr()
    run.main([*options, "2", "--resume"])
    printed = capsys.readouterr()
    assert (tmp_path / "audit.csv").read_text().startswith(first) and "seed 0," not in printed.err
    assert "| **all** | 2 |" in printed.out
    assert plt.imread(tmp_path / "audit.png").std() > 0


def test_rows_of_another_audit_are_not_added_to(tmp_path, capsys):
    (tmp_path / "audit.csv").write_text("seed,kind\n0,regular\n")
    with pytest.raises(SystemExit):
        run.main(["--first", "0", "--problems", "1", "--out", str(tmp_path), "--resume"])
    assert "other columns" in capsys.readouterr().err
    assert (tmp_path / "audit.csv").read_text() == "seed,kind\n0,regular\n"


def test_exact_draws_are_not_called_off_by_a_reference_that_lacks_their_modes():
    """Twelve effects each have two modes, which is more combinations than the search can list."""
    rows = run.audit(3043).set_index("method")
    assert rows.case.iloc[0] == "several modes" and rows.true_error["exact draws"] < 0.05 < rows.error["exact draws"]
    assert rows.verdict.to_dict() == {
        "marginal-laplace": "off",
        "corrected-marginal-laplace": "off",
        "exact draws": "unsure",
    }
