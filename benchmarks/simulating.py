"""A training step on the simulated GPU, against the same step on the plain CPU."""

import os
import statistics
import subprocess
import sys
import time

from pytest_gpuenv.core.cards import Cards
from pytest_gpuenv.core.settings import Device
from pytest_gpuenv.supervise.devices import variables_for

ROUNDS = 45
STEPS = {"tiny MLP": 200, "transformer": 2}


def serve(name, device):
    """Takes a turn of steps for each line that it reads, and prints the time of one."""
    import torch
    from torch import nn

    if name == "tiny MLP":
        model, inputs = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1)), (32, 8)
    else:  # 3.2 million parameters
        layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
        model, inputs = nn.TransformerEncoder(layer, 4), (8, 64, 256)
    model, inputs = model.to(device), torch.randn(inputs, device=device)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in sys.stdin:
        started = time.perf_counter()
        for _ in range(STEPS[name]):
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            optimizer.step()
        print((time.perf_counter() - started) / STEPS[name], flush=True)


def start(name, device):
    env = {**os.environ, **variables_for(device, Cards())}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    place = "cuda" if device is Device.SIMULATED else "cpu"
    return subprocess.Popen([sys.executable, __file__, name, place], env=env, text=True, **pipes)


def turn(process):
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def compare(name):
    processes = [start(name, device) for device in (Device.CPU, Device.CPU, Device.SIMULATED)]
    _, *rounds = [[turn(process) for process in processes] for _ in range(ROUNDS + 1)]
    for process in processes:
        process.communicate()
    plain, control, simulated = map(statistics.median, zip(*rounds))
    print(
        f"{name}: {simulated / plain:.2f} x {plain * 1000:.2f} ms (control {control / plain:.2f})"
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        serve(*sys.argv[1:])
    else:
        for name in STEPS:
            compare(name)
