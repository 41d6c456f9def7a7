"""The saved format: each kind of object under the name that files know it by, with the fields that are kept.

A field is both an attribute and a keyword of the constructor. To add one, list it here and give it a default, which
older files then take. Any other change needs a new `VERSION`, and a step in `migrated`.
"""

import json
import math
from typing import Any

from bayesapprox import models
from bayesapprox.comparison.metrics.base import Measurement
from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.rounds import Cell, Round
from bayesapprox.core.doubts import Doubt
from bayesapprox.fits.approximation import Evidence
from bayesapprox.fits.conjugate import ExactFamily, GaussianGivenNoise, NormalGamma
from bayesapprox.fits.draws import Draws, Independent, Point
from bayesapprox.fits.gaussian import Gaussian
from bayesapprox.fits.linearised import Linearised
from bayesapprox.fits.predictions import Predictions
from bayesapprox.methods.ensemble import Optima
from bayesapprox.models.noise import NoiseEnergy
from bayesapprox.models.noise_marginal import NoiseMarginal
from bayesapprox.models.regularizers import Distributions, Sum
from bayesapprox.numerics.curvature import BlockDiagonal, Dense, Kronecker, LowRank

VERSION = 2

_FIT = "method doubts diagnostics exact sampler verdict note"
#: A fit or a comparison is also given its posterior, which the file holds once.
RECORDS: dict[str, tuple[type, str]] = {
    "point": (Point, f"{_FIT} chains weights"),
    "draws": (Draws, f"{_FIT} chains weights"),
    "independent": (Independent, f"{_FIT} chains family"),
    "optima": (Optima, f"{_FIT} chains weights"),
    "gaussian": (Gaussian, f"{_FIT} centre curvature"),
    "linearised": (Linearised, f"{_FIT} centre curvature"),
    "predictions": (Predictions, f"{_FIT} X outputs probabilities sampled"),
    "normal-gamma": (NormalGamma, f"{_FIT} centre root shape rate"),
    "gaussian-given-noise": (GaussianGivenNoise, f"{_FIT} centre root marginal"),
    "noise-marginal": (
        NoiseMarginal,
        "data_root projected squares prior_precision prior_slope power rate slope spread",
    ),
    "exact-family": (ExactFamily, _FIT),  # worked out again from the data
    "dense": (Dense, "root"),
    "low-rank": (LowRank, "scale basis stretch"),
    "kronecker": (Kronecker, "left right scale"),
    "block-diagonal": (BlockDiagonal, "size places parts"),
    "doubt": (Doubt, "cause message weights_only height"),
    "evidence": (Evidence, "value se note"),
    "comparison": (Comparison, "rounds metric tolerance inputs judged seed level places targets"),
    "round": (
        Round,
        "beta tempering cells reference reference_kind reference_note reference_in_doubt beyond "
        "for_intervals intervals events remarks stopped",
    ),
    "cell": (Cell, "method verdict fit measured log_loss evaluations seconds notes verdicts"),
    "measurement": (Measurement, "error se each floor ceiling by_place"),
}
#: Models and priors are kept as the arguments that made them, under their public names, which never change.
MODELS: dict[str, type] = {name: getattr(models, name) for name in models.__all__}
MODELS |= {"sum": Sum, "distributions": Distributions, "noise-energy": NoiseEnergy}
NAMES = {kind: name for name, kind in MODELS.items()} | {kind: name for name, (kind, _) in RECORDS.items()}


# Version 1 kept a doubt about the reference only in words.
_DOUBTS_OF_VERSION_1 = (
    "has a warning",
    "did not finish",
    "may lack modes",
    "did not mix",
    "cannot be integrated",
    "no mode",
)


def migrated(document: Any, version: int) -> Any:
    """A file's document as the present version would have it."""
    if version == 1:
        table = document["posterior"].get("table")
        document = _from_version_1(document, json.loads(table[0])["target"]["scale"] if table else 1)
        names = document["posterior"].pop("names")
        document["space"] = {"names": names, "centred": [False] * len(names)}
    return document


def _from_version_1(part: Any, scale: float) -> Any:
    """It named private classes, listed a fit's state by position, and knew only dense Gaussians.

    Its densities were those of a table's standardised target, which is the target over `scale`.
    """
    if not isinstance(part, dict):
        return [_from_version_1(item, scale) for item in part] if isinstance(part, list) else part
    match part := {key: _from_version_1(item, scale) for key, item in part.items()}:
        case {"class": "Cell", "with": fields}:
            return {"record": "cell", "with": fields | {"log_loss": fields["log_loss"] + math.log(scale)}}
        case {"class": "Evidence", "with": {"value": float(), "note": note} as fields} if scale != 1:
            said = "This evidence was saved for the standardised target. Fit again to compare it with a new one."
            return {"record": "evidence", "with": fields | {"note": f"{note or ''} {said}".lstrip()}}
        case {"class": "Round", "with": fields}:
            doubted = any(phrase in fields["reference_note"] for phrase in _DOUBTS_OF_VERSION_1)
            return {"record": "round", "with": fields | {"reference_in_doubt": doubted}}
        case {"class": "Evidence" | "Measurement" as name, "with": fields}:
            return {"record": name.lower(), "with": fields}
        case {"class": "Sum" | "Distributions" as name}:
            return part | {"class": name.lower()}
        case {"array": _, "whole": whole}:
            return part | {"type": "int" if whole else "float"}
        case {"comparison": fields}:
            return {"record": "comparison", "with": fields}
        case {"fit": form, "at": at, "state": state, "labels": {"dict": labels}}:
            if form in ("gaussian", "linearised"):
                fields = {"centre": state[0], "curvature": {"record": "dense", "with": {"root": state[1]}}}
            else:
                names = "centre root shape rate" if form == "normal-gamma" else "chains weights"
                fields = dict(zip(names.split(), state, strict=False))
            return {"record": form, "at": at, "with": fields | dict(labels)}
    return part
