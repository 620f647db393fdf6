"""Version numbers as frameworks and CUDA libraries spell them."""

import re
from typing import Optional, Tuple


def release(version: Optional[str]) -> Tuple[int, ...]:
    """The major and minor numbers of a version, as far as it has them."""
    return tuple(int(number) for number in re.findall("[0-9]+", version or "")[:2])
