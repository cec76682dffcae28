"""The command line of an operator."""

from ctrlpy.cli.operator import main

__all__ = ["main"]
