"""A Stan program under the bridges' contract."""

import copy
import zlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from bayesapprox.core import calls
from bayesapprox.core.wording import either, option
from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.libraries.stan.model import Model
from bayesapprox.posteriors.libraries.stan.parameters import Parameters, places
from bayesapprox.posteriors.libraries.stan.source import Source
from bayesapprox.posteriors.program import Derives, FunctionCache, HasPointwise, Tempers, near

_LOG_LIK = "log_lik"


class StanProgram(Parameters, Derives, Tempers, HasPointwise):
    library = "Stan"
    batched = False
    judged_by_default = False  # generated quantities may be random, and as long as the data
    no_evidence = "Stan drops the constants of its densities"
    no_predictive = "a Stan program does not say which of its data are observations"

    def __init__(self, source: Source, power: str | None) -> None:
        self._source = source
        self._cache = FunctionCache()
        self._map_is_bare = source.parameters is not None
        self._beta = 1.0
        self._slow = False
        self.name = source.name
        self.power = power
        self.options = {"power": power}
        self._check_power_given()
        self._places = places(self._at(1.0).model.param_names(include_tp=True, include_gq=True))
        self._lay_out()
        self.has_pointwise = _LOG_LIK in self._places and _LOG_LIK not in self.shapes
        self.dims, self.coords = {}, {}
        for name, at in self._places.items():  # elements count from 1, as in the program
            self.dims[name] = [f"{name}_dim_{axis}" for axis in range(at.ndim)]
            self.coords |= {dim: range(1, size + 1) for dim, size in zip(self.dims[name], at.shape, strict=True)}
        self._check_power_used()
        # A slow model's calls are worth sharing out and keeping. A quick one's would be slowed by the asking.
        self._slow = calls.seconds_a_call(self.values_and_gradients, self._generic[None]) > calls.SLOW_CALL

    def _at(self, beta: float) -> Model:
        return self._cache.get(beta, self._build, self._source.whole, beta)

    @property
    def _map(self) -> Model:
        """To constrain, stanli runs the later blocks too, which takes time and may fail. So they are cut off."""
        return self._cache.get("map", self._build, self._source.parameters, 1.0) if self._map_is_bare else self._at(1.0)

    def _build(self, maker: Any, beta: float) -> Model:
        return Model(self._source.build(maker, {self.power: beta} if self.power else {}))

    def source(self) -> Any:
        return self._source.whole, self._source.modified, self._source.data, self.power, self._beta

    def describe(self) -> list[str]:
        return [f"Likelihood: what the program multiplies by {self.power!r}."] if self.power else []

    def values(self, U: Array) -> Array:
        if self._slow:
            return calls.fill(np.empty((len(U), 1)), self._value, self._to_stan(U), self._beta)[:, 0]
        return self._at(self._beta).value(self._to_stan(U), -np.inf)[:, 0]

    def values_and_gradients(self, U: Array) -> Sequence[Array]:
        if self._slow:
            rows = np.empty((len(U), 1 + U.shape[1]))
            calls.fill(rows, self._value_and_gradient, self._to_stan(U), self._beta)
        else:
            rows = self._at(self._beta).value_and_gradient(self._to_stan(U), -np.inf)
        return rows[:, 0], self._from_stan(rows[:, 1:])

    def _value(self, u: Array, beta: float) -> Array:
        return self._at(beta).value(u[None], -np.inf)

    def _value_and_gradient(self, u: Array, beta: float) -> Array:
        return self._at(beta).value_and_gradient(u[None], -np.inf)

    def complaint(self, u: Array) -> str:
        return self._at(self._beta).complaint(self._to_stan(u)[0])

    def no_tempering(self) -> str | None:
        if self.power is not None:
            return None
        return (
            "Stan does not say which terms are the likelihood, so β cannot multiply it. Declare `real power;` in the "
            "data block, write the likelihood as in `target += power * normal_lpdf(y | mu, sigma);`, and pass "
            f"{option('power', 'power')}. Or temper the whole posterior, with "
            + either('tempering="posterior".', "--tempering posterior.")
        )

    def tempered(self, beta: float) -> Self:
        self._at(beta)  # so that Stan refuses at once a power that is outside its declared bounds
        other = copy.copy(self)
        other._beta = beta
        return other

    def _check_power_given(self) -> None:
        if self.power is None:
            return
        if not isinstance(self.power, str):
            raise ValueError(f"power must be the name of a data variable, got {self.power!r}. The number is beta.")
        if self._source.data.get(self.power, 1) != 1:
            raise ValueError(
                f"{option('power')} names {self.power!r}, which will be set to β, but the data give it a value other "
                "than 1. Leave it out of the data, or name another variable."
            )

    def _check_power_used(self) -> None:
        """The gradient must be linear in the power. The value need not be, since Stan drops constants."""
        if self.power is None:
            return
        for u in near(self._generic):
            whole, half, quarter = (self.tempered(beta).values_and_gradients(u[None])[1] for beta in (1.0, 0.5, 0.25))
            if not np.isfinite([whole, half, quarter]).all():
                continue
            allowed = 1e-6 * np.abs([whole, quarter]).max()
            if np.array_equal(whole, half) or np.abs((whole - half) - 2 * (half - quarter)).max() > allowed:
                raise ValueError(
                    f"{option('power')} names {self.power!r}, but the program does not multiply its log likelihood by "
                    f"a data variable of that name, as in `target += {self.power} * normal_lpdf(y | mu, sigma);`."
                )
            return

    def derived(self, W: Array) -> dict[str, Array]:
        names = [name for name in self._places if name not in self.shapes]
        return self._generated(W, names) if names else {}

    def pointwise(self, W: Array) -> Array:
        return self._generated(W, [_LOG_LIK])[_LOG_LIK].reshape(len(W), -1)

    def _generated(self, W: Array, names: Sequence[str]) -> dict[str, Array]:
        """At power 1. Random quantities are seeded by the weights, so that one set of draws gives one answer."""
        wanted = [self._places[name] for name in names]
        columns = np.concatenate([at.ravel() for at in wanted])
        table = self._at(1.0).generate(self._to_stan(self.unconstrain(W)), columns, zlib.crc32(W.tobytes()))
        parts = np.split(table, np.cumsum([at.size for at in wanted])[:-1], axis=1)
        return {name: part.reshape(len(W), *at.shape) for name, at, part in zip(names, wanted, parts, strict=True)}
