"""What has been learned about one posterior at one β."""

from dataclasses import dataclass


@dataclass
class Findings:
    """Every method and the reference add to it, and the verdict reads it."""

    #: Why no row may be called ok, whatever the reference says.
    doubt: str | None = None
