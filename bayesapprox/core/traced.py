"""Knowing when a compiled function may have gone stale."""


class Traced:
    """A function compiled from a trace, which froze every global variable that it reads."""

    _current = object()
    _checked: object = None

    @staticmethod
    def distrust_all() -> None:
        """New work is beginning, and the user may have changed those variables since the last."""
        Traced._current = object()

    def is_due(self) -> bool:
        """Whether to check the trace now. It says so once for each piece of work."""
        due = self._checked is not Traced._current
        self._checked = Traced._current
        return due
