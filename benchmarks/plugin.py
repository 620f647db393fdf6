"""What the plugin costs: unused, on small training tests, and in its built-in checks."""

import os
import subprocess
import tempfile
from pathlib import Path

from timing import PYTEST, PYTHON, ROUNDS, compare

PLUGIN = [*PYTEST, "-p", "pytest_gpuenv.plugin"]
SMOKE = [*PLUGIN, "--gpu-smoke", "--gpu-device=cpu"]
ALONE = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": ""}
TRAINING = """
import pytest, torch

@pytest.mark.smoke_train
@pytest.mark.parametrize("seed", range(20))
def test_training(seed):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))
    optimizer, inputs = torch.optim.Adam(model.parameters()), torch.randn(128, 64)
    for _ in range(50):
        optimizer.zero_grad()
        model(inputs).pow(2).mean().backward()
        optimizer.step()
"""
STOPWATCH = """
import time, pytest
pytest.register_assert_rewrite("pytest_gpuenv")  # as pytest does for an installed plugin
started = time.perf_counter()
import pytest_gpuenv.plugin
print(time.perf_counter() - started)
"""


def unused(folder):
    (folder / "test_it.py").write_text("def test_nothing(): pass")
    (folder / "stopwatch.py").write_text(STOPWATCH)
    command = [*PYTEST, "-s", "-p", "stopwatch"]
    outputs = (subprocess.check_output(command, cwd=folder, env=ALONE) for _ in range(ROUNDS))
    print(f"Imports, unused: {1000 * min(float(out.split()[0]) for out in outputs):.1f} ms")
    commands = {"pytest": PYTEST, "with the plugin": PLUGIN}
    compare("One empty test", commands, rounds=20, cwd=folder, env=ALONE)


def training_tests(folder):
    (folder / "test_it.py").write_text(TRAINING)
    commands = {
        "pytest": PYTEST,
        "xdist -n1": [*PYTEST, "-p", "xdist.plugin", "-n1"],
        "--gpu-smoke": [*SMOKE, "--gpu-frameworks=none"],
    }
    compare("20 small PyTorch training tests", commands, rounds=15, cwd=folder, env=ALONE)


def built_in_checks(folder):
    for name in "tensorflow", "torch", "jax", "spacy":
        commands = {
            f"import {name}": [*PYTHON, "-c", f"import {name}"],
            "its built-in checks": [*SMOKE, f"--gpu-frameworks={name}"],
        }
        compare(name, commands, cwd=folder, env=ALONE)


if __name__ == "__main__":
    for benchmark in unused, training_tests, built_in_checks:
        with tempfile.TemporaryDirectory() as temporary:
            benchmark(Path(temporary))
