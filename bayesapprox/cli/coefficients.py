"""The --coefficients flag: from the names that were typed to the quantities that are judged."""

import difflib
import re

from bayesapprox.core.density import Density
from bayesapprox.tables.names import listing, matches, quote


def chosen_coefficients(typed: list[str], posterior: Density) -> list[str]:
    """Each name is a variable's or an element's; or else a column's, which stands for all the coefficients it is in."""
    variables = list(posterior.variables(posterior.init[None]))
    chosen = []
    for name in typed:
        found = matches(name, dict.fromkeys([*variables, *posterior.names]))
        found = found or [each for each in variables if matches(name, _columns_in(each))]
        if not found:
            close = difflib.get_close_matches(name, variables, n=1)
            hint = f" Did you mean {quote(close[0])}?" if close else ""
            raise ValueError(f"--coefficients names {quote(name)}, but the model has {listing(variables, 30)}.{hint}")
        chosen += found
    return list(dict.fromkeys(chosen))


def those_present(chosen: list[str], posterior: Density) -> list[str]:
    """Of the coefficients that were chosen for a whole table, those of one group, which may lack some levels."""
    known = {*posterior.variables(posterior.init[None]), *posterior.names}
    present = [name for name in chosen if name in known]
    if not present:
        raise ValueError(f"These rows give no coefficient for {listing(chosen)}.")
    return present


def _columns_in(coefficient: str) -> list[str]:
    """Such as island and mass, in island[Dream]:mass."""
    return re.sub(r"\[.*?\]", "", coefficient).split(":")
