"""Why a machine offers no GPU."""

from typing import List

from ..findings.finding import Finding, counted
from ..stack.machine import Machine

_NVML_LIBRARY_NOT_FOUND = 12
_NVML_DRIVER_NOT_LOADED = 9
_NVML_VERSION_MISMATCH = 18
_OTHER_DEVICE = "--gpu-device=cpu"


def machine_findings(machine: Machine) -> List[Finding]:
    """Every cause; none if a GPU is visible."""
    if machine.visible_gpus:
        return []
    findings = [] if machine.gpus else [_why_none_listed(machine)]
    setting = machine.cuda_visible_devices
    if machine.gpus or (setting is not None and setting.strip() in ("", "-1")):
        evidence = [f"CUDA_VISIBLE_DEVICES={setting!r}"]
        evidence += [f"GPU {index} is {gpu.name}" for index, gpu in enumerate(machine.gpus)]
        findings.append(Finding("gpu-hidden", "CUDA_VISIBLE_DEVICES hides every GPU.", evidence))
    return findings


def with_way_out(causes: List[Finding]) -> List[Finding]:
    """Let the reasons for having no GPU end by naming what works without one."""
    if not causes or any(_OTHER_DEVICE in cause.advice for cause in causes):
        return causes
    pointer = f"{causes[-1].advice} Until then, {_OTHER_DEVICE} checks training alone."
    return [*causes[:-1], causes[-1]._replace(fix=pointer)]


def _why_none_listed(machine: Machine) -> Finding:
    nvml = f"NVML: {machine.nvml_error or f'driver {machine.driver} lists no GPU'}"
    if machine.nvml_code == _NVML_VERSION_MISMATCH:
        message = "The NVIDIA driver's kernel module and libraries are of different versions."
        return Finding("driver-library-mismatch", message, [nvml])
    if machine.pci_cards:
        cards = counted(len(machine.pci_cards), "NVIDIA card")
        evidence = [nvml, f"the PCI bus has {cards}: {', '.join(machine.pci_cards)}"]
        return Finding("no-driver", "An NVIDIA card is there, and no driver serves it.", evidence)
    driver_absent = machine.nvml_code in (_NVML_LIBRARY_NOT_FOUND, _NVML_DRIVER_NOT_LOADED)
    if machine.nvml_error and not driver_absent:
        return Finding("no-driver", "The NVIDIA driver does not answer.", [nvml])
    evidence = [nvml, "no NVIDIA card was found on the PCI bus"]
    return Finding("no-gpu", "This machine has no NVIDIA GPU.", evidence)
