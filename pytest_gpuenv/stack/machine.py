"""The GPUs and the driver, read from NVML and the PCI bus without any framework."""

import contextlib
import os
import re
from pathlib import Path
from typing import List, NamedTuple, Optional, Sequence

from .probe import ProbeError, ask

_NVML_SECONDS = 30
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"


class Gpu(NamedTuple):
    name: str
    uuid: str
    capability: Optional[str]
    memory: Optional[int]
    free_memory: Optional[int]
    utilisation: Optional[int] = None  # in per cent


class Machine(NamedTuple):
    gpus: Sequence[Gpu] = ()
    driver: Optional[str] = None
    nvml_error: Optional[str] = None
    nvml_code: Optional[int] = None
    pci_cards: Sequence[str] = ()
    cuda_visible_devices: Optional[str] = None

    @property
    def visible_gpus(self) -> List[Gpu]:
        return visible(self.gpus, self.cuda_visible_devices)

    def describe(self, device: str) -> str:
        if device == "cpu":
            return "the CPU, not a GPU"
        names = [gpu.name for gpu in self.visible_gpus]
        cards = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names))
        return f"{cards}, driver {self.driver}" if cards else "the driver shows no GPU"


def read_machine() -> Machine:
    try:
        answer = ask("pytest_gpuenv.stack.nvml", [], _NVML_SECONDS)
    except ProbeError as error:
        answer = {"error": f"the process that asked it {error}"}
    return Machine(
        gpus=[Gpu(**gpu) for gpu in answer.get("gpus", [])],
        driver=answer.get("driver"),
        nvml_error=answer.get("error"),
        nvml_code=answer.get("code"),
        pci_cards=nvidia_cards(_PCI_DEVICES),
        cuda_visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
    )


def nvidia_cards(pci_devices: Path) -> List[str]:
    """The addresses of NVIDIA's cards, which the bus lists with or without a driver."""
    cards = []
    for device in sorted(pci_devices.glob("*")):
        with contextlib.suppress(OSError):
            vendor, kind = ((device / name).read_text("ascii") for name in ("vendor", "class"))
            if vendor.strip() == _NVIDIA_VENDOR and kind.startswith(_DISPLAY_CLASS):
                cards.append(device.name)
    return cards


def visible(gpus: Sequence[Gpu], setting: Optional[str]) -> List[Gpu]:
    """Apply CUDA_VISIBLE_DEVICES as CUDA does: the list ends at its first invalid entry."""
    if setting is None:
        return list(gpus)
    shown: List[Gpu] = []
    for entry in setting.split(","):
        named = _named_by(entry.strip(), gpus)
        if len(named) != 1 or named[0] in shown:
            break
        shown += named
    return shown


def _named_by(entry: str, gpus: Sequence[Gpu]) -> Sequence[Gpu]:
    if re.fullmatch("[0-9]{1,9}", entry):
        return gpus[int(entry) : int(entry) + 1]
    if entry.startswith("MIG-"):  # A slice of a card; which card does not matter here.
        return gpus[:1]
    return [gpu for gpu in gpus if entry.startswith("GPU-") and gpu.uuid.startswith(entry)]
