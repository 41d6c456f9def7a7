"""The metrics. Those in a file's `METRICS` are known by name to `compare` and the command line."""

from bayesapprox.comparison.metrics.base import Metric
from bayesapprox.core.registry import registered

BY_NAME: dict[str, Metric] = registered(__name__, "METRICS")
