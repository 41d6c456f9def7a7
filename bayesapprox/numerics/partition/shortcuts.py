"""Quick routes to ∫exp(−f). Each checks itself on every integral, and says on which ones it holds."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.partition import peaks
from bayesapprox.numerics.partition.panels import Energies

# In standard deviations. The far pair sees heavy tails and distant peaks; the rest are spread over the mass.
_PROBES = np.array([0, -1e6, -6, -2.7, -0.9, 1.5, 3.8, 6.6, 1e6])
_SCAN = peaks.both_sides(4.0 ** np.arange(-2, 6))
_WINDOW = 96


@dataclass(frozen=True)
class Quick:
    """log ∫exp(−f) (N,), whether it can be trusted (N,), and the nodes and unnormalised masses (N, q) behind it."""

    log_z: Array
    holds: Array
    x: Array
    mass: Array


def parabola(f: Energies, start: Array, spread: float) -> tuple[Array, Array, Array, Array]:
    """Take each f for a parabola: log ∫exp(−f), the Gaussian's mean and sd, and where nine more probes agree."""
    rows = np.arange(len(start))
    left, middle, right = f(rows, peaks.around(start, spread, np.arange(-1.0, 2))).T
    second = left + right - 2 * middle
    sd = spread / np.sqrt(second)
    centre = start + spread / 2 * (left - right) / second
    holds = np.isfinite(centre + sd)
    if not holds.all():
        centre, sd = np.where(holds, centre, start), np.where(holds, sd, spread)
    values = f(rows, peaks.around(centre, sd, _PROBES))
    least = values[:, 0].copy()
    values -= least[:, None]
    values -= _PROBES**2 / 2
    holds &= np.abs(values, out=values) @ (1 / (1 + _PROBES**2)) < 1e-7
    return np.log(sd * np.sqrt(2 * np.pi)) - least, centre, sd, holds


def single_peak(f: Energies, index: Array, start: Array, spread: float) -> tuple[Array, Array, Array, Array]:
    """The rough place, value and width of each f's minimum, and where a coarse scan saw just that one."""
    x = peaks.around(start, spread, _SCAN)
    values = f(index, x)
    rows, column = np.arange(len(index)), values.argmin(1)
    found = (column > 0) & (column < len(_SCAN) - 1) & (peaks.dips(values).sum(1) <= 1)
    x, values = peaks.descend(f, index, *peaks.bracket(x, values, rows, column.clip(1, len(_SCAN) - 2)), 1.0, steps=30)
    width = peaks.width(f, index, x[:, 1], values[:, 1], (x[:, 2] - x[:, 0]) / 2, steps=6)
    return x[:, 1], values[:, 1], width, found


@cache
def _waves(count: int, frequencies: tuple[float, ...]) -> Array:
    """Columns that sum the nodes, then take Fourier components at these fractions of the Nyquist frequency."""
    phase = np.pi * np.outer(np.arange(count), frequencies)
    return np.column_stack([np.ones(count), np.cos(phase), np.sin(phase)])


def _hides_a_peak(values: Array, mass: Array, total: Array) -> Array:
    """Whether f's rise from node to node changes pace outward where there is no mass: a peak may lie between them."""
    middle, steps = values.shape[1] // 2, np.diff(values)
    right = steps[:, middle + 1 :] < 0.7 * steps[:, middle:-1]
    left = steps[:, :middle] > 0.7 * steps[:, 1 : middle + 1]
    faint = mass[:, 1:-1] < 1e-6 * total[:, None]
    return np.asarray((right & faint[:, middle:]).any(1) | (left & faint[:, :middle]).any(1))


def trapezoid(f: Energies, index: Array, centre: Array, least: Array, width: Array, count: int, within: float) -> Quick:
    """The trapezoid rule after a sinh-like change of variable, which converges exponentially for smooth f.

    Its error is the integrand's Fourier component at twice the Nyquist frequency. Those near the Nyquist frequency
    can be measured, and are larger; a kink or an unresolved peak shows there.
    """
    t, step = np.linspace(-5.2, 5.2, count, retstep=True)
    u = t + t**5 / 64
    x = peaks.around(centre, width, 2 * np.sinh(u))
    values = f(index, x)
    mass = least[:, None] - values
    # exp is slow where it underflows. Even the widest node's share is nothing at this floor.
    np.exp(np.maximum(mass, -600, out=mass), out=mass)
    mass *= 2 * step * np.cosh(u) * (1 + 5 * t**4 / 64)
    sums = mass @ _waves(count, (1.0, 0.93))
    total = sums[:, 0]
    error = np.abs(sums[:, 1:]).max(1) + 100 * (mass[:, 0] + mass[:, -1])
    holds = (error < within * total) & ~_hides_a_peak(values, mass, total)
    return Quick(np.log(total * width) - least, holds, x, mass)


TRAPEZOIDS = (partial(trapezoid, count=73, within=2e-6), partial(trapezoid, count=217, within=2e-8))


def window(f: Energies, index: Array, centre: Array, least: Array, width: Array) -> Quick:
    """A sum over the integers near the peak: every one, or every few where the peak is wide and smooth."""
    stride = 2 * np.floor(width / 7 + 0.1) + 1  # odd, so that a pattern in even and odd counts shows as roughness
    first = np.maximum(np.round(centre) - stride * (_WINDOW * 7 // 16), 0)
    x = peaks.around(first, stride, np.arange(_WINDOW))
    values = f(index, x)
    mass = np.exp(least[:, None] - values)
    sums = mass @ _waves(_WINDOW, (1.0, 0.93))
    total, at_zero = sums[:, 0], np.exp(least - f(index, np.zeros((len(index), 1)))[:, 0])
    error = _WINDOW * (mass[:, -1] + (first > 0) * (mass[:, 0] + at_zero)) + (stride > 1) * np.abs(sums[:, 1:]).max(1)
    holds = (error < 1e-8 * total) & ~(peaks.dips(values) & (mass[:, 1:-1] < 1e-6 * total[:, None])).any(1)
    return Quick(np.log(total * stride) - least, holds, x, mass)
