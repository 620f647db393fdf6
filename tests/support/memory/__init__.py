"""Compares the simulator's count of memory with that of PyTorch's own allocator.

The allocator runs on the null driver or on a real card. `programs` has the training programs,
`worker` runs them, and `python -m support.memory` prints the table of errors.
"""

import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest_gpuenv
from pytest_gpuenv.core import hollow
from pytest_gpuenv.core.cards import Cards
from pytest_gpuenv.core.settings import Device
from pytest_gpuenv.supervise.devices import variables_for

from .programs import PROGRAMS

#: The card of both sides. No program fills it, so neither allocator gives cached blocks back.
ROOMY_MEGABYTES = 80 * 1024
OUT_OF_MEMORY = "out of memory"
_PATH = Path(pytest_gpuenv.__file__).parents[1], Path(__file__).parents[2]
# These are read when CUDA starts, so jobs that differ only in them can share a process.
_READ_LATE = "PYTORCH_CUDA_ALLOC_CONF", "STAND_IN_CAPABILITY", "STAND_IN_CARD_MB"


def on_null_driver(stack, name, megabytes=ROOMY_MEGABYTES):
    return null_card(stack, PROGRAMS[name].capability, megabytes)


def null_card(stack, capability, megabytes=ROOMY_MEGABYTES):
    """Return the variables that put a program on the null driver. `stack` is `build_stack`'s."""
    return {
        **stack,
        "STAND_IN_CAPABILITY": "{}{}".format(*capability),
        "STAND_IN_CARD_MB": str(megabytes),
        "STAND_IN_LARGEST_COPY": str(1 << 20),
        "TORCH_CPP_LOG_LEVEL": "ERROR",  # The allocator warns each time that the card is full.
    }


def on_simulator(name, capability=None):
    return hollow_card(capability or PROGRAMS[name].capability)


def hollow_card(capability):
    cards = Cards(capability=capability, memory=ROOMY_MEGABYTES << 20)
    return {**variables_for(Device.SIMULATED, cards), hollow.VARIABLE: str(hollow.Hollow.UNLIMITED)}


def run_each(names, side, python=sys.executable):
    """Return each program's result. `side` gives the environment variables for a name."""
    return dict(zip(names, run([(name, side(name)) for name in names], python)))


def run(jobs, python=sys.executable):
    """Return the result of each job, which is a program's name and its environment variables."""
    processes, results = {}, {}
    for number, (name, variables) in enumerate(jobs):
        early = {**variables, "PYTORCH_CUDA_ALLOC_CONF": PROGRAMS[name].allocator}
        late = {key: early.pop(key) for key in _READ_LATE if key in early}
        processes.setdefault(frozenset(early.items()), {})[number] = name, late
    for early, shared in processes.items():
        results.update(zip(shared, _run_worker(python, dict(early), list(shared.values()))))
    return [results[number] for number in range(len(jobs))]


def _run_worker(python, variables, jobs):
    # Asked through CUDA, whether there is a card would start CUDA before the forks.
    env = {**os.environ, **variables, "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    env["PYTHONPATH"] = os.pathsep.join([*map(str, _PATH), env.get("PYTHONPATH", "")])
    for name in "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF":
        env.pop(name, None)
    with tempfile.NamedTemporaryFile() as file:
        command = [python, "-m", "support.memory.worker", file.name]
        subprocess.run(command, input=json.dumps(jobs), text=True, env=env, check=True)
        return [pickle.load(file) for _ in jobs]


def errors(reference, predicted, figure):
    """Return the signed relative error of a figure, for each program that ran on both sides."""
    return {
        name: predicted[name][figure] / result[figure] - 1
        for name, result in reference.items()
        if figure in result and figure in predicted[name]
    }


def table(reference, predicted):
    """Return the reference's peaks in MiB, each with the prediction's error."""
    figures = {each: errors(reference, predicted, each) for each in ("allocated", "reserved")}
    lines = [" " * 42 + "".join(f"{each:>10}{'error':>9}" for each in figures)]
    for name, result in reference.items():
        failure = result.get("error") or predicted[name].get("error")
        cells = (f"{result[f] / 2**20:10.1f}{found[name]:+9.2%}" for f, found in figures.items())
        lines.append(f"{name:<42}{failure.splitlines()[-1] if failure else ''.join(cells)}")
    sizes = [[abs(error) for error in found.values()] for found in figures.values() if found]
    for title, summarize in ("median", statistics.median), ("worst", max):
        lines.append(f"{title:<42}" + "".join(f"{summarize(each):19.2%}" for each in sizes))
    return "\n".join(lines)
