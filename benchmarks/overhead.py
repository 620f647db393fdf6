"""What the plugin costs. Each figure is a median, beside its baseline from the same run."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
PLUGIN = ["-p", "pytest_gpuenv.plugin"]
SMOKE = [*PLUGIN, "--gpu-smoke", "--gpu-device=cpu", "--gpu-frameworks=none"]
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


def run(folder, *args):
    """Seconds, and what was written to stderr."""
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *args], cwd=folder, env=env, capture_output=True, check=True
    )
    return time.perf_counter() - started, done.stderr.decode()


def import_milliseconds(folder):
    """The time of our own modules, and of whatever only they import."""
    log = run(folder, "-X", "importtime", "-m", "pytest", "-s", *PLUGIN)[1]
    outermost = re.findall(r"\| +(\d+) \| (pytest_gpuenv\S*)$", log, re.MULTILINE)
    assert outermost, "the plugin was not imported"
    return sum(int(microseconds) for microseconds, _ in outermost) / 1000


def compare(folder, variants):
    seconds = {name: [] for name in variants}
    for _ in range(ROUNDS):  # in turns, so that a drift of the machine hits all alike
        for name, args in variants.items():
            seconds[name].append(run(folder, "-m", "pytest", *args)[0])
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    baseline = next(iter(medians.values()))
    for name, median in medians.items():
        print(f"  {name:<28}{median:6.2f} s {median / baseline:6.2f} x")


def main():
    with tempfile.TemporaryDirectory() as folder:
        test = Path(folder, "test_it.py")
        test.write_text("def test_nothing(): pass")
        imports = statistics.median(import_milliseconds(folder) for _ in range(3 * ROUNDS))
        print(f"Installed and unused: {imports:.1f} ms of imports")
        compare(folder, {"pytest": [], "pytest again (noise)": [], "with the plugin": PLUGIN})

        test.write_text(TRAINING)
        print("20 small PyTorch training tests:")
        xdist = ["-p", "xdist.plugin", "-n1"]
        variants = {"pytest": [], "pytest again (noise)": [], "xdist -n1": xdist}
        compare(folder, {**variants, "--gpu-smoke": SMOKE})


if __name__ == "__main__":
    main()
