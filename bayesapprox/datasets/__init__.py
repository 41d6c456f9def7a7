"""Small real tables that ship with the package. README.md in this folder gives their sources and licences."""

from pathlib import Path

import pandas as pd

__all__ = ["NAMES", "load", "path"]

NAMES = ("bradypus", "engel", "orings", "orings-launch", "penguins", "stackloss")


def path(name: str) -> Path:
    """The CSV file of the shipped table `name`, one of `NAMES`."""
    if name not in NAMES:
        raise ValueError(f"Expected the name of a shipped table ({', '.join(NAMES)}), got {name!r}.")
    return Path(__file__).with_name(f"{name}.csv")


def load(name: str) -> pd.DataFrame:
    """The shipped table `name` as published, missing values included."""
    return pd.read_csv(path(name))
