"""Whether the trained weights change and stay finite, without keeping a copy of them."""

import collections
import weakref
import zlib
from typing import (
    Any,
    Callable,
    Counter,
    Hashable,
    Iterable,
    List,
    MutableMapping,
    NamedTuple,
    Optional,
    Set,
    Tuple,
)


class Fingerprint(NamedTuple):
    checksum: int
    finite: bool

    @classmethod
    def of(cls, data: Any, finite: bool) -> "Fingerprint":
        """`data` is the weight's memory: bytes, or any contiguous buffer."""
        return cls(zlib.crc32(data), finite)


class Weight(NamedTuple):
    name: str
    device: str  # such as "gpu:0" or "cpu:0"
    read: Callable[[], Optional[Fingerprint]]  # None once the weight is gone


class WeightHistory:
    def __init__(self) -> None:
        self.devices: Counter[str] = collections.Counter()
        self.changed = False
        self.not_finite: Optional[str] = None
        self._optimizers: MutableMapping[Any, Set[Hashable]] = weakref.WeakKeyDictionary()
        self._at_start: List[Tuple[Weight, Fingerprint]] = []

    def add(
        self, optimizer: Any, version: Hashable, weights: Callable[[], Iterable[Weight]]
    ) -> None:
        """Note how an optimizer's weights are before their first step."""
        versions = self._optimizers.setdefault(optimizer, set())
        if version in versions:
            return
        versions.add(version)
        if self.changed:  # Let go of earlier models, whose memory the test may need.
            self.check()
            self.release()
        for weight in weights():
            self.devices[weight.device] += 1
            fingerprint = weight.read()
            if fingerprint:
                self._at_start.append((weight, fingerprint))

    def look_for_change(self) -> None:
        self.changed = self.changed or any(
            weight.read() not in (None, start) for weight, start in self._at_start
        )

    def check(self) -> None:
        """Read every weight. One that started out infinite, such as a mask, may stay so."""
        for weight, start in self._at_start:
            now = weight.read() or start
            self.changed = self.changed or now != start
            if start.finite and not now.finite:
                self.not_finite = self.not_finite or weight.name

    def release(self) -> None:
        self._at_start = []
