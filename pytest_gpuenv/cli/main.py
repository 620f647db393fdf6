"""Reads the command line and starts a subcommand."""

import argparse
import importlib
import os
import signal
import sys
from typing import Optional, Sequence

from .. import __version__

# Each is a module here, with `add_arguments` and `main`. Only the one that is named is imported.
_COMMANDS = {
    "run": "run a training script, and say why it is stuck or unsound",
    "doctor": "say why this environment can or cannot use its GPU",
    "explain": "name the causes in a log, and the lines that are harmless",
    "check": "say whether a combination of versions works, and what would",
}
_BROKEN_PIPE = 141


def main(arguments: Optional[Sequence[str]] = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(
        prog="gpuenv",
        description="Will this project train on that GPU, and if not, why?",
        epilog="Exit status: 0 passed, 1 an error was found, 2 bad usage, 3 could not tell.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, job in _COMMANDS.items():
        own = commands.add_parser(
            name, help=job, description=f"{job[0].upper()}{job[1:]}.", allow_abbrev=False
        )
        if name in arguments[:1]:
            command, command_parser = importlib.import_module(f".{name}", __package__), own
            command.add_arguments(own)
    options = parser.parse_args(arguments)
    if not set(arguments[:1]) & set(_COMMANDS):
        parser.error("a command is needed, as in: gpuenv doctor")
    try:
        return command.main(command_parser, options)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
