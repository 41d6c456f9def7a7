"""The command line, one file a command. Each imports what it needs when it runs, so that `--help` is quick."""

from bayesapprox.cli.app import main

__all__ = ["main"]
