"""Jobs at a real size: jobs.py NAME [BATCH]. A row of a batch takes 1 MiB at the peak."""

import contextlib
import os
import sys

import torch
from torch import nn

WIDTH = 4096


def network(device="cuda"):
    layers = (nn.Linear(WIDTH, WIDTH, device=device), nn.GELU(), nn.Linear(WIDTH, 1, device=device))
    return nn.Sequential(*layers)


def step(model, optimizer, batch):
    optimizer.zero_grad()
    rows = torch.randn(batch, 16, WIDTH, device=next(model.parameters()).device)
    loss = model(rows).mean()
    loss.backward()
    optimizer.step()
    return loss


def with_workers(batch):
    model = network()
    optimizer = torch.optim.SGD(model.parameters())
    for _ in torch.utils.data.DataLoader(range(9), num_workers=2):
        step(model, optimizer, batch)


def within_a_quarter(batch):
    torch.cuda.set_per_process_memory_fraction(0.25)
    train(batch)


def train(batch, steps=10**6, device="cuda"):
    model = network(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        loss = step(model, optimizer, batch)
        print("stepped with", batch)
    return loss


def one_step(batch):
    train(batch, steps=1)


def on_the_cpu(batch):
    _a_flag = torch.ones(1, device="cuda")
    train(batch, device="cpu")


def ignores_the_batch(_):
    train(64)


@torch.inference_mode()
def inference(batch):
    network()(torch.randn(batch, 16, WIDTH, device="cuda"))


def halves_its_batch(batch):
    while True:
        try:
            train(batch)
        except torch.OutOfMemoryError:
            batch //= 2


def skips_what_is_too_large(batch):
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(4):
        try:
            step(model, optimizer, batch)
        except torch.OutOfMemoryError:
            print("skipping a batch")


def skips_its_longest_batches(batch):
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    for size in [batch] * 2 + [8] * 30:
        with contextlib.suppress(torch.OutOfMemoryError):
            step(model, optimizer, size)


def searches_with_new_loaders(batch):
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    for size in batch, 8:
        with contextlib.suppress(torch.OutOfMemoryError):
            for rows in torch.utils.data.DataLoader([8, 8, size] * 9, batch_size=None):
                step(model, optimizer, rows)


def evaluates_in_a_trainer(batch):
    import transformers

    config = transformers.GPT2Config(n_layer=1)
    rows = [dict.fromkeys(["input_ids", "labels"], torch.arange(64))] * 64
    options = transformers.TrainingArguments("out", eval_strategy="steps", eval_steps=1)
    model = transformers.GPT2LMHeadModel(config)
    transformers.Trainer(model, options, train_dataset=rows, eval_dataset=rows).train()


def in_lightning(batch, searches=False):
    import lightning
    from lightning.pytorch.tuner import Tuner

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers, self.batch_size = network("cpu"), 32

        def training_step(self, rows):
            return self.layers(rows).mean()

        def validation_step(self, rows):
            self.log("loss", self.layers(rows).mean())

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

        def train_dataloader(self):
            return torch.utils.data.DataLoader(torch.zeros(64, WIDTH), self.batch_size)

        val_dataloader = train_dataloader

    model, trainer = Model(), lightning.Trainer(max_epochs=5)
    if searches:
        Tuner(trainer).scale_batch_size(model)
    trainer.fit(model)


def searches_in_lightning(batch):
    in_lightning(batch, searches=True)


def runs_out_beside_its_state(batch):
    """Each of the first attempts has room for one step, and fails in its second."""
    for ballast in 2**40, 2**40, 2**40, 0:
        model = network()
        optimizer = torch.optim.AdamW(model.parameters())
        with contextlib.suppress(torch.OutOfMemoryError):
            while True:
                step(model, optimizer, batch)
                torch.empty(ballast, device="cuda")


def skips_its_inference(batch):
    inference(8)
    with contextlib.suppress(torch.OutOfMemoryError):
        inference(batch)
    torch.ones(1, device="cuda")


def evaluates_less_after_an_error(batch):
    train(8, steps=2)
    try:
        inference(batch)
    except torch.OutOfMemoryError:
        inference(8)


def checks_its_loss(batch):
    loss = train(batch, steps=2).item()
    assert loss < 0.001


def imports_after_its_loss(batch):
    train(batch, steps=2).item()
    import no_such_module  # noqa: F401


def selects_by_value(batch):
    scores = network()(torch.randn(64, 16, WIDTH, device="cuda"))
    scores[scores > 0].sum()
    train(batch)


def compiled(batch):
    model = torch.compile(network())
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        step(model, optimizer, batch)


def in_bfloat16(batch):
    with torch.autocast("cuda", torch.bfloat16):
        train(batch)


def needs_ampere(batch):
    assert torch.cuda.get_device_capability() >= (8, 0), "this job needs Ampere"
    train(batch)


def rare_generator(batch, every=5):
    models = network(), network()
    critic = torch.optim.AdamW(models[0].parameters())
    generator = torch.optim.AdamW(models[1].parameters())
    while True:
        for _ in range(every):
            step(models[0], critic, 1)
        step(models[1], generator, batch)


def rarer_generator(batch):
    rare_generator(batch, every=100)


def optimizer_for_each_weight(batch):
    model = network()
    optimizers = [torch.optim.AdamW([weight]) for weight in model.parameters()]
    while True:
        model(torch.randn(batch, 16, WIDTH, device="cuda")).mean().backward()
        for optimizer in optimizers:
            optimizer.step()
        print("stepped with", batch)


def ranks(batch):
    rank = int(os.environ["LOCAL_RANK"])
    torch.distributed.init_process_group("nccl")
    torch.cuda.set_device(rank)
    model = nn.parallel.DistributedDataParallel(network())
    optimizer = torch.optim.AdamW(model.parameters())
    while True:
        step(model, optimizer, batch if rank else 1)


def saves(batch):
    train(batch, steps=2)
    for name in "earlier.pt", "new.pt":
        torch.save(network().state_dict(), name)


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]) if sys.argv[2:] else 1024)
