"""A supervised child process, as its supervisor holds it."""

import contextlib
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
from typing import Any, Dict, List, Optional

from ..stack.probe import module_command
from .channel import Message, Sender, inheriting, messages, token_for


class Process:
    """Runs `module.main()` under a keeper. It is spawned, since CUDA does not survive a fork."""

    def __init__(self, module: str, env: Dict[str, str], cwd: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="gpuenv-"))
        self.pid: Optional[int] = None
        self._inbox: "queue.Queue[Message]" = queue.Queue()
        lifeline, self._lifeline = os.pipe()
        own_events, events = os.pipe()
        commands, own_commands = os.pipe()
        given = lifeline, events, commands
        arguments = [str(self.folder), *map(token_for, given), *_child_command(module)]
        self._keeper = subprocess.Popen(
            module_command("pytest_gpuenv.supervise.keeper", *arguments),
            env=env,
            cwd=str(cwd),
            **inheriting(*given),
        )
        for descriptor in given:
            os.close(descriptor)
        self._sender = Sender(own_commands)
        threading.Thread(target=self._read, args=(own_events,), daemon=True).start()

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

    def interrupt(self) -> None:
        """Do what Ctrl-C in a terminal does."""
        self._signal_group(signal.SIGINT)

    def wait_for_exit(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            message = self.receive(0.1)
            if message and message["kind"] == "exited":
                return

    def close(self) -> None:
        """Kill the whole tree, and remove its files."""
        os.close(self._lifeline)
        if self._keeper.wait() != 0:
            self._signal_group(getattr(signal, "SIGKILL", signal.SIGTERM))
        self._sender.close()
        shutil.rmtree(str(self.folder), ignore_errors=True)

    def _signal_group(self, number: int) -> None:
        if self.pid and sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self.pid, number)

    def _read(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as file:
            for message in messages(file):
                if message["kind"] == "spawned":
                    self.pid = message["pid"]
                self._inbox.put(message)


def _child_command(module: str) -> List[str]:
    """With this interpreter's own -O, -W and -X, and unbuffered, so that a crash loses nothing."""
    python, *rest = module_command(module)
    return [python, "-u", *subprocess._args_from_interpreter_flags(), *rest]  # type: ignore[attr-defined]
