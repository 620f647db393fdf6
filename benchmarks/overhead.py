"""What the plugin costs. Each figure is the best of its rounds, since noise only adds time."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 7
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
STOPWATCH = """
import time, pytest
pytest.register_assert_rewrite("pytest_gpuenv")  # as pytest does for an installed plugin
started = time.perf_counter()
import pytest_gpuenv.plugin
print(time.perf_counter() - started)
"""


def run_pytest(folder, *args, bytecode=True):
    """Seconds, and the output."""
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    env["PYTHONDONTWRITEBYTECODE"] = "" if bytecode else "1"
    env["PYTHONPYCACHEPREFIX"] = str(Path(folder, ".cached" if bytecode else ".empty"))
    started = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-m", "pytest", *args], cwd=folder, env=env)
    return time.perf_counter() - started, output


def import_milliseconds(folder, bytecode):
    Path(folder, "stopwatch.py").write_text(STOPWATCH)
    runs = (run_pytest(folder, "-s", "-p", "stopwatch", bytecode=bytecode) for _ in range(ROUNDS))
    return 1000 * min(float(output.split()[0]) for _, output in runs)


def compare(folder, variants):
    seconds = {name: [] for name in variants}
    for _ in range(ROUNDS):  # in turns, so that a drift of the machine hits all alike
        for name, args in variants.items():
            seconds[name].append(run_pytest(folder, *args)[0])
    best = {name: min(times) for name, times in seconds.items()}
    baseline = next(iter(best.values()))
    for name, time_taken in best.items():
        print(f"  {name:<28}{time_taken:6.2f} s {time_taken / baseline:6.2f} x")


def main():
    with tempfile.TemporaryDirectory() as folder:
        test = Path(folder, "test_it.py")
        test.write_text("def test_nothing(): pass")
        cached, uncached = (import_milliseconds(folder, bytecode) for bytecode in (True, False))
        print(
            f"Installed and unused: {cached:.1f} ms of imports, {uncached:.1f} ms with no bytecode"
        )
        compare(folder, {"pytest": [], "pytest again (noise)": [], "with the plugin": PLUGIN})

        test.write_text(TRAINING)
        print("20 small PyTorch training tests:")
        xdist = ["-p", "xdist.plugin", "-n1"]
        variants = {"pytest": [], "pytest again (noise)": [], "xdist -n1": xdist}
        compare(folder, {**variants, "--gpu-smoke": SMOKE})


if __name__ == "__main__":
    main()
