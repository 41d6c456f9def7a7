"""The metrics. Those in a file's `METRICS` are known by name to `compare` and the command line.

A metric goes in `comparison/metrics/`. Subclass `Distance` from `base.py`, and give three methods. `profile(fit)` is
an array (features, places) that is linear in the distribution, where a place is an input, a weight or a quantity.
`signs(gap)` gives the coefficients that turn a gap between profiles into a distance at each place. `fault(fit,
place)` ends the sentence "It is worst for …:". The error bar comes with the base class. End with `METRICS =
[Metric(name, description, tolerance, place, TheClass)]`.
"""

from bayesapprox.comparison.metrics.base import Metric
from bayesapprox.core.registry import registered

BY_NAME: dict[str, Metric] = registered(__name__, "METRICS")
