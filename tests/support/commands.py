"""The subcommands of `gpuenv` that this Python can run."""

import argparse
import importlib
import sys

COMMANDS = ["run", "doctor", "explain", "check", "table", "init"]
if sys.version_info >= (3, 10):
    COMMANDS += ["matrix", "export"]


def parse(arguments):
    """Exits if the subcommand would refuse these arguments."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    importlib.import_module(f"pytest_gpuenv.cli.{arguments[0]}").add_arguments(parser)
    return parser.parse_args(arguments[1:])
