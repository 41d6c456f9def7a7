"""One integral for many: energies that are a known shape, shifted and stretched. That is verified on every call."""

from dataclasses import dataclass

import numpy as np

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.partition import peaks
from bayesapprox.numerics.partition.panels import Energies

#: The quantiles of a shape at which it is matched, and then those at which it is verified.
LEVELS = np.array([0.04, 0.21, 0.78, 0.95, 1e-4, 0.008, 0.11, 0.33, 0.44, 0.57, 0.68, 0.87, 0.99, 0.9998])
_FAR = np.array([-1e6, -300, -12, 14, 400, 1e6])  # in scales; these see other tails and distant peaks
_CEILING = 1e30


@dataclass(frozen=True, eq=False)
class Template:
    """The shape ρ(u) = f(centre + scale · u) of one energy f, with log ∫exp(−ρ)du in `log_z`.

    Four values of another energy are read as constant + steepness · ρ + offset · ρ′. Where it is the same shape at the
    right place and scale, they give a steepness of 1 and an offset of 0.
    """

    centre: float
    scale: float
    log_z: float
    probes: Array  # in u
    values: Array  # ρ at the probes
    reading: Array  # (4, 2): from the values at the first four probes to the offset and the steepness
    stretch: Array  # (2,): how those two change with the log of the scale

    @classmethod
    def of(cls, f: Energies, centre: float, quantiles: Array, log_z: float) -> "Template | None":
        """From the one energy in `f`, its quantiles at `LEVELS` and its log integral. None if it cannot serve."""
        scale = np.ptp(quantiles[1:3]) / 2
        probes, only = np.concatenate([(quantiles - centre) / scale, _FAR]), np.zeros(1, int)
        values, above, below = (f(only, centre + scale * (probes + step)[None])[0] for step in (0, 1e-5, -1e-5))
        slopes = (above - below)[:4] / 2e-5
        effects = np.array([np.ones(4), slopes, values[:4] - values[:4].mean()])
        if not np.isfinite([log_z, *effects.flat]).all() or np.linalg.cond(effects) > 1e4:
            return None
        reading = np.linalg.pinv(effects)[:, 1:]
        stretch = slopes * probes[:4] @ reading
        if not stretch[1] > 0.1:
            return None
        return cls(centre, scale, log_z - np.log(scale), probes, np.fmin(values, _CEILING), reading, stretch)

    def match(self, f: Energies, start: Array) -> tuple[Array, Array, Array, Array]:
        """Take each f for this shape: log ∫exp(−f), its centre and scale, and where all the probes agree."""
        rows = np.arange(len(start))
        centre, scale = self._place(f, start.astype(float), np.full(len(start), self.scale))
        excess = np.fmin(f(rows, peaks.around(centre, scale, self.probes)), _CEILING)
        excess -= self.values
        constant = excess[:, :4].mean(1)
        excess -= constant[:, None] * (self.values < _CEILING)
        holds = np.abs(excess, out=excess) @ (1 / (1 + self.values - self.values.min())) < 2e-7
        return self.log_z + np.log(scale) - constant, centre, scale, holds

    def _place(self, f: Energies, centre: Array, scale: Array) -> tuple[Array, Array]:
        """Newton's method. Far from the peak the steepness vanishes, and the probes spread until they straddle it."""
        index, active = np.arange(len(centre)), slice(None)
        for _ in range(30):
            values = f(index[active], peaks.around(centre[active], scale[active], self.probes[:4]))
            offset, steepness = self.reading.T @ values.T
            steepness = np.fmax(steepness, 0.03)
            growth = np.fmin(np.fmax(np.log(steepness) / -self.stretch[1], -1.2), 1.2)
            shift = np.fmin(np.fmax(-offset / steepness - self.stretch[0] * growth, -4), 4)
            centre[active] += scale[active] * shift
            scale[active] *= np.exp(growth)
            moving = np.abs(shift) + np.abs(growth) > 1e-6
            if not moving.any():
                break
            if moving.mean() < 0.3:  # until then, a call on every row is the cheaper one
                active = index[active][moving]  # type: ignore[assignment]
        return centre, scale
