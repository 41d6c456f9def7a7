"""A folder of finished temperatures, from which an interrupted sweep resumes."""

import contextlib
from pathlib import Path

from bayesapprox.comparison.rounds import Plan, Round
from bayesapprox.storage import files, saving
from bayesapprox.storage.fingerprint import fingerprint

_PATTERN = f"round-{'[0-9a-f]' * 32}.*"


class Checkpoint:
    """A round's file is named for everything that decides it, so other data, code or settings never find it."""

    def __init__(self, folder: files.PathLike, plan: Plan) -> None:
        self.folder, self._posterior = Path(folder), plan.posterior
        files.check_folder(self.folder, "checkpoint")
        self._key = fingerprint(plan)

    def _path(self, beta: float, tempering: str) -> Path:
        return self.folder / f"round-{fingerprint([self._key, beta, tempering])[:32]}.nc"

    def journal(self, beta: float, tempering: str) -> Path:
        """Where a slow function's values are kept until their round is finished."""
        return self._path(beta, tempering).with_suffix(".calls")

    def keep(self, done: Round) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        files.write(self._path(done.beta, done.tempering), saving.round_to_bytes(done, self._posterior))
        self.journal(done.beta, done.tempering).unlink(missing_ok=True)

    def find(self, beta: float, tempering: str) -> Round | None:
        """None if it is missing or damaged, or if the density no longer gives the values that it gave then."""
        with contextlib.suppress(ValueError):
            return saving.read(self._path(beta, tempering), live=self._posterior)
        return None


def discard(folder: Path) -> None:
    """Delete the rounds in a folder, and the folder if that leaves it empty."""
    for path in folder.glob(_PATTERN):
        path.unlink()
    with contextlib.suppress(OSError):
        folder.rmdir()
