import pytest
import torch
from classifier import build, load, save, train


@pytest.mark.smoke_train(min_steps=3, loss_falls=True)
def test_training(smoke):
    model, metrics = train(epochs=1)
    smoke.metrics(metrics)
    smoke.checkpoint(model, save, load)


@pytest.mark.gpu_placement
def test_forward(gpu_device):
    model = build().to(gpu_device.torch)
    assert model(torch.ones(4, 8, device=gpu_device.torch)).shape == (4, 2)
