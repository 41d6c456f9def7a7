"""The numbers that rasters hold where they have no data."""

import numpy as np
import pandas as pd

from bayesapprox.tables.names import quote

# Maxent's own mark, its longer forms, and the ends of the integer types that no measurement reaches.
_CERTAIN = [-9999, -99999, -999999, -32768, -32767, -(2**31), 1 - 2**31, 2**31 - 1, 2**32 - 1]
_HUGE = 0.99e20  # the floats' marks: ±3.4e38, ±1.8e308, netCDF's 9.97e36, and climate models' 1e20
# These could be measurements too, and are suspect only where they stand apart.
_POSSIBLE = [-3000, -999, -999.9, -128, -99, -99.9, 127, 255, 999, 999.9, 9999, 32767, 65535, 99999]
# In units of the other values' range: how far away a possible mark, or any other number, stands apart.
_APART, _FAR_APART = 0.5, 10


def blanked(column: pd.Series) -> tuple[pd.Series, set[float]]:
    """The column with a gap for each mark that cannot be a measurement, and the marks that it held."""
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    marked = np.isin(values, _CERTAIN) | (np.isfinite(values) & (np.abs(values) > _HUGE))
    return column.mask(marked), set(values[marked])


def suspects(column: pd.Series) -> list[str]:
    """A notice for each end of a quantity's values that may be such a mark."""
    values = np.unique(column.dropna())
    notices = []
    for end, *others in (values, values[::-1]) if len(values) > 3 else ():
        if abs(end - others[0]) > (_APART if end in _POSSIBLE else _FAR_APART) * np.ptp(others):
            notices.append(
                f"In {quote(column.name)}, {end:.10g} stands far from the other values ({min(others):.6g} to "
                f"{max(others):.6g}), at {(column == end).sum():,} of the sites. It was read as a measurement. If it "
                "marks missing data, empty those cells."
            )
    return notices
