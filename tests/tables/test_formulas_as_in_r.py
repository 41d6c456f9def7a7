"""Against the answers of R 4 and lme4, which r/answers.R stored."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesapprox as ba
from bayesapprox.tables.design.encoding import Encoding

FOLDER = Path(__file__).parent / "r"
TABLE = pd.read_csv(FOLDER / "table.csv")
NEW, FITTED = TABLE[:3], TABLE[3:]
ANSWERS = json.loads((FOLDER / "answers.json").read_text())


def cases(grouped):
    return [pytest.param(each, id=each["formula"]) for each in ANSWERS if ("scales" in each) == grouped]


def least_squares(X):
    weights, _, rank, _ = np.linalg.lstsq(X, FITTED.y, rcond=1e-10)
    return weights, rank


@pytest.mark.parametrize("answer", cases(grouped=False))
def test_a_formula_predicts_new_rows_as_lm_does(answer):
    encoding = Encoding.from_json(Encoding.learn(FITTED, "y", formula=answer["formula"]).to_json())
    weights, rank = least_squares(encoding.design.matrix(FITTED))
    assert rank == answer["rank"]
    assert encoding.design.matrix(NEW) @ weights == pytest.approx(answer["predicted"], rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("answer", cases(grouped=True))
def test_a_group_term_has_the_effects_and_the_scales_of_lmer(answer):
    problem = ba.from_table(FITTED, "y", formula=answer["formula"])
    assert sum(name.startswith(("sd(", "cor(")) for name in problem.posterior.names) == answer["scales"]
    Z = []
    for term in problem.encoding.groups:
        effects = np.c_[np.ones((len(FITTED), int(term.intercept))), term.slopes.matrix(FITTED)]
        members = pd.get_dummies(FITTED.groupby(list(term.by)).ngroup()).to_numpy(float)
        Z += [effects * member[:, None] for member in members.T]
    weights, rank = least_squares(np.hstack(Z))
    assert rank == answer["rank"]
    assert np.hstack(Z)[:3] @ weights == pytest.approx(answer["predicted"], rel=1e-5, abs=1e-6)
