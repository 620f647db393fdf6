"""Keeps the account of each simulated card's memory: what is allocated, by which line, and when."""

import collections
import contextlib
import threading
from typing import Counter, Deque, Dict, Iterable, Iterator, List, Optional, Sequence, Set, Tuple

from pytest_gpuenv.core.finding import Location
from pytest_gpuenv.core.frames import short_path
from pytest_gpuenv.core.hollow import Hollow, hollow_run
from pytest_gpuenv.simulate import runtime
from pytest_gpuenv.watch.memory import MemoryUse, Peak

from .allocator import Allocator, Block, FullError
from .allocator_error import out_of_memory

__tracebackhide__ = True
#: A file of the user's and a line in it.
Line = Tuple[str, int]
NO_LINE = "", 0
WEIGHTS, GRADIENTS, OPTIMIZER = "weights", "gradients", "optimizer"
ACTIVATIONS, WORKSPACES = "activations", "workspaces"
HOLLOW = hollow_run()


class Allocation:
    """One request to a card's allocator. What it was for may become known only later."""

    __slots__ = "block", "card", "counted", "line", "part", "size"
    block: Block  # until it is freed
    counted: int  # the size of that block

    def __init__(self, card: int, size: int, line: Line, part: str) -> None:
        self.card, self.size, self.line, self.part = card, size, line, part


#: An allocation appears once when it is made, and again when it is freed. None empties the cache.
History = List[Optional[Allocation]]


class Account:
    """One card's allocator, and the peaks that the user's code cannot reset."""

    def __init__(self) -> None:
        usable = runtime.cards.memory - runtime.cards.context
        limit = None if HOLLOW is Hollow.UNLIMITED else usable
        self.allocator = Allocator(limit, total=runtime.cards.memory)
        self.live: Set[Allocation] = set()
        self.peak_allocated = self.peak_reserved = 0
        #: Only a hollow run keeps this, since it is sure to be short.
        self.history: History = []
        self.events_before_peak = 0
        self.ran_out_at: List[Line] = []
        self._has_just_run_out = False
        #: Requests may wait while they are sure to succeed: up to this, with `slack` for each.
        self.sure_room = self.slack = 0

    def allocate(self, allocation: Allocation) -> None:
        allocator = self.allocator
        try:
            block = allocation.block = allocator.allocate(allocation.size)
        except FullError as full:
            if HOLLOW:
                self.ran_out_at.append(allocation.line)
                self._has_just_run_out = True
            raise out_of_memory(allocation.card, allocator, full) from None
        if self._has_just_run_out:
            self._forget_the_failed_attempt()
        allocation.counted = block.size
        self.live.add(allocation)
        if HOLLOW:
            self.history.append(allocation)
        if allocator.allocated > self.peak_allocated:
            self.peak_allocated, self.events_before_peak = allocator.allocated, len(self.history)
        if allocator.reserved > self.peak_reserved:
            self.peak_reserved = allocator.reserved

    def measure_room(self) -> None:
        """Work out how much may wait. A request reserves at most twice its size and a segment."""
        allocator = self.allocator
        if allocator.limit is not None and not HOLLOW:  # A hollow run's history must be up to date.
            allowed = allocator.limit if allocator.allowed is None else allocator.allowed
            self.sure_room = (min(allocator.limit, allowed) - allocator.reserved) // 2
            self.slack = allocator.settings.large_segment_size // 2

    def _forget_the_failed_attempt(self) -> None:
        """Judge code that catches the error by what it does next, such as a smaller batch."""
        still_live = (each for each in dict.fromkeys(self.history) if each in self.live)
        self.history, self._has_just_run_out = list(still_live), False
        self.peak_allocated = self.peak_reserved = 0

    def free(self, allocation: Allocation) -> None:
        self.allocator.free(allocation.block)
        self.live.remove(allocation)
        del allocation.block
        if HOLLOW:
            self.history.append(allocation)


