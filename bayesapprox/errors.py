"""The ways in which a computation declines to give a number."""


class NotApplicable(Exception):
    """The method cannot serve this posterior: no closed form, no finite optimum, a flat direction, a kink."""


class NotConverged(RuntimeError):
    """The method applies but did not finish: the optimiser failed, or the evaluations ran out."""


class DivergentIntegral(ValueError):
    """exp(−βE) has no finite integral over y, so there is no posterior at this β."""
