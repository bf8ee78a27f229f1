"""The `selectlik` command."""

from selectlik.cli.commands import main

__all__ = ["main"]
