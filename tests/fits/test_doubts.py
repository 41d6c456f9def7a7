"""A fit's doubts have causes, and its warnings are their sentences."""

import numpy as np

import bayesapprox as ba
from bayesapprox.core.doubts import Cause


def _correlated():
    precision = np.array([[1.0, 0.98], [0.98, 1.0]])
    return ba.LogDensity(lambda w: -w @ precision @ w / 2, [0.1, 0.1], gradient=lambda w: -precision @ w)


def test_causes_survive_a_comparison_and_a_file(tmp_path):
    posterior = _correlated()
    fit = ba.compare(posterior, ["mean-field-vi"], 1).fit("mean-field-vi", 1)
    assert fit.doubts[0].cause is Cause.INACCURATE
    assert fit.doubts[-1].cause is Cause.VERDICT
    assert fit.warnings == [doubt.message for doubt in fit.doubts]

    fit.save(tmp_path / "fit.nc")
    loaded = ba.load(tmp_path / "fit.nc", model=posterior)
    assert all(after.cause is before.cause for after, before in zip(loaded.doubts, fit.doubts, strict=True))
    assert loaded.warnings == fit.warnings


def test_a_users_warning_is_kept_once_and_whole():
    for given in ("It stopped early.", ["It stopped early."] * 2):
        fit = ba.Approximation.from_point(_correlated(), [0, 0], warnings=given)
        assert fit.warnings == ["It stopped early."]
        assert fit.doubts[0].cause is Cause.STATED
