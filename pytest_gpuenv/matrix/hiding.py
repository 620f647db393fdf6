"""Takes the values of variables, addresses, and this machine's names out of text."""

import json
import re
import urllib.parse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

HIDDEN = "<hidden>"
# A shorter value, such as "1", is hidden only after its variable's name.
_SHORTEST_VALUE = 4
# So many characters of a value are hidden wherever they stand, even within a word.
_SHORTEST_PART = 8
_LONG_WORD = re.compile(rf"\w{{{_SHORTEST_PART},}}")
_ADDRESS = re.compile(r"(?<![\w+.-])[A-Za-z][\w+.-]*://\S+|(?<=LD_LIBRARY_PATH: ).+")
_USER_AND_PASSWORD = re.compile(r"([^\s/:@]+)(?::([^\s/@]*))?@")
# As TensorFlow logs the host's name, and as pytest names its folder after the user.
_HOST_OR_USER = re.compile(r"(\bfor host: |\] hostname: |this host \(|pytest-of-)[\w.@-]+")


class Hider:
    """`public` is text that a result states anyway. A value such as "jax" in it is no secret.

    Case does not count, since a program may change it before it quotes a value.
    """

    def __init__(self, variables: Iterable[tuple[str, str]] = (), public: str = "") -> None:
        self._variables = [(name, value) for name, value in variables if value]
        self._public = f"{public} {HIDDEN} <cell> <cache>".casefold()
        self._values = "\n".join(value for _, value in self._variables).casefold()
        parts = {part for _, value in self._variables for part in _parts(value)}
        parts |= {part.upper() for part in parts}  # A letter may become two in upper case.
        secret = (p for p in parts if len(p) >= _SHORTEST_VALUE and not self._is_public(p))
        self._parts = sorted(secret, key=len, reverse=True)

    def hide(self, text: str) -> str:
        return self.hide_values(without_addresses(text))

    def hide_values(self, text: str) -> str:
        folded = text.casefold()
        for part in (part for part in self._parts if part.casefold() in folded):
            pattern = re.escape(part) if len(part) >= _SHORTEST_PART else _as_word(part)
            text = re.sub(pattern, HIDDEN, text, flags=re.IGNORECASE)
        for name, value in (pair for pair in self._variables if pair[0] in text):
            after_name = rf"(\b{re.escape(name)}\b.{{1,12}}?)(?i:{_as_word(value)})"
            text = re.sub(after_name, rf"\1{HIDDEN}", text)
        return _LONG_WORD.sub(self._unless_cut_from_a_value, text)

    def _unless_cut_from_a_value(self, word: re.Match[str]) -> str:
        is_secret = word[0].casefold() in self._values and not self._is_public(word[0])
        return HIDDEN if is_secret else word[0]

    def _is_public(self, text: str) -> bool:
        return text.casefold() in self._public


def without_addresses(text: str) -> str:
    """Whole, since any part of an address can be a credential. So is TensorFlow's search path."""
    return _ADDRESS.sub(HIDDEN, text)


def anonymous(data: Any, prefix: Path, cache: Path) -> Any:
    """Results are published, so they name no host, user or folder of this machine."""
    text = json.dumps(data)
    for folder, name in (prefix, "<cell>"), (cache, "<cache>"), (Path.home(), "~"):
        for path in folder.resolve(), folder:
            if path.name:
                spelled = re.escape(json.dumps(str(path))[1:-1])
                text = re.sub(rf"(?<![\w>]){spelled}(?![\w-])", name, text)
    return json.loads(_HOST_OR_USER.sub(r"\1*", text))


def _parts(value: str) -> Iterator[str]:
    """The value, and what a program may print of it: an item of a list, a flag, a password."""
    items = [value, *re.split(r"[\r\n:,;]", value)]
    items += [word for word in re.split(r"[\s=]", value) if len(word) >= _SHORTEST_PART]
    items += [part for pair in _USER_AND_PASSWORD.findall(value) for part in pair]
    for item in map(str.strip, items):
        quoted = urllib.parse.quote(item, safe="", errors="replace")
        yield from (item, repr(item)[1:-1], json.dumps(item)[1:-1])
        yield from (quoted, urllib.parse.unquote(item))


def _as_word(text: str) -> str:
    """A path such as /bin is no word of its own in /usr/bin, or in <cell>/bin."""
    before = r"[\w>]" if text.startswith("/") else r"\w"
    return rf"(?<!{before}){re.escape(text)}(?!\w)"
