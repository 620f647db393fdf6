"""Checks the values on a command line."""

import contextlib
import importlib.machinery
import importlib.util
import os
from argparse import ArgumentTypeError
from pathlib import Path
from typing import Callable, TypeVar

from ..findings.report import can_be_written
from ..findings.units import parse_size
from ..simulate.cards import parse_cards

_Value = TypeVar("_Value")
_LAUNCHERS = {
    "accelerate": "-m accelerate.commands.accelerate_cli",
    "spacy": "-m spacy",
    "torchrun": "-m torch.distributed.run",
}


def seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise ArgumentTypeError(f"must be a number of seconds above 0, not {text!r}")


def whole_number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        with contextlib.suppress(ValueError):
            if int(text) >= least:
                return int(text)
        raise ArgumentTypeError(f"must be a whole number from {least}, not {text!r}")

    return parse


def size(text: str) -> int:
    count = parse_size(text)
    if not count:
        raise ArgumentTypeError(f"must be a size such as 16GB, not {text!r}")
    return count


def checked(parse: Callable[[str], _Value]) -> Callable[[str], _Value]:
    """Keeps the message of a ValueError, which argparse would replace with its own."""

    def convert(text: str) -> _Value:
        try:
            return parse(text)
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from None

    return convert


cards = checked(parse_cards)


def file_to_write(text: str) -> Path:
    path = Path(os.path.expanduser(text)).absolute()
    if not can_be_written(path):
        raise ArgumentTypeError(f"must name a file that can be written, not {text!r}")
    return path


def module_exists(name: str) -> bool:
    """Looks for its top package only, since finding the rest would import that."""
    top = name.partition(".")[0]
    if not top:
        return False
    here = importlib.machinery.PathFinder.find_spec(top, [os.getcwd()])
    return bool(here or importlib.util.find_spec(top))


def hint_for_launcher(word: str) -> str:
    if word in _LAUNCHERS:
        return f"; for that command, use {_LAUNCHERS[word]}"
    return "; leave out the interpreter" if word in ("python", "python3") else ""
