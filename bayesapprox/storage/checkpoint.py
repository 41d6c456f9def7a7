"""A folder of finished jobs, from which a run that was stopped resumes."""

import contextlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from bayesapprox.comparison.proof import Proof
from bayesapprox.comparison.rounds import Plan, Round
from bayesapprox.core.records import RecordFile
from bayesapprox.numerics.arrays import Array
from bayesapprox.storage import files, saving
from bayesapprox.storage.description import Reader, Writer
from bayesapprox.storage.fingerprint import fingerprint

_NAME_LENGTH = 32
_PATTERN = f"jobs-{'[0-9a-f]' * _NAME_LENGTH}.*"
#: The points at which a round's density is compared on resuming. A change to 2% of the mass is then seldom missed.
_PROOF_POINTS = 512


class Checkpoint:
    """Its file is named for everything that the jobs share, so other data, code or settings never find it.

    It holds plain data only: numbers, text, arrays and containers of those.
    """

    def __init__(self, folder: files.PathLike, work: Any) -> None:
        self._folder = Path(folder)
        files.check_folder(self._folder, "checkpoint")
        self._work = fingerprint(work)
        self._records = RecordFile(self._path(self._work, ".kept"))

    def _path(self, digest: str, suffix: str) -> Path:
        return self._folder / f"jobs-{digest[:_NAME_LENGTH]}{suffix}"

    def name(self, job: Any) -> bytes:
        """What a job is kept under: a digest of all that sets it apart from the others."""
        return bytes.fromhex(fingerprint([self._work, job]))

    def keep(self, name: bytes, value: Any) -> None:
        writer = Writer()
        document = json.dumps(writer.describe(value))
        self._records.append(name, document.encode() + b"\n" + writer.numbers.astype("<f8").tobytes())

    def find(self, name: bytes) -> Any:
        """None if it is missing or damaged."""
        contents = self._records.get(name)
        if contents is None:
            return None
        document, _, numbers = contents.partition(b"\n")
        return Reader(np.frombuffer(numbers, "<f8")).build(json.loads(document))

    def journal(self, beta: float, tempering: str) -> Path:
        """Where a slow function's values are kept until their round is finished."""
        return self._path(self.name((beta, tempering)).hex(), ".calls")

    def keep_round(self, plan: Plan, done: Round) -> None:
        document, numbers = saving.describe_round(done, plan.posterior)
        proof = Proof.of(plan, done, _PROOF_POINTS)
        self.keep(self.name((done.beta, done.tempering)), [proof, json.dumps(document), numbers])
        self.journal(done.beta, done.tempering).unlink(missing_ok=True)

    def find_round(self, plan: Plan, beta: float, tempering: str) -> Round | None:
        """None also if the density or a quantity no longer gives the values that it gave then."""
        kept: tuple[tuple[Array, ...], str, Array] | None = self.find(self.name((beta, tempering)))
        if kept is None:
            return None
        proof, document, numbers = kept
        if Proof(*proof).holds(plan, beta, tempering):
            with contextlib.suppress(ValueError):
                return saving.from_document(json.loads(document), numbers, live=plan.posterior)
        return None


def discard(folder: Path) -> None:
    """Delete the jobs in a folder, and the folder if that leaves it empty."""
    for path in folder.glob(_PATTERN):
        path.unlink()
    with contextlib.suppress(OSError):
        folder.rmdir()
