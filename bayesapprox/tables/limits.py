"""How large a table may be. Each limit is checked before the work that it guards."""

from bayesapprox.core.wording import option

FILE_BYTES = 256_000_000
UNPACKED_BYTES = 1_000_000_000
ROWS = 1_000_000
COLUMNS = 2_000
CELLS = 20_000_000
LEVELS = 200
DESIGN_CELLS = 50_000_000


def check_shape(rows: int, columns: int) -> None:
    """Refuse a table with too many rows, columns or cells."""
    for count, limit, unit in ((rows, ROWS, "rows"), (columns, COLUMNS, "columns"), (rows * columns, CELLS, "cells")):
        if count > limit:
            raise ValueError(f"Expected at most {limit:,} {unit}, but the table has more. Save a part of it.")


def check_bytes(size: int, *, unpacked: bool = False) -> None:
    """Refuse a file that is too large, on disk or once unpacked."""
    limit = UNPACKED_BYTES if unpacked else FILE_BYTES
    if size > limit:
        raise ValueError(
            f"Expected a file of at most {limit / 1e6:,.0f} MB{' once unpacked' if unpacked else ''}, "
            f"got {size / 1e6:,.0f} MB. Save a part of the table."
        )


def check_design(rows: int, columns: int) -> None:
    """Refuse a design matrix that is too large to build."""
    if columns > COLUMNS or rows * columns > DESIGN_CELLS:
        raise ValueError(
            f"Expected a design of at most {COLUMNS:,} columns and {DESIGN_CELLS:,} cells, but these inputs give "
            f"{rows:,} rows of {columns:,} columns. Narrow it with {option('features')} or {option('formula')}."
        )
