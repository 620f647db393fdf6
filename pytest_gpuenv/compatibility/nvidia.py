"""What NVIDIA's cards, drivers and CUDA toolkits need of each other, from the TOML files here."""

import functools
import re
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence, Tuple

from pytest_gpuenv.core.build import GpuCode
from pytest_gpuenv.core.cards import Cards
from pytest_gpuenv.core.files import parse_toml
from pytest_gpuenv.core.versions import major, minor, numbers, older

#: The parts of a card's name that cards.toml is matched against. They leave out its memory.
WORDS_OF_A_CARD = r"[A-Z]+|[0-9]+(?![0-9]| ?GB\b)"
# The words that never tell one size of a card from another, and those that mean a laptop's.
_IDLE_WORDS = re.compile(
    r"NVIDIA|GEFORCE|TESLA|QUADRO|[GR]TX|GPU|GENERATION|BLACKWELL|WORKSTATION|SERVER|EDITION"
    r"|FOUNDERS|DESKTOP|WITH|DESIGN|PCI ?E|SXM( [2-6]\b)?|HBM( [23]\b)?( E\b)?"
)
_LAPTOP_WORDS = re.compile(r"(LAPTOP|MOBILE|NOTEBOOK|MAXQ)+")


@functools.lru_cache(maxsize=256)
def capability_of(card: str) -> Optional[str]:
    """Return the compute capability of a card, given its name in any usual spelling."""
    words = " ".join(re.findall(WORDS_OF_A_CARD, card.upper()))
    cards = facts("cards", "cards.toml")
    return next((capability for name, capability in cards if re.search(name, words)), None)


def card_examples() -> Dict[str, List[str]]:
    """Return the names of some well-known cards for each capability, oldest capability first."""
    return facts("examples", "cards.toml")


def labels_of(card: str) -> List[int]:
    """Return the sizes in GB that a card is sold in, the most usual first. Empty if unknown."""
    return facts("memory", "cards.toml")["labels"].get(_listed_name(card), [])


def has_usual_size(card: str) -> bool:
    """Say whether a card's name is enough to tell its size."""
    return len(labels_of(card)) == 1 or _listed_name(card) in facts("memory", "cards.toml")["usual"]


def total_memory(card: str, capability: str, label: float) -> int:
    """Return the bytes that CUDA reports for a card of `label` GB. cards.toml states the rule."""
    table, name = facts("memory", "cards.toml"), _listed_name(card)
    reported = table["reported"].get(f"{name} {label:g}GB")
    usable = label * (15 / 16 if name in table["corrected"] else 1)
    derived = usable * 0.995 - (0.15 if older(capability, "7.5") else 0.4)
    return int((reported or derived) * 1024) * 1024**2


def context_size(capability: str, memory: int) -> int:
    """Return the bytes that CUDA's context and libraries take in each process."""
    sizes = facts("memory", "cards.toml")["context"]
    reached = [size for first, size in sizes.items() if not older(capability, first)]
    return min(int(reached[-1]) * 1024**2, max(memory // 36, 200 * 1024**2), memory)


def common_cards() -> List[Cards]:
    """Return one of each of the cards that people most often rent or own, smallest first."""
    found = []
    for model in facts("memory", "cards.toml")["common"]:
        name, label = re.findall(r"^(.*?)(?: ([0-9]+)GB)?$", model)[0]
        capability = capability_of(name) or ""
        memory = total_memory(name, capability, int(label or labels_of(name)[0]))
        first, second = numbers(capability)
        found.append(Cards(1, (first, second), model, memory, context_size(capability, memory)))
    return sorted(found, key=lambda cards: cards.memory - cards.context)


def _listed_name(card: str) -> Optional[str]:
    """Return the name under which cards.toml lists the sizes of exactly this variant of a card."""
    return _listed_names().get(_variant(card))


@functools.lru_cache(maxsize=None)
def _listed_names() -> Dict[Tuple[Optional[str], str], str]:
    return {_variant(name): name for name in facts("memory", "cards.toml")["labels"]}


def _variant(card: str) -> Tuple[Optional[str], str]:
    words = _IDLE_WORDS.sub("", " ".join(re.findall(WORDS_OF_A_CARD, card.upper())))
    return capability_of(card), _LAPTOP_WORDS.sub("LAPTOP", words.replace(" ", ""))


def capabilities() -> List[str]:
    return list(facts("capabilities")["cuda"])


def toolkits() -> List[str]:
    """Return the versions of CUDA whose drivers are known, oldest first."""
    return list(facts("cuda")["own_driver"])


def toolkit_span(capability: Optional[str]) -> Sequence[str]:
    """Return the first CUDA that can target a capability, and the last if support has ended."""
    return facts("capabilities")["cuda"].get(capability, ())


def toolkit_code(cuda: Optional[str], least: str = "") -> GpuCode:
    """Return every capability from `least` on that a version of CUDA can compile for."""
    targets = [
        capability
        for capability, (first, *last) in facts("capabilities")["cuda"].items()
        if not (older(cuda, first) or older("".join(last), cuda) or older(capability, least))
    ]
    return GpuCode(targets)


def library_files(cuda: Optional[str], names: Sequence[str]) -> List[str]:
    """Return the file names of libraries such as "cublas" in a version of CUDA, if it is known."""
    endings = facts("cuda")["libraries"].get(major(cuda))
    return [f"lib{name}.so.{endings[name]}" for name in names] if endings else []


def least_driver(cuda: Optional[str], system: str) -> Optional[str]:
    """Return the oldest driver that runs a version of CUDA."""
    table = facts("cuda")
    drivers = table["floor"].get(major(cuda)) or table["own_driver"].get(minor(cuda))
    return drivers[system == "windows"] if drivers else None


@functools.lru_cache(maxsize=256)
def first_driver(capability: str, system: str) -> Optional[str]:
    """Return the series of drivers that came with the first toolkit for a capability."""
    first_toolkit = next(iter(toolkit_span(capability)), None)
    drivers = facts("cuda")["own_driver"].get(first_toolkit)
    return major(drivers[system == "windows"]) if drivers else None


def last_driver(capability: str) -> Optional[str]:
    """Return the last series of drivers for a capability, or None if support has not ended."""
    lasts = facts("capabilities")["last_driver"]
    return lasts.get(capability) or lasts.get(major(capability))


def first_driver_without(capability: str) -> Optional[str]:
    """Return the series of drivers that dropped a capability, or None if none has."""
    last = last_driver(capability)
    return str(int(last) + 10) if last else None  # Each series runs through ten numbers.


def first_cudnn_without(capability: str) -> Optional[str]:
    """Return the version of cuDNN that dropped a capability, or None if none has."""
    leasts = facts("cudnn")["least_capability"]
    return next((cudnn for cudnn, least in leasts.items() if older(capability, least)), None)


@functools.lru_cache(maxsize=None)
def facts(table: str, file: str = "nvidia.toml") -> Any:
    """Return one top-level table of a data file, such as "cuda" or "capabilities"."""
    return parse_toml(Path(__file__).with_name(file).read_text("utf-8"))[table]
