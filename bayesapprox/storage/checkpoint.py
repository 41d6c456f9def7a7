"""A folder of finished temperatures, from which an interrupted sweep resumes."""

import contextlib
import os
from pathlib import Path
from typing import Any

from bayesapprox.comparison.judge import Plan, Round
from bayesapprox.posteriors.posterior import Posterior
from bayesapprox.storage import files, saving
from bayesapprox.storage.fingerprint import fingerprint

_PATTERN = f"round-{'[0-9a-f]' * 32}.nc"


class Checkpoint:
    """A round's file is named for everything that decides it, so other data, code or settings never find it."""

    def __init__(self, folder: files.PathLike, plan: Plan) -> None:
        self.folder, self._posterior = Path(folder), plan.posterior
        nearest = next(place for place in (self.folder, *self.folder.absolute().parents) if os.path.lexists(place))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise ValueError(f"checkpoint must be a folder that can be written to, but {str(nearest)!r} is not.")
        self._key = fingerprint(_contents(plan))

    def _path(self, beta: float, tempering: str) -> Path:
        return self.folder / f"round-{fingerprint([self._key, beta, tempering])[:32]}.nc"

    def keep(self, done: Round) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        files.write(self._path(done.beta, done.tempering), saving.round_to_bytes(done, self._posterior))

    def find(self, beta: float, tempering: str) -> Round | None:
        """None if it is missing or damaged, or if the density no longer gives the values that it gave then."""
        path = self._path(beta, tempering)
        with contextlib.suppress(ValueError, OSError):
            return saving.load_round(path, self._posterior) if path.exists() else None
        return None


def discard(folder: Path) -> None:
    """Delete the rounds in a folder, and the folder if that leaves it empty."""
    for path in folder.glob(_PATTERN):
        path.unlink()
    with contextlib.suppress(OSError):
        folder.rmdir()


def _contents(plan: Plan) -> list[Any]:
    """The plan without its caches and its meter."""
    given, reference, rows = plan.posterior, plan.reference, [plan.subject.rows, plan.test and plan.test[0]]
    if isinstance(given, Posterior):
        posterior = [given.model, given.regularizer, given.X, given.y, given.rows.X, given.names]
    else:
        posterior = [{name: part for name, part in vars(given).items() if name != "space"}]
    return [
        *posterior,
        given.init,
        given.bounds.low,
        given.bounds.high,
        [part and (part.X, part.scale) for part in rows],
        plan.test and plan.test[1],
        reference and (reference.nodes, reference.warnings, reference.posterior.beta, reference.posterior.tempering),
        vars(plan) | {"metric": plan.metric.name} | dict.fromkeys(["posterior", "subject", "test", "reference"]),
    ]
