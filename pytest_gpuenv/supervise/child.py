"""The supervised process's end of the line: its messages, its heartbeat and its last words."""

import contextlib
import faulthandler
import os
import sys
import threading
from os import getpid  # bound early, like `sleep`, because tests mock them
from pathlib import Path
from time import sleep
from typing import Any, Callable, Dict, Iterator, List

from ..findings.frames import Frame, stack_of
from . import stacks
from .channel import Message, Sender, descriptor_for, messages

BEAT_SECONDS = 0.25
_DEEPEST = 200


class Child:
    """Made from the three arguments that the keeper adds to the command."""

    def __init__(self, folder: str, events: str, commands: str) -> None:
        self.folder = Path(folder)
        self._sender = Sender(descriptor_for(events))
        self._commands = os.fdopen(descriptor_for(commands), "rb")
        self._stacks = (self.folder / stacks.FILE_NAME).open("ab", buffering=0)
        self._pid = getpid()

    def send(self, kind: str, **content: Any) -> None:
        if getpid() != self._pid:  # A fork that strayed back into our code must not speak.
            os._exit(0)
        self._sender.send(kind, **content)

    def commands(self) -> Iterator[Message]:
        return messages(self._commands)

    def start(self, progress: Callable[[], int]) -> None:
        self.catch_crashes()
        if stacks.DUMP_SIGNAL:
            # With all threads, a dump can crash a healthy process. Forks inherit the handler.
            faulthandler.register(stacks.DUMP_SIGNAL, self._stacks, all_threads=False)
        self._catch_exits()
        threading.Thread(target=self._beat, args=(progress,), name="gpuenv", daemon=True).start()

    def catch_crashes(self) -> None:
        """Call it again after anything else has enabled faulthandler."""
        faulthandler.enable(self._stacks)

    def _catch_exits(self) -> None:
        exit_now = os._exit

        def _exit(status: int) -> None:
            if getpid() == self._pid:
                faulthandler.dump_traceback(self._stacks, all_threads=False)
            exit_now(status)

        os._exit = _exit  # type: ignore[assignment]

    def _beat(self, progress: Callable[[], int]) -> None:
        before = None
        with contextlib.suppress(OSError):  # The supervisor is gone.
            while True:
                now = progress(), len(sys.modules)
                self.send("beat", threads=_thread_stacks() if now == before else None)
                before = now
                sleep(BEAT_SECONDS)


def _thread_stacks() -> Dict[str, List[Frame]]:
    """The main thread's first."""
    frames = sys._current_frames()
    main, own = threading.main_thread(), threading.current_thread()
    threads = [main, *(thread for thread in threading.enumerate() if thread not in (main, own))]
    return {thread.name: stack_of(frames.get(thread.ident or 0))[-_DEEPEST:] for thread in threads}
