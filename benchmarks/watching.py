"""What `gpuenv run` adds to a step, beside a control, and whether its memory stays flat."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from loops import LOOPS

ROUNDS = 3
WATCHED = ["-m", "pytest_gpuenv", "run", "--device=cpu"]
VARIANTS = {"plain": [], "control": [], "watched": WATCHED}
# A narrow model shows the fixed cost, and a wide one whatever grows with the model.
STEPS_BY_WIDTH = {8: 500, 768: 30}
LONG_RUN = 100_000


def run(launcher, name, width, steps):
    """The seconds of a step, and the bytes in use, in each tenth of the run."""
    loop = [Path(__file__).with_name("loops.py"), name, str(width), str(steps)]
    env = {**os.environ, "BENCHMARK_PID": str(os.getpid()), "CUDA_VISIBLE_DEVICES": "-1"}
    output = subprocess.check_output(
        [sys.executable, *launcher, *loop], env=env, stderr=subprocess.DEVNULL
    )
    return zip(*json.loads(output))


def time_steps(name, width, steps):
    seconds = {variant: [] for variant in VARIANTS}
    for _ in range(ROUNDS):  # in turns, so that a drift of the machine hits all alike
        for variant, launcher in VARIANTS.items():
            seconds[variant] += next(run(launcher, name, width, steps))
    plain, *others = (1000 * statistics.median(times) for times in seconds.values())
    costs = "".join(f"{other - plain:+9.2f} ms {other / plain:5.2f} x" for other in others)
    print(f"{name:<12}{plain:9.2f} ms{costs}", flush=True)


def follow_memory(name):
    _, memory = run(WATCHED, name, min(STEPS_BY_WIDTH), LONG_RUN)
    first, last = memory[0] / 1e6, memory[-1] / 1e6
    print(f"{name:<12}{first:9.1f} MB{last:9.1f} MB {last / first:6.3f} x", flush=True)


def main(names):
    print(f"{'':<12}{'a step':>12}{'control':>20}{'watched':>20}")
    for name in names:
        for width, steps in STEPS_BY_WIDTH.items():
            time_steps(name, width, steps)
    print(f"\nMemory of all processes, watched, after {LONG_RUN // 10} and {LONG_RUN} steps")
    for name in names:
        follow_memory(name)


if __name__ == "__main__":
    main(sys.argv[1:] or LOOPS)
