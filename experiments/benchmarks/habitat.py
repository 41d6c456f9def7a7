"""On the Bradypus sloths, how well and how fast does it rank held-out sites, beside elapid with its defaults?"""

import time
import warnings

import elapid
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

import bayesapprox as ba
from experiments import common

options = common.options(__doc__, "benchmarks")
warnings.filterwarnings("ignore", category=FutureWarning, module="sklearn")  # about arguments that elapid passes
table = ba.datasets.load("bradypus")
folds = np.empty(len(table), int)
for fold, (_, held) in enumerate(StratifiedKFold(5, shuffle=True, random_state=0).split(table, table.presence)):
    folds[held] = fold
folds[table.ecoreg == 7] = -1  # always trained on, since elapid cannot score a category that it has not seen


def ours(training):
    habitat = ba.habitat.Habitat(ba.habitat.read_sites(training, categorical=["ecoreg"]))
    return lambda sites: habitat.predict(sites).frame.raw


def theirs(training):
    def variables(sites):
        return sites.drop(columns="presence").astype({"ecoreg": "category"})

    model = elapid.MaxentModel()
    model.fit(variables(training), training.presence)
    return lambda sites: model.predict(variables(sites))


def timed(fit):
    """Building the features, fitting them, and scoring every site."""
    start = time.perf_counter()
    fit(table)(table)
    return time.perf_counter() - start


rows = []
for name, fit in {"bayesapprox": ours, "elapid": theirs}.items():
    auc = [roc_auc_score(table.presence[folds == k], fit(table[folds != k])(table[folds == k])) for k in range(5)]
    seconds = [timed(fit) for _ in range(1 if options.quick else 7)]
    rows.append((name, np.mean(auc), np.std(auc, ddof=1), *np.quantile(seconds, [0.5, 0, 1])))
columns = ["tool", "auc", "auc_sd", "seconds", "least", "most"]
common.save_table(options, "habitat", pd.DataFrame(rows, columns=columns))
