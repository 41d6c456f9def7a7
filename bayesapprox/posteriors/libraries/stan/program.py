"""A Stan program under the bridges' contract."""

import contextlib
import copy
import re
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np

from bayesapprox.core import calls
from bayesapprox.core.wording import either, option
from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.libraries.stan.model import CompiledStan
from bayesapprox.posteriors.libraries.stan.parameters import Parameters, places, spellings, with_indices_last
from bayesapprox.posteriors.libraries.stan.source import Source
from bayesapprox.posteriors.libraries.stan.text import GENERATED, PARAMETERS, Text
from bayesapprox.posteriors.program import Derives, FunctionCache, HasPointwise, Replicates, Tempers

_LOG_LIK = "log_lik"
#: The usual names for a replicate of the data `y`. A `y_pred` or a `y_new` is often drawn at other inputs.
_REPLICATE = re.compile(r"(.+?)_?(?:rep|replicated?|ppc|sim)", re.IGNORECASE)
#: A derived variable with more elements than this is often as long as the data, so a summary lists it only on request.
_MOST_SUMMARISED = 20


class StanProgram(Parameters, Derives, Tempers, HasPointwise, Replicates):
    library = "Stan"
    batched = False
    judged_by_default = False  # generated quantities may be random, and as long as the data
    no_evidence = "Stan drops the constants of its densities"
    no_predictive = "a Stan program does not say which of its data are observations"

    def __init__(self, source: Source, power: str | None, init: Mapping[str, Any]) -> None:
        self.name = source.name
        self.power = power
        self.options = {"power": power}
        self._init = copy.deepcopy(dict(init))
        self._load(source)
        self._start_at(init)
        self._check_power_used()

    def with_data(self, named: Mapping[str, Any]) -> Self:
        other = type(self).__new__(type(self))
        vars(other).update(name=self.name, power=self.power, options=self.options, _init=self._init)
        other._load(self._source.with_data(named))
        with contextlib.suppress(ValueError):  # A start that the new data rule out gives way to Stan's own.
            other._start_at(self._init)
        return other

    def _load(self, source: Source) -> None:
        self._source = source
        self._cache = FunctionCache()
        self._beta = 1.0
        self._slow = False
        self._check_power_given()
        labels = self._at(1.0).model.param_names(include_tp=True, include_gq=True)
        source.check_shapes(self._power_at(1.0))
        self._places = places(labels)
        self._lay_out()
        self.has_pointwise = _LOG_LIK in self._places and _LOG_LIK not in self.shapes
        self.dims, self.coords = {}, {}
        for name, at in self._places.items():  # elements count from 1, as in the program
            self.dims[name] = [f"{name}_dim_{axis}" for axis in range(at.ndim)]
            self.coords |= {dim: range(1, size + 1) for dim, size in zip(self.dims[name], at.shape, strict=True)}
        # A slow model's calls are worth sharing out and keeping. A quick one's would be slowed by the asking.
        self._slow = calls.seconds_a_call(self.values_and_gradients, self._generic[None]) > calls.SLOW_CALL

    def _power_at(self, beta: float) -> dict[str, float]:
        return {self.power: beta} if self.power else {}

    def _model(self, key: Any, cut: Callable[[Text], str], beta: float = 1.0) -> CompiledStan:
        """Of the program that is `cut` from the text, built when it is first used."""
        source = self._source
        return self._cache.get(key, lambda: source.build(cut, self._power_at(beta)))

    def _at(self, beta: float) -> CompiledStan:
        return self._model(beta, lambda text: text.whole(self._source.generated), beta)

    @property
    def _map(self) -> CompiledStan:
        """To constrain, stanli runs the later blocks too, which takes time and may fail. So they are cut off."""
        return self._model("transform", Text.transform) if self._source.text else self._at(1.0)

    @property
    def _jacobian_alone(self) -> CompiledStan | None:
        if not self._source.text:
            return None
        return self._model("jacobian", Text.jacobian) if self._source.text.declares_jacobian else self._map

    def _map_up_to(self, name: str) -> CompiledStan | None:
        return self._model(("transform", name), lambda text: text.transform(name)) if self._source.text else None

    def source(self) -> Any:
        source = self._source
        code = source.text.code if source.text else (source.compiled, source.modified)
        return code, source.data, self.power, self._beta, self.start

    def describe(self) -> list[str]:
        found = [f"Likelihood: what the program multiplies by {self.power!r}."] if self.power else []
        declared = self._source.text.declarations(GENERATED) if self._source.text else []
        if lost := [each.name for each in declared if each.name not in self._source.generated]:
            found.append(f"Left out, since stanli has no tuples or complex numbers: {', '.join(lost)}.")
        return found

    def values(self, U: Array) -> Array:
        if self._slow:
            values = calls.fill(np.empty((len(U), 1)), self._value, self._to_stan(U), self._beta)[:, 0]
        else:
            values = self._at(self._beta).value(self._to_stan(U), -np.inf)[:, 0]
        return self._with_radii(U, values, 0.0)[0] if self._unit_vectors else values

    def values_and_gradients(self, U: Array) -> Sequence[Array]:
        if self._slow:
            rows = np.empty((len(U), 1 + U.shape[1]))
            calls.fill(rows, self._value_and_gradient, self._to_stan(U), self._beta)
        else:
            rows = self._at(self._beta).value_and_gradient(self._to_stan(U), -np.inf)
        found = rows[:, 0], self._from_stan(rows[:, 1:])
        return self._with_radii(U, *found) if self._unit_vectors else found

    @np.errstate(all="ignore")
    def _with_radii(self, U: Array, values: Array, gradients: Array | float) -> tuple[Array, Array]:
        terms, slopes = self._radial_terms(U, log_normal=True)
        return np.where(values == -np.inf, values, values + terms), gradients + slopes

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
        if not np.array_equal(self._source.data.get(self.power, 1), 1):
            raise ValueError(
                f"{option('power')} names {self.power!r}, which will be set to β, but the data give it a value other "
                "than 1. Leave it out of the data, or name another variable."
            )

    def _check_power_used(self) -> None:
        """The gradient must be linear in the power. The value need not be, since Stan drops constants."""
        if self.power is None:
            return
        for u in self._trials():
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

    def from_library(self, variables: Mapping[str, Any]) -> Mapping[str, Any]:
        """With the parts of tuples and of complex numbers under our names, such as `z.real.1` for `z[1,real]`."""
        renamed: dict[str, str] = {}
        for label in self._map.model.param_names():
            if ":" in label or label.endswith((".real", ".imag")):
                renamed |= dict.fromkeys(spellings(label), with_indices_last(label))
        return {renamed.get(key, key): values for key, values in variables.items()} if renamed else variables

    @property
    def random(self) -> Collection[str]:  # type: ignore[override]
        """Without the program's text, any generated quantity may be."""
        if self._source.text:
            return self._source.text.random
        return self._places.keys() - self._transformed

    @property
    def summarised(self) -> Sequence[str]:  # type: ignore[override]
        """The small ones that are not random, such as the `b_Intercept` that brms generates."""
        left_out = {*self.shapes, *self.random, _LOG_LIK}
        return [name for name, at in self._places.items() if name not in left_out and at.size <= _MOST_SUMMARISED]

    @property
    def _transformed(self) -> Collection[str]:
        """The parameters and the transformed parameters."""
        return self._cache.get("names", lambda: places(self._at(1.0).model.param_names(include_tp=True)).keys())

    def replicated(self) -> dict[str, tuple[str, Array]]:
        data = {name.lower(): name for name in self._source.data_names} | {name: name for name in self._source.data}
        found = {}
        for name in sorted(self._places.keys() & set(self.random)):
            match = _REPLICATE.fullmatch(name)
            key = match and data.get(match[1], data.get(match[1].lower()))
            if key and key not in found and np.shape(self._source.data.get(key, ())) == self._places[name].shape:
                found[key] = name, self._source.data[key]
        return found

    def derived(self, W: Array, names: Collection[str] | None = None) -> dict[str, Array]:
        """At power 1. Random quantities are seeded by the weights, so that one set of draws gives one answer.

        One quantity that throws loses the whole of Stan's row. Such rows are generated again without it.
        """
        wanted = [name for name in self._places if name not in self.shapes and (names is None or name in names)]
        if not wanted:
            return {}
        U = self._for_generator(W)
        seed = zlib.crc32(W.tobytes())
        found, lost = self._generated(U, wanted, seed)
        if len(wanted) == 1 or not lost.any():
            return found
        lost = np.flatnonzero(lost)
        works = np.empty((len(lost), len(wanted)), bool)
        for j, name in enumerate(wanted):
            alone, fails = self._generated(U[lost], [name], seed + j + 1)
            found[name][lost] = alone[name]
            works[:, j] = ~fails
        # Those that work are generated once more together, since one may be computed from another's random numbers.
        for pattern in np.unique(works[works.sum(1) > 1], axis=0):
            rows = lost[(works == pattern).all(1)]
            together, fails = self._generated(U[rows], list(compress(wanted, pattern)), seed)
            for name, values in together.items():
                found[name][rows[~fails]] = values[~fails]
        return found

    def pointwise(self, W: Array) -> Array:
        return self.derived(W, [_LOG_LIK])[_LOG_LIK].reshape(len(W), -1)

    def _for_generator(self, W: Array) -> Array:
        """The weights (k, d) as `_generated` takes them. Stan lays out an array by rows, and a matrix by columns."""
        if not self._source.text:
            return self._to_stan(self.unconstrain_inside(W))
        U = self._unrounded(W)
        for each in self._source.text.declarations(PARAMETERS):
            if each.is_matrix and each.name in self.shapes:
                span = self._spans[each.name]
                matrices = U[:, span].reshape(-1, *self.shapes[each.name][-2:])
                U[:, span] = matrices.swapaxes(1, 2).reshape(U[:, span].shape)
        return U

    def _generated(self, U: Array, names: Sequence[str], seed: int) -> tuple[dict[str, Array], Array]:
        """These variables, by the least of the program that gives them; and the rows (k,) at which Stan threw."""
        generated = tuple(name for name in names if name not in self._transformed)
        model = self._at(1.0)
        found = self._places
        if self._source.text:
            model = self._model(generated, lambda text: text.generator(generated))
            labels = partial(model.model.param_names, include_tp=True, include_gq=True)
            found = self._cache.get(("places", generated), lambda: places(labels()))
        wanted = [found[name] for name in names]
        # The first column is a parameter, which is NaN only if the row is lost.
        columns = np.concatenate([[0], *(at.ravel() for at in wanted)])
        table = model.generate(U, columns, seed % 2**32, include_gq=bool(generated))
        parts = np.split(table[:, 1:], np.cumsum([at.size for at in wanted])[:-1], axis=1)
        values = {name: part.reshape(len(U), *at.shape) for name, at, part in zip(names, wanted, parts, strict=True)}
        return values, np.isnan(table[:, 0])
