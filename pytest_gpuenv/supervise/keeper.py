"""A small process between the supervisor and its child, which leaves nothing behind.

It adopts every orphan of the child's tree. When the child ends, or the supervisor closes the
lifeline or is killed, it kills them all. It shares no GIL with the child, so no hang can stop it.
"""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

from .channel import Sender, descriptor_for, inheriting, token_for

_PR_SET_CHILD_SUBREAPER = 36
# A process inside a hung driver call cannot be killed; do not wait for it for ever.
_KILL_SECONDS = 10


def main() -> None:
    folder, lifeline_token, events_token, commands_token, launch = sys.argv[1:]
    lifeline, events, commands = map(descriptor_for, (lifeline_token, events_token, commands_token))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    command, added_env, talks = json.loads(launch)
    if talks:
        command += [folder, token_for(events), token_for(commands)]
    pipes = (events, commands) if talks else ()
    child = subprocess.Popen(command, env={**os.environ, **added_env}, **inheriting(*pipes))
    os.close(commands)
    sender = Sender(events)
    signal.signal(signal.SIGTERM, lambda *_: _kill_group(child.pid))
    released = threading.Thread(target=_kill_on_release, args=(lifeline,))
    released.start()
    with contextlib.suppress(BrokenPipeError):
        sender.send("spawned", pid=child.pid)
    status = _wait(child)
    _kill_group(child.pid)
    _kill_descendants()
    _reap()
    with contextlib.suppress(BrokenPipeError):
        sender.send("exited", status=status)
    released.join()  # The supervisor reads the child's files until then.
    shutil.rmtree(folder, ignore_errors=True)


def _kill_on_release(lifeline: int) -> None:
    os.read(lifeline, 1)
    _kill_descendants()


def _wait(child: "subprocess.Popen[bytes]") -> int:
    """Reaps adopted orphans on the way, or they would look alive to whoever polls for them."""
    if sys.platform != "linux":
        return child.wait()
    while True:
        pid, status = os.wait()
        if pid == child.pid:
            child.returncode = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else status >> 8
            return child.returncode


def _reap() -> None:
    """In a container whose first process reaps nothing, the dead would stay listed for ever."""
    with contextlib.suppress(ChildProcessError):
        while sys.platform == "linux" and os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _kill_group(pid: int) -> None:
    """Where orphans cannot be adopted, this still reaches those that stayed in the group."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def _kill_descendants() -> None:
    import psutil

    deadline = time.monotonic() + _KILL_SECONDS
    while time.monotonic() < deadline:
        alive = False
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()
                # A dead main thread shows as a zombie while the other threads are still ending.
                alive |= process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        if not alive:
            return
        time.sleep(0.01)
