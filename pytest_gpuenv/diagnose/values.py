"""Finds the one bad item in a nest of lists and dictionaries, and gives the path to it."""

from typing import Any, Dict, Iterable, Iterator, Optional, Set, Tuple

_JSON_SCALARS = (str, int, float, type(None))
_NESTS = (dict, list, tuple)
_DEEPEST = 50
# A search for a loop gives up after so many containers, to keep `fit` from starting late.
_MOST_SEARCHED = 200_000


def unfit_for_json(value: Any, path: str) -> Iterator[Tuple[str, Any]]:
    """Each part that JSON cannot hold: a sentence about it, and the part."""
    return _unfit(value, path, set())


def _unfit(value: Any, path: str, holders: Set[int]) -> Iterator[Tuple[str, Any]]:
    if id(value) in holders:
        yield f"{path} contains itself", value
    elif not isinstance(value, _NESTS):
        if not isinstance(value, _JSON_SCALARS):
            yield f"{path} is {kind_of(value)}", value
    elif len(holders) < _DEEPEST:
        for key, item in _items(value):
            if not isinstance(key, _JSON_SCALARS):
                yield f"the key {key!r} of {path} is {kind_of(key)}", key
            yield from _unfit(item, f"{path}[{key!r}]", holders | {id(value)})


def kind_of(value: Any) -> str:
    package, name = type(value).__module__.partition(".")[0], type(value).__name__
    return f"a {name}" if package == "builtins" else f"a {package}.{name}"


def find_loop(value: Any, name: str) -> Optional[str]:
    """Where `value` contains itself, as in "x[1][0] is x[1]"."""
    return _loop(value, name, {}, set()) if isinstance(value, _NESTS) else None


def _loop(nest: Any, path: str, holders: Dict[int, str], searched: Set[int]) -> Optional[str]:
    if id(nest) in holders:
        return f"{path} is {holders[id(nest)]}"
    if id(nest) in searched or len(holders) >= _DEEPEST:
        return None
    searched.add(id(nest))
    kinds = set(map(type, nest.values() if isinstance(nest, dict) else nest))
    if not any(issubclass(kind, _NESTS) for kind in kinds):  # quick, for a long row of numbers
        return None
    holders = {**holders, id(nest): path}
    for key, item in _items(nest):
        if len(searched) >= _MOST_SEARCHED and id(item) not in holders and len(holders) > 1:
            break
        found = isinstance(item, _NESTS) and _loop(item, f"{path}[{key!r}]", holders, searched)
        if found:
            return found
    return None


def _items(nest: Any) -> Iterable[Tuple[Any, Any]]:
    return nest.items() if isinstance(nest, dict) else enumerate(nest)
