"""The value of the `gpu_device` fixture."""

from typing import Any


class GpuDevice:
    """The device of this run, as each framework spells it."""

    def __init__(self, kind: str) -> None:
        #: "real", "simulated" or "cpu"
        self.kind = kind

    def __repr__(self) -> str:
        return f"GpuDevice({self.kind!r})"

    @property
    def torch(self) -> Any:
        """A `torch.device`."""
        import torch

        return torch.device("cpu" if self.kind == "cpu" else "cuda:0")

    @property
    def tensorflow(self) -> str:
        """A name for `tf.device`."""
        return "/device:CPU:0" if self.kind == "cpu" else "/device:GPU:0"

    @property
    def jax(self) -> Any:
        """A `jax.Device`."""
        import jax

        return jax.devices("gpu" if self.kind == "real" else "cpu")[0]
