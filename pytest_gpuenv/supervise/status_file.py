"""Writes a process's status for its supervisor, and goes on doing so on a full disk."""

import contextlib
from json import dumps  # bound early, like the others, because tests mock them
from os import replace
from typing import Any, Dict

STATUS, SPARE = ".status", ".spare"
ROOM_BYTES = 64 * 1024
_open = open


class StatusFile:
    """Replaced as a whole while the disk has room; after that, rewritten in blocks set aside."""

    def __init__(self, stem: str) -> None:
        self._stem = stem
        self._room = 0
        self._in_spare = False
        self._longest = 0
        with contextlib.suppress(OSError), _open(stem + SPARE, "wb", buffering=0) as file:
            self._room = file.write(b" " * ROOM_BYTES)

    def publish(self, status: Dict[str, Any]) -> None:
        """Raises OSError if there is no way to."""
        if not self._in_spare:
            try:
                return self._replace(status)
            except OSError:
                if not self._room:
                    raise
            replace(self._stem + SPARE, self._stem + STATUS)
            self._in_spare = True  # for good, since a replacement would give its blocks away
        return self._overwrite(status)

    def _replace(self, status: Dict[str, Any]) -> None:
        with _open(self._stem, "wb") as file:
            file.write(dumps(status).encode("ascii"))
        replace(self._stem, self._stem + STATUS)

    def _overwrite(self, status: Dict[str, Any]) -> None:
        text = _fitted(status, self._room)
        self._longest = max(self._longest, len(text))
        with _open(self._stem + STATUS, "r+b") as file:
            file.write(text.ljust(self._longest).encode("ascii"))  # Truncating would free blocks.


def _fitted(status: Dict[str, Any], room: int) -> str:
    """Leaves out threads as needed, from the last, which matters least."""
    threads = list(status["threads"])
    excess = len(dumps(status)) - room
    while threads and excess > 0:
        excess -= len(dumps(threads.pop()))
    return dumps(dict(status, threads=threads))
