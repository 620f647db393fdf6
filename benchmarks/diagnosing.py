"""What `gpuenv doctor` and `gpuenv explain` cost, as ratios within one run."""

import os
import random
import subprocess
import sys
import tempfile
import time

GPUENV = [sys.executable, "-m", "pytest_gpuenv"]
ROUNDS = 5
LOG_MEGABYTES = (10, 100, 1000)


def measure(command):
    """Seconds, and the peak of memory in megabytes."""
    started = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = os.wait4(child.pid, 0)[2].ru_maxrss / 1000
    return time.perf_counter() - started, peak


def doctor():
    importing = [sys.executable, "-c", "import tensorflow"]
    commands = {"import tensorflow": importing, "again (noise)": importing}
    commands["gpuenv doctor"] = [*GPUENV, "doctor"]
    rounds = [[measure(command)[0] for command in commands.values()] for _ in range(ROUNDS)]
    best = list(map(min, zip(*rounds)))
    for name, seconds in zip(commands, best):
        print(f"{name:<20}{seconds:7.2f} s {seconds / best[0]:6.2f} x")


def explain():
    numbers = random.Random(0)
    line = "2025-01-01T00:00:00Z [rank0]: \x1b[32mstep {} on cuda:0\x1b[0m loss: {:.4f}\n"
    megabyte = "".join(line.format(step, numbers.random()) for step in range(15000))[: 10**6]
    for megabytes in LOG_MEGABYTES:
        with tempfile.NamedTemporaryFile("w") as log:
            log.writelines([megabyte] * megabytes)
            log.flush()
            seconds, peak = measure([*GPUENV, "explain", log.name])
        print(f"explain, {megabytes:>4} MB {megabytes / seconds:7.1f} MB/s {peak:6.0f} MB at most")


if __name__ == "__main__":
    doctor()
    explain()
