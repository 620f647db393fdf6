import pytest

from pytest_gpuenv.frameworks.tensorflow.adapter import TensorFlow
from pytest_gpuenv.frameworks.torch.adapter import Torch


@pytest.fixture
def watching_torch(recorder):
    Torch().attach(recorder)
    return recorder


@pytest.fixture
def watching_tensorflow(recorder):
    TensorFlow().attach(recorder)
    return recorder
