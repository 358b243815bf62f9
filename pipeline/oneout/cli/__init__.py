"""The command line. It parses, calls and prints."""

from oneout.cli.commands import main

__all__ = ["main"]
