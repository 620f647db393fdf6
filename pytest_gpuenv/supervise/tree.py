"""What a process and its descendants are doing, seen from outside."""

import contextlib
import time
from typing import Dict, List, NamedTuple, Optional

import psutil


class Usage(NamedTuple):
    cpu: float = 0.0  # in cores
    children_cpu: float = 0.0
    read: float = 0.0  # in bytes a second, by the process itself
    children_read: float = 0.0


class _Totals(NamedTuple):
    cpu_seconds: float
    bytes_read: int


class Tree:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._totals: Dict[int, _Totals] = {}
        self._sampled_at: Optional[float] = None

    def children(self) -> List[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self.pid).children(recursive=True)
        return []

    def is_fork(self, child: psutil.Process) -> bool:
        with contextlib.suppress(psutil.Error):
            return child.cmdline() == psutil.Process(self.pid).cmdline()
        return False

    def restart(self) -> None:
        """Let the next sample be a baseline only."""
        self._sampled_at = None

    def sample(self) -> Optional[Usage]:
        """The use since the sample before, if there was one."""
        before, since = self._totals, self._sampled_at
        self._totals, self._sampled_at = self._read(), time.monotonic()
        if since is None or self.pid not in self._totals:
            return None
        seconds = self._sampled_at - since
        cpu, read = {}, {}
        for pid, now in self._totals.items():
            then = before.get(pid, _Totals(0.0, 0))
            cpu[pid] = (now.cpu_seconds - then.cpu_seconds) / seconds
            read[pid] = (now.bytes_read - then.bytes_read) / seconds
        own_cpu, own_read = cpu.pop(self.pid), read.pop(self.pid)
        return Usage(own_cpu + sum(cpu.values()), sum(cpu.values()), own_read, sum(read.values()))

    def _read(self) -> Dict[int, _Totals]:
        totals = {}
        for pid in [self.pid, *(child.pid for child in self.children())]:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                totals[pid] = _Totals(sum(process.cpu_times()[:2]), _bytes_read(process))
        return totals


def _bytes_read(process: psutil.Process) -> int:
    try:
        counters = process.io_counters()
    except (AttributeError, psutil.Error, RuntimeError, ValueError):  # macOS, and some sandboxes
        return 0
    return getattr(counters, "read_chars", 0) + counters.read_bytes
