"""What a comparison is to do, and what it found at one temperature."""

import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesapprox.comparison.metrics.base import Measurement, Metric, Subject
from bayesapprox.core.density import Density
from bayesapprox.core.errors import DivergentIntegral, NotApplicable, reason_for
from bayesapprox.core.wording import either, option
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Point
from bayesapprox.methods.base import Method
from bayesapprox.models.inputs import Rows
from bayesapprox.numerics.arrays import Array, one_of

_SAME_COST = 1.2  # counts of evaluations differ by this much for no reason that matters


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything about a comparison except the temperature."""

    posterior: Any
    methods: dict[str, Method]
    metric: Metric
    tolerance: float
    subject: Subject
    test: tuple[Rows, Array] | None
    reference: Approximation | None
    max_evaluations: int | None
    seed: int
    #: When to stop, as from `time.time`.
    deadline: float = np.inf
    #: Whether the reference's estimates are wanted, so that it is built even if no method gives a fit.
    for_estimates: bool = False
    #: Whether to do without a reference if every method gives a fit that has no warning.
    only_if_warned: bool = False
    #: Whether the user left the choice of methods to us, and so is owed the reference if they fail.
    by_default: bool = False

    def stream(self, density: Density, purpose: str) -> int:
        """A seed of its own for each piece of work, whatever else is in the sweep."""
        key = zlib.crc32(f"{purpose} {density.beta!r} {density.tempering}".encode())
        return int(np.random.SeedSequence([self.seed, key]).generate_state(1)[0])


@dataclass
class Cell:
    """One method at one temperature: a row of the table, and the fit behind it."""

    method: str
    verdict: str = "unsure"
    fit: Approximation | None = None
    measured: Measurement | None = None
    log_loss: float = np.nan
    evaluations: float = 0  # NaN for a fit made elsewhere
    seconds: float = 0.0
    notes: list[str] = field(default_factory=list)
    #: Where weights or quantities are judged, the verdict on each of them alone.
    verdicts: list[str] = field(default_factory=list)

    def refuse(self, error: Exception) -> None:
        self.verdict = "inapplicable" if isinstance(error, NotApplicable | DivergentIntegral) else "failed"
        self.notes.insert(0, reason_for(error))
        self.measured = None
        self.verdicts = []


@dataclass
class Round:
    """The cells of one temperature, and what judged them."""

    beta: float
    tempering: str
    cells: list[Cell]
    reference: Approximation | None = None
    reference_kind: str = "none"
    reference_note: str = ""
    #: For the cheapest method that is ok, its distance by the metrics that did not decide the verdict.
    beyond: dict[str, float] = field(default_factory=dict)

    #: The cheapest ok method whose intervals for the variables are good too, where the predictive was what was judged.
    for_intervals: str | None = None
    reference_in_doubt: bool = False
    #: By method, and for "reference": the low end, median and high end (3, m) of each quantity judged.
    intervals: dict[str, Array] = field(default_factory=dict)
    events: Array | None = None  # (m,): which of those are probabilities
    remarks: list[str] = field(default_factory=list)
    #: What ended it early, if anything did: "max_seconds" or "interrupt".
    stopped: str | None = None

    def stop(self, cause: str) -> "Round":
        """Say of each open row why it is open, and how to go on."""
        self.stopped, limit = cause, option("max_seconds")
        why = "It was interrupted first. Run it again" if cause == "interrupt" else f"{limit} ran out first. Raise it"
        for cell in self.cells:
            if cell.verdict == "unsure":
                cell.notes.insert(0, f"{why}; {either('a checkpoint', 'the --out folder')} keeps each β that finished.")
        return self

    def ranked(self) -> list[Cell]:
        """The ok cells by their evaluations; among those within a fifth of each other, the most accurate first."""
        left = {
            id(c): (np.nan_to_num(c.evaluations, nan=np.inf), c.measured.error, c)
            for c in self.cells
            if c.verdict == "ok" and c.measured
        }
        order = []
        while left:
            least = min(cost for cost, _, _ in left.values())
            order.append(
                min((each for each in left.values() if each[0] <= _SAME_COST * least), key=lambda each: each[1])[2]
            )
            del left[id(order[-1])]
        return order

    @property
    def cheapest(self) -> Cell | None:
        return next(iter(self.ranked()), None)

    @property
    def recommended(self) -> Cell | None:
        """The cheapest ok cell that has good intervals; failing that, any intervals; failing that, a point."""
        return min(
            self.ranked(), key=lambda c: (c.method != self.for_intervals, isinstance(c.fit, Point)), default=None
        )


class Rounds:
    """The rounds of a sweep, and the standard by which they were judged."""

    posterior: Density
    rounds: list[Round]
    measure: Metric
    tolerance: float
    judged: str

    def round(self, beta: float | None = None, tempering: str | None = None) -> Round:
        """The results at one temperature. By default that is the nearest to the posterior's own."""
        conventions = list(dict.fromkeys(done.tempering for done in self.rounds))
        if tempering is None and beta is not None and len(conventions) > 1:
            raise ValueError(f"This sweep has several conventions. Pass tempering= one of: {', '.join(conventions)}.")
        own = self.posterior.tempering if self.posterior.tempering in conventions else conventions[0]
        rounds = [done for done in self.rounds if done.tempering == one_of(tempering or own, conventions, "tempering")]
        nearest = min(
            rounds, key=lambda done: abs(np.log(done.beta / (beta if beta and beta > 0 else self.posterior.beta)))
        )
        if beta is not None and not np.isclose(nearest.beta, beta, rtol=1e-6, atol=0):
            raise ValueError(f"β = {beta:g} was not swept. Choose from: {', '.join(f'{r.beta:g}' for r in rounds)}.")
        return nearest
