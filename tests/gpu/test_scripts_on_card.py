"""`gpuenv run`, and the exceptions that only a real device raises."""

import re

import pytest

TRAIN = """
import time, torch
model = torch.nn.Linear(4, 1).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(5):
    loss = model(torch.ones(2, 4).cuda()).pow(2).mean()
    optimizer.zero_grad(); loss.backward(); optimizer.step()
"""


@pytest.fixture
def script(card, installed, project):
    def run(module, source, *options):
        installed(module)
        return project.script(source, "--device=real", *options)

    return run


def test_training(script):
    run = script("torch", TRAIN)
    assert (run.status, run.report["steps"], run.report["weights"]) == (0, 5, {"gpu:0": 2})


def test_a_stall_shows_the_cards_figures(script):
    run = script("torch", f"{TRAIN}time.sleep(1000)", "--stall=20")
    assert re.search(r"GPU \d+, .* in use", run.evidence)


@pytest.mark.parametrize(
    ("module", "line", "cause"),
    [
        ("torch", "torch.ones(2).cuda() + torch.ones(2)", "device-mismatch"),
        ("torch", "torch.ones(2).cuda().numpy()", "device-array-on-host"),
        ("torch", "torch.ones(2, device='cuda:99')", "device-unavailable"),
        ("torch", "torch.ones(2**40, device='cuda')", "out-of-memory"),
        ("cupy", "numpy.asarray(cupy.ones(2))", "device-array-on-host"),
        ("cupy", "cupy.ones(2) + numpy.ones(2)", "device-mismatch"),
    ],
)
def test_device_errors(script, module, line, cause):
    assert script(module, f"import numpy, {module}\n{line}").verdict == (cause, line)


def test_a_cupy_loss_in_json(script):
    run = script("cupy", "import cupy, json\nmeta = {'loss': cupy.ones(2).sum()}\njson.dumps(meta)")
    assert run.finding()["message"] == "meta['loss'] is a cupy.ndarray, which JSON cannot hold."
