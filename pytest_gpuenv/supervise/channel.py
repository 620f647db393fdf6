"""Messages between a supervisor and its child: one JSON object a line, over a pipe of their own."""

import os
import sys
import threading
from json import dumps, loads  # bound early, because tests mock them
from typing import Any, BinaryIO, Dict, Iterator, NamedTuple, Sequence

Message = Dict[str, Any]


class Launch(NamedTuple):
    """What a keeper starts, and how."""

    command: Sequence[str]
    env: Dict[str, str]  # the variables to add
    talks: bool = False  # through a `Child`
    keeps_terminal: bool = False  # so that it can prompt for a password
    is_trial: bool = False
    scratch: Sequence[str] = ()  # folders that a trial may change


class Release(NamedTuple):
    """A supervisor's last word to its keeper. The defaults hold if the supervisor is killed."""

    lets_go_on: bool = False  # whatever still runs
    undoes_trial: bool = True


class Sender:
    def __init__(self, descriptor: int) -> None:
        self._file = os.fdopen(descriptor, "wb", buffering=0)
        self._lock = threading.RLock()

    def send(self, kind: str, **content: Any) -> None:
        # The first newline ends whatever half of a message a dying writer has left.
        text = dumps({"kind": kind, **content}, default=str, skipkeys=True)
        data = memoryview(f"\n{text}\n".encode())
        with self._lock:
            while data:
                data = data[self._file.write(data) :]

    def close(self) -> None:
        self._file.close()


def messages(file: BinaryIO) -> Iterator[Message]:
    for line in file:
        try:
            yield loads(line.decode())
        except ValueError:
            continue


def token_for(descriptor: int) -> str:
    """How a child that inherits the descriptor finds it again."""
    if sys.platform == "win32":
        import msvcrt

        os.set_inheritable(descriptor, True)
        return str(msvcrt.get_osfhandle(descriptor))
    return str(descriptor)


def descriptor_for(token: str) -> int:
    descriptor = int(token)
    if sys.platform == "win32":
        import msvcrt

        descriptor = msvcrt.open_osfhandle(descriptor, 0)
    os.set_inheritable(descriptor, False)
    return descriptor


def inheriting(*descriptors: int, keeps_terminal: bool) -> Dict[str, Any]:
    """Arguments for Popen: pass these on, and keep the terminal's Ctrl-C from the child."""
    if sys.platform == "win32":
        import subprocess

        return {"close_fds": False, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    if keeps_terminal:
        return {"pass_fds": descriptors, "preexec_fn": os.setpgrp}
    return {"pass_fds": descriptors, "start_new_session": True}
