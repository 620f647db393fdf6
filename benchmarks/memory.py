"""What `gpuenv run` adds to the peak memory of a script whose model has 1 GB of weights."""

import contextlib
import re
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from timing import GPUENV, PYTHON

ROWS, COLUMNS = 250_000, 1_000
VARIANTS = {"plain": PYTHON, "control": PYTHON, "watched": [*GPUENV, "run", "--device=cpu"]}
# Only the last row is trained, so the whole table must be read to find the change.
SCRIPTS = {
    "torch, an embedding": f"""
import torch
model = torch.nn.Embedding({ROWS}, {COLUMNS}, sparse=True)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(4):
    optimizer.zero_grad(); model(torch.tensor([{ROWS - 1}])).square().sum().backward()
    optimizer.step()
""",
    "torch, dense layers": """
import torch
model = torch.nn.Sequential(*[torch.nn.Linear(5000, 5000) for _ in range(10)])
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(4):
    optimizer.zero_grad(); model(torch.ones(1, 5000)).square().sum().backward(); optimizer.step()
""",
    "tensorflow, an embedding": f"""
import tensorflow as tf
table = tf.Variable(tf.ones([{ROWS}, {COLUMNS}]))
optimizer = tf.compat.v1.train.GradientDescentOptimizer(0.1)
for _ in range(4):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.gather(table, [{ROWS - 1}]) ** 2)
    optimizer.apply_gradients([(tape.gradient(loss, table), table)])
""",
    "jax, dense layers": """
import functools, jax, optax
weights = [jax.numpy.full((5000, 5000), 2e-4) for _ in range(10)]
def loss(weights):
    return (functools.reduce(jax.numpy.matmul, weights, jax.numpy.ones((1, 5000))) ** 2).mean()
@functools.partial(jax.jit, donate_argnums=0)
def step(weights):
    return optax.apply_updates(weights, [-1e-4 * each for each in jax.grad(loss)(weights)])
for _ in range(4):
    weights = jax.block_until_ready(step(weights))
""",
}


def peak_megabytes(command):
    """The sum of each process's own peak, so the supervisor and the keeper count too."""
    root, peaks = psutil.Popen(command, stderr=subprocess.DEVNULL), {}
    while root.poll() is None:
        with contextlib.suppress(psutil.Error, OSError):
            for process in [root, *root.children(recursive=True)]:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peaks.update((process.pid, int(kb)) for kb in re.findall(r"VmHWM:\s*(\d+)", status))
        time.sleep(0.02)
    if root.returncode:
        raise subprocess.CalledProcessError(root.returncode, command)
    return sum(peaks.values()) * 1024 / 1e6


def main():
    print(f"{'':<28}{'plain':>10}{'control':>20}{'watched':>20}")
    for name, source in SCRIPTS.items():
        with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
            print(source, file=script, flush=True)
            plain, *others = (peak_megabytes([*each, script.name]) for each in VARIANTS.values())
        shown = "".join(f"{peak - plain:+9.0f} MB {peak / plain:5.2f} x" for peak in others)
        print(f"{name:<28}{plain:7.0f} MB{shown}", flush=True)


if __name__ == "__main__":
    main()
