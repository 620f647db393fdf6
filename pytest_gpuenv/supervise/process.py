"""A supervised child process, as its supervisor holds it."""

import contextlib
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional

from ..stack.probe import module_command
from .channel import Message, Sender, inheriting, messages, token_for
from .status_file import ROOM_BYTES


class Process:
    """Runs a command under a keeper. It is spawned, since CUDA does not survive a fork."""

    def __init__(
        self, command: List[str], env: Callable[[Path], Dict[str, str]], cwd: Path, talks: bool
    ) -> None:
        """`env` gives the variables to add, for a folder. A child that `talks` makes a `Child`."""
        self.folder = Path(tempfile.mkdtemp(prefix="gpuenv-"))
        self.pid: Optional[int] = None
        self._inbox: "queue.Queue[Message]" = queue.Queue()
        self._started = threading.Event()
        lifeline, self._lifeline = os.pipe()
        own_events, events = os.pipe()
        commands, own_commands = os.pipe()
        launch = json.dumps([command, env(self.folder), talks])
        given = lifeline, events, commands
        arguments = [str(self.folder), *map(token_for, given), launch]
        self._keeper = subprocess.Popen(
            module_command("pytest_gpuenv.supervise.keeper", *arguments),
            cwd=str(cwd),
            **inheriting(*given),
        )
        for descriptor in given:
            os.close(descriptor)
        self._sender = Sender(own_commands)
        threading.Thread(target=self._read, args=(own_events,), daemon=True).start()

    def wait_for_start(self) -> int:
        """The child's pid. If the keeper fails, its own, and the next message says "exited"."""
        self._started.wait()
        return self.pid or self._keeper.pid

    def send(self, kind: str, **content: Any) -> None:
        with contextlib.suppress(OSError):  # Its death is reported as a message.
            self._sender.send(kind, **content)

    def receive(self, seconds: float) -> Optional[Message]:
        """The last message is always "exited"."""
        try:
            return self._inbox.get(timeout=seconds)
        except queue.Empty:
            if self._keeper.poll() is None:
                return None
        return {"kind": "exited", "status": None}  # The keeper itself was killed.

    def wait_for_exit(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            message = self.receive(0.1)
            if message and message["kind"] == "exited":
                return

    def has_room(self) -> bool:
        """Whether the processes can still write their status into the folder."""
        try:
            with tempfile.TemporaryFile(dir=str(self.folder)) as file:
                file.write(os.urandom(ROOM_BYTES))
        except OSError:
            return False
        return True

    def close(self) -> None:
        """Kill the whole tree, and remove its files."""
        os.close(self._lifeline)
        if self._keeper.wait() != 0:
            self.signal_group(getattr(signal, "SIGKILL", signal.SIGTERM))
        self._sender.close()
        shutil.rmtree(str(self.folder), ignore_errors=True)

    def signal_group(self, number: int) -> None:
        """As a terminal does for Ctrl-C."""
        if self.pid and sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self.pid, number)

    def _read(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as file:
            for message in messages(file):
                if message["kind"] == "spawned":
                    self.pid = message["pid"]
                    self._started.set()
                else:
                    self._inbox.put(message)
        self._started.set()


def worker_command(module: str) -> List[str]:
    """With this interpreter's own -O, -W and -X, and unbuffered, so that a crash loses nothing."""
    python, *rest = module_command(module)
    return [python, "-u", *subprocess._args_from_interpreter_flags(), *rest]  # type: ignore[attr-defined]
