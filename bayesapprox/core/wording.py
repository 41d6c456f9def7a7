"""Messages name Python's arguments in Python, and flags on the command line."""

from contextvars import ContextVar

#: Set by the command line, for as long as it runs.
COMMAND_LINE = ContextVar("command_line", default=False)
#: Set while `compare` fits its methods, whose warnings then need not advise a comparison.
COMPARING = ContextVar("comparing", default=False)


def either(python: str, command_line: str) -> str:
    """The words that suit the way in which the package is being used."""
    return command_line if COMMAND_LINE.get() else python


def option(name: str, value: object = None) -> str:
    """Such as `header_row=3` or `--header-row 3`; without a value, `header_row` or `--header-row`."""
    flag = "--" + name.replace("_", "-")
    return either(name, flag) if value is None else either(f"{name}={value!r}", f"{flag} {value}")
