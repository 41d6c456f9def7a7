"""A posterior that remembers its table."""

from collections.abc import Sequence

from bayesapprox.posteriors.posterior import Posterior
from bayesapprox.tables.design.encoding import Encoding


class TablePosterior(Posterior):
    """With it, reports and saved fits can speak in the table's terms."""

    encoding: Encoding
    assumptions: tuple[str, ...]
    notices: tuple[str, ...]

    def remember(self, encoding: Encoding, assumptions: Sequence[str], notices: Sequence[str]) -> "TablePosterior":
        return self._with(encoding=encoding, assumptions=tuple(assumptions), notices=tuple(notices))

    @property
    def standardised(self) -> bool:
        """Whether the model is a built-in one, on an intercept and scaled features."""
        return any(not feature.parts for feature in self.encoding.design.features)
