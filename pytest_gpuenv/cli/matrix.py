"""`gpuenv matrix`: on which stacks does this project train?"""

import argparse

from ..matrix import command
from ..matrix.arguments import add_arguments

__all__ = ["add_arguments", "main"]


def main(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    return command.main(options)
