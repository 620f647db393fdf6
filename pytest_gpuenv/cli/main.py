"""Reads the command line and starts a subcommand."""

import argparse
import signal
from typing import Optional, Sequence

from .. import __version__
from . import run


def main(arguments: Optional[Sequence[str]] = None) -> int:
    parser = argparse.ArgumentParser(
        prog="gpuenv",
        description="Will this project train on that GPU, and if not, why?",
        epilog="Exit status: 0 passed, 1 an error was found, 2 bad usage, 3 could not tell.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    run.add_parser(commands)
    options = parser.parse_args(arguments)
    if "command" not in options:
        parser.error("a command is needed, as in: gpuenv run train.py")
    try:
        return options.command(options)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
