"""`gpuenv matrix` as this project's own noxfile starts it: with no project unless one is named."""

import argparse
import sys

from . import command
from .arguments import add_arguments


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="nox -s matrix --",
        description="Build cells, run `pytest --gpu-smoke` in each, and print the table.",
    )
    add_arguments(parser)
    parser.set_defaults(project=False)
    return command.main(parser.parse_intermixed_args(argv))


if __name__ == "__main__":
    sys.exit(main())
