"""What `gpuenv run` adds to a step, beside a control, and whether its memory stays flat."""

import contextlib
import os
import statistics
import subprocess
import sys
from pathlib import Path

import psutil
from loops import LOOPS

WATCHED = ["-m", "pytest_gpuenv", "run", "--device=cpu"]
VARIANTS = {"plain": [], "control": [], "watched": WATCHED}
# A narrow model shows the fixed cost, and a wide one whatever grows with the model.
NARROW, WIDE = 8, 768
WARM_UP, TURNS, TURN_SECONDS = 20, 30, 0.4
LONG_RUN = 100_000
# Left to itself, glibc settles on a way to free memory that differs from run to run.
STEADY = {"MALLOC_TRIM_THRESHOLD_": str(2**32), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


class Loop:
    """A training loop that is frozen between its turns, along with any supervisor."""

    def __init__(self, launcher, name, width):
        self._root = psutil.Popen(
            [sys.executable, *launcher, Path(__file__).with_name("loops.py"), name, str(width)],
            env={**os.environ, **STEADY, "CUDA_VISIBLE_DEVICES": "-1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self.turn(WARM_UP)

    def turn(self, steps):
        """The seconds of one step."""
        self._each(psutil.Process.resume)
        print(steps, file=self._root.stdin, flush=True)
        seconds = float(self._root.stdout.readline())
        self._each(psutil.Process.suspend)
        return seconds

    def memory(self):
        """Without the pages of files, which the kernel takes back as it likes."""
        return sum(info.rss - info.shared for info in self._each(psutil.Process.memory_info))

    def close(self):
        self._each(psutil.Process.resume)
        self._root.communicate()

    def _each(self, act):
        return [act(process) for process in [self._root, *self._root.children(recursive=True)]]


def time_steps(name, width):
    """In short turns, so that a drift of the machine hits all variants alike."""
    with contextlib.ExitStack() as stack:
        loops = [
            stack.enter_context(contextlib.closing(Loop(launcher, name, width)))
            for launcher in VARIANTS.values()
        ]
        steps = max(round(TURN_SECONDS / loops[0].turn(WARM_UP)), 1)
        rounds = [[1000 * loop.turn(steps) for loop in loops] for _ in range(TURNS)]
    plain = statistics.median(times[0] for times in rounds)
    costs = [statistics.median(times[other] - times[0] for times in rounds) for other in (1, 2)]
    shown = "".join(f"{cost:+9.2f} ms {1 + cost / plain:5.2f} x" for cost in costs)
    print(f"{name:<12}{plain:9.2f} ms{shown}", flush=True)


def follow_memory(name):
    with contextlib.closing(Loop(WATCHED, name, NARROW)) as loop:
        loop.turn(LONG_RUN // 10)
        first = loop.memory() / 1e6
        loop.turn(LONG_RUN - LONG_RUN // 10)
        last = loop.memory() / 1e6
    print(f"{name:<12}{first:9.1f} MB{last:9.1f} MB {last / first:6.3f} x", flush=True)


def main(names):
    print(f"{'':<12}{'a step':>12}{'control':>20}{'watched':>20}")
    for name in names:
        for width in NARROW, WIDE:
            time_steps(name, width)
    print(f"\nMemory of all processes, watched, after {LONG_RUN // 10} and {LONG_RUN} steps")
    for name in names:
        if name != "tf-eager":  # which would take most of an hour
            follow_memory(name)


if __name__ == "__main__":
    main(sys.argv[1:] or LOOPS)
