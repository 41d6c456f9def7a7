"""The commands, and how the program ends: 0 on success, 2 on bad input, 1 on a failure and 130 on Ctrl-C.

Help texts keep to ASCII, because typer writes them in UTF-8 to a console that says it is ASCII.
"""

import functools
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from bayesapprox.cli import terminal
from bayesapprox.cli.choose_beta import choose_beta
from bayesapprox.cli.compare import compare
from bayesapprox.cli.fit import fit
from bayesapprox.cli.habitat import habitat
from bayesapprox.cli.hints import HintingCommand
from bayesapprox.cli.predict import predict
from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.core.wording import COMMAND_LINE

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in fit, compare, choose_beta, predict, habitat:
    app.command(cls=HintingCommand)(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        terminal.say(f"bayesapprox {version('bayesapprox')}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Which shortcut to the Bayesian predictive can you trust, at which temperature, and at what cost?"""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the program on `arguments`, by default those that it was started with, and exit."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    terminal.tolerate_any_encoding()
    warn_once = functools.cache(lambda message: terminal.say(f"Warning: {message}", aside=True))
    before = COMMAND_LINE.set(True)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
            warnings.filterwarnings("ignore", "Glyph .* missing")  # one for each character of a name in a figure
            app(arguments, prog_name="bayesapprox", obj=arguments)
    except (ValueError, NotApplicable) as error:
        _fail(str(error), 2)
    except NotConverged as error:
        _fail(str(error), 1)
    except MemoryError:
        _fail("The memory ran out. Use fewer rows, inputs, methods or values of β.", 1)
    except OSError as error:
        _fail(f"{error.strerror}: {str(error.filename)!r}." if error.filename else f"{error}.", 1)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        COMMAND_LINE.reset(before)


def _fail(message: str, status: int) -> None:
    terminal.say(f"Error: {message}", aside=True)
    sys.exit(status)
