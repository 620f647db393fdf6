"""A worker's end of the line to its supervisor."""

import os
from os import getpid  # bound early, because tests mock it
from pathlib import Path
from typing import Any, Iterator

from .channel import Message, Sender, descriptor_for, messages


class Child:
    """Made from the three arguments that the keeper adds to a worker's command."""

    def __init__(self, folder: str, events: str, commands: str) -> None:
        self.folder = Path(folder)
        self._sender = Sender(descriptor_for(events))
        self._commands = os.fdopen(descriptor_for(commands), "rb")
        self._pid = getpid()

    def send(self, kind: str, **content: Any) -> None:
        if getpid() != self._pid:  # A fork that strayed back into our code must not speak.
            os._exit(0)
        self._sender.send(kind, **content)

    def commands(self) -> Iterator[Message]:
        return messages(self._commands)
