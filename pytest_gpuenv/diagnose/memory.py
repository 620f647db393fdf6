"""Findings on the machine's own memory, as opposed to the GPU's."""

from typing import Optional

from ..findings.finding import Finding
from ..findings.units import size

USE_LESS_RAM = (
    "Look for a list or cache that grows without end; "
    "otherwise load less data at once, or use fewer loader workers."
)


def memory_finding(used: int, left: int, limit: Optional[int]) -> Finding:
    """For a run that the supervisor stops."""
    if limit:
        message = f"The run was stopped at {size(used)} of RAM; its limit is {size(limit)}."
    else:
        message = f"The run was stopped at {size(used)} of RAM and growing, with {size(left)} left."
    fix = f"{USE_LESS_RAM} --gpu-max-ram sets the limit."
    return Finding("out-of-memory", message, fix=fix)


def killed_for_memory(name: str) -> Finding:
    message = f"The kernel killed {name} because memory ran out."
    evidence = ["the kernel's count of such kills rose just as it died"]
    return Finding("out-of-memory", message, evidence, fix=USE_LESS_RAM)