by_card: Dict[int, Account] = collections.defaultdict(Account)
_lock = threading.RLock()
# Frees wait here, since the garbage collector may free a tensor in the middle of an allocation.
# So do requests that cannot fail, which the allocator serves several times as fast in a batch.
_waiting: Deque[Allocation] = collections.deque()


class Lease:
    """Holds memory on a card for as long as it lives. A storage keeps its own as an attribute."""

    __slots__ = ("allocation",)

    def __init__(self, card: int, size: int, line: Line = NO_LINE, part: str = ACTIVATIONS) -> None:
        allocation = Allocation(card, size, line, part)
        with _lock:
            account = by_card[card]
            account.sure_room -= size + account.slack
            if account.sure_room > 0:
                _waiting.append(allocation)
            else:
                _settle()
                account.allocate(allocation)
                account.measure_room()
        self.allocation = allocation

    def __del__(self, waiting: Deque[Allocation] = _waiting) -> None:
        if hasattr(self, "allocation"):  # It has none if the card was full.
            waiting.append(self.allocation)


def _settle() -> None:
    """Serve all that waits. An allocation is there once as a request, and later as a free."""
    while _waiting:
        allocation = _waiting.popleft()
        account = by_card[allocation.card]
        (account.free if allocation in account.live else account.allocate)(allocation)


def allocator_of(card: int) -> Allocator:
    """Return a card's allocator, which knows of every tensor that was made or freed so far."""
    with _lock:
        _settle()
        by_card[card].sure_room = 0  # The caller may change the settings.
        return by_card[card].allocator


def empty_cache() -> None:
    with _lock:
        _settle()
        for account in by_card.values():
            account.allocator.empty_cache()
            if HOLLOW:
                account.history.append(None)


@contextlib.contextmanager
def counted_as(part: str) -> Iterator[None]:
    """Put what is allocated in this context down to `part`."""
    lengths = {card: len(account.history) for card, account in by_card.items()}
    yield
    for card, length in lengths.items():
        for allocation in filter(None, by_card[card].history[length:]):
            allocation.part = part if allocation in by_card[card].live else allocation.part


@contextlib.contextmanager
def holding(card: int, sizes: Iterable[int], line: Line = NO_LINE) -> Iterator[None]:
    """Hold temporaries of these sizes on a card."""
    held = [Lease(card, size, line) for size in sizes if size]
    try:
        yield
    finally:
        held.clear()


def use_briefly(card: int, sizes: Sequence[int], line: Line) -> None:
    if any(sizes):
        with holding(card, sizes, line):
            pass


def require_room(card: int, size: int) -> None:
    """Raise CUDA's error if no allocator could find `size` bytes, before the CPU tries to."""
    if size < by_card[card].sure_room:
        return
    allocator = allocator_of(card)
    if allocator.limit is not None and size > allocator.limit - allocator.allocated:
        Lease(card, size)


def peak() -> Optional[Peak]:
    """Return the peak of this process's fullest card, or None if it has used no card."""
    with _lock:
        _settle()
        used = [each for each in by_card.values() if each.peak_reserved]
    if not (used and runtime.has_started()):  # A loader's worker inherits the accounts.
        return None
    fullest = max(used, key=lambda account: account.peak_reserved)
    found = Peak(fullest.peak_allocated, fullest.peak_reserved, runtime.cards.memory)
    if not HOLLOW:
        return found
    from .makeup import makeup_of

    return found._replace(makeup=makeup_of(fullest))


def location_of(line: Line) -> Optional[Location]:
    return Location(short_path(line[0]), line[1]) if line[0] else None


class Meter:
    """Reads the memory in use, and finds the line that has gained most since its first reading."""

    def __init__(self) -> None:
        self._first: Optional[Counter[Line]] = None

    def read(self) -> MemoryUse:
        held: Counter[Line] = collections.Counter()
        with _lock:
            _settle()
            for allocation in (each for account in by_card.values() for each in account.live):
                held[allocation.line] += allocation.counted
        self._first = held if self._first is None else self._first
        gains = (line for line, _ in (held - self._first).most_common(2) if line != NO_LINE)
        return MemoryUse(sum(held.values()), location_of(next(gains, NO_LINE)))
