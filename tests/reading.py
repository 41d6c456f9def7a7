"""Reading a table in one call, as several folders of tests do."""

from bayesapprox.tables.reading.reader import read_sheet


def read_table(source, *, text_columns=(), **reading):
    return read_sheet(source, **reading).table(text_columns)
