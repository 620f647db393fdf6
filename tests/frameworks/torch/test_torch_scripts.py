"""Faults of PyTorch scripts that only show from outside, or as an exception."""

import textwrap

import pytest

HEAD = """
import ctypes, json, time, srsly, torch

class Rows(torch.utils.data.Dataset):
    def __init__(self, read):
        self.read = read
    def __len__(self):
        return 8
    def __getitem__(self, index):
        if index == 5:
            self.read()
        return torch.ones(2)

def train(read=lambda: None, workers=2):
    torch.manual_seed(0)
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.utils.data.DataLoader(Rows(read), num_workers=workers):
        loss = model(batch).pow(2).mean()
        optimizer.zero_grad(); loss.backward(); optimizer.step()
    return loss.detach()
"""
# The script, whose line at fault ends in "# here", the cause, and words of the finding.
FAULTS = {
    "worker that computes for ever": (
        """
        def read():
            while True: torch.ones(9, 9) @ torch.ones(9, 9)  # here
        train(read)
        """,
        ("input-starved", "loader worker"),
    ),
    "worker that raises": ("train(lambda: {}['label'])  # here", ("exception", "KeyError")),
    "worker that crashes": ("train(lambda: ctypes.string_at(0))  # here", ("crashed", "SIGSEGV")),
    "tensor in JSON": (
        "log = {'runs': [{'loss': train()}]}\njson.dumps(log)  # here",
        ("not-serializable", "log['runs'][0]['loss'] is a torch.Tensor, which JSON"),
    ),
    "tensor in msgpack": (
        "log = {'epoch': 1, 'loss': train()}\nsrsly.msgpack_dumps(log)  # here",
        ("not-serializable", "log['loss'] is a torch.Tensor, which msgpack"),
    ),
    "missing device": ("torch.ones(1).cuda()  # here", ("device-unavailable", "hides every GPU")),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults(project, fault):
    body, (cause, words) = FAULTS[fault]
    run = project.script(HEAD + textwrap.dedent(body), "--stall=4")
    assert (run.status, run.causes) == (1, [cause])
    assert run.verdict[1].endswith("# here")
    assert words in run.output
    assert ("Traceback (most recent call last)" in run.output) == (cause != "input-starved")


@pytest.mark.parametrize("workers", [0, 2])
def test_the_wait_for_a_loader_is_measured(project, workers):
    run = project.script(f"{HEAD}train(lambda: time.sleep(1), {workers})")
    assert (run.status, run.report["steps"], run.report["processes"]) == (0, 8, 1)
    assert run.report["timing"]["input_share"] > 0


def test_a_checkpoint_before_the_limit_is_seen(project):
    run = project.script(f"{HEAD}while True: torch.save(train(), 'model.pt')", "--steps=8")
    assert (run.report["steps"], run.report["findings"]) == (8, [])
