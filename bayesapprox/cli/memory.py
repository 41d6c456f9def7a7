"""Refusing a job that cannot fit in memory before it starts."""

import contextlib
import os
from collections.abc import Collection, Sized
from pathlib import Path

from bayesapprox.core.density import Density
from bayesapprox.inference.groups import has_groups
from bayesapprox.models import LeastSquares
from bayesapprox.posteriors.posterior import Posterior

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_LIBRARIES = 200_000_000  # bytes
_KEPT_DRAWS = 30_000  # by one sampled fit or reference
_WORKING_DRAWS = 400_000  # by the sampler while it runs


def check(posterior: Density, methods: Collection[str], rounds: int, test_rows: Sized | None = None) -> None:
    """Refuse to fit these methods at `rounds` temperatures if the machine is too small to hold the result."""
    if not isinstance(posterior, Posterior) or has_groups(posterior):  # those hold no d × d arrays or ensembles
        return
    need, have = needed(posterior, methods, rounds, 0 if test_rows is None else len(test_rows)), installed()
    if have is not None and need > have:
        raise ValueError(
            f"This needs about {need / 1e9:.1f} GB of memory, and there are {have / 1e9:.1f} GB: {len(posterior.y):,} "
            f"rows, {len(posterior.names):,} weights and {rounds} value{'s' * (rounds > 1)} of β. Use fewer inputs "
            "(--features), fewer --betas or fewer rows."
        )


def needed(posterior: Posterior, methods: Collection[str], rounds: int, test_rows: int = 0) -> int:
    """Roughly the peak, in bytes. It errs low, so that a job that might fit is let through."""
    (n, p), d = posterior.X.shape, len(posterior.names)
    data = 4 * n * p + test_rows * (2 * p + 100)
    # Every fit but a point keeps a d × d matrix or draws, and so does each round's reference.
    spread = sum(method not in ("map", "mle") for method in methods)
    sampled = ("emcee" in methods) + (d > 3 and not isinstance(posterior.model, LeastSquares))
    kept = rounds * d * (spread * min(d, 4096) + sampled * _KEPT_DRAWS)
    return _LIBRARIES + 8 * (data + 6 * d * d + kept + bool(sampled) * _WORKING_DRAWS * d)


def installed() -> int | None:
    """The bytes that this process could have at most, where the system tells."""
    limits = []
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    return min((limit for limit in limits if limit > 0), default=None)
