"""The ways in which a computation declines to give a number."""


class NotApplicable(Exception):
    """The method cannot serve this posterior: no closed form, no finite optimum, a flat direction, a kink."""


class NotConverged(RuntimeError):
    """The method applies but did not finish: the optimiser failed, or the evaluations ran out."""


class OutOfEvaluations(NotConverged):
    """The next step would pass `max_evaluations`."""


class OutOfTime(BaseException):
    """`max_seconds` have passed. Like Ctrl-C, it is not to be caught by a method as a failure of its own."""


class NoMode(NotApplicable):
    """The density rises for ever, or is level without end. It may still have a finite integral."""


class Improper(NotApplicable):
    """The density has no finite integral."""


class DivergentIntegral(ValueError):
    """exp(−βE) has no finite integral over y, so there is no posterior at this β."""


class UnknownNormaliser(NotApplicable, ValueError):
    """Z_E is known only at β = 1, so the lecture's convention has no posterior at any other β."""

    def __init__(self, message: str = "") -> None:
        super().__init__(
            message
            or 'This model knows its Z_E only at β = 1, and tempering="energy" needs it at every β. Use '
            'tempering="posterior" or "likelihood", which keep G at β = 1.'
        )


def reason_for(error: Exception) -> str:
    """An exception as a note. Its type is named unless the message was written to stand alone."""
    stands_alone = isinstance(error, NotApplicable | ValueError | RuntimeError) and str(error)
    return str(error) if stands_alone else f"{type(error).__name__}: {error}"
