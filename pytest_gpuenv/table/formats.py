"""The forms in which the table is printed."""

import json
import sys
from typing import Container

from .rows import Table
from .text import as_markdown, as_text

FORMATS = ("text", "markdown", "json", "html")


def as_json(table: Table) -> str:
    return json.dumps({"format": 1, "rows": [row.to_json() for row in table.rows]}, indent=2) + "\n"


def print_table(table: Table, form: str, explained: Container[str] = ()) -> None:
    """As text, only the rows whose names are `explained` come with their details."""
    if form == "html":
        from .site import as_html

        text = as_html(table)
    elif form == "text":
        text = as_text(table, explained)
    else:
        text = as_markdown(table) if form == "markdown" else as_json(table)
    encoding = sys.stdout.encoding or "ascii"
    print(text.encode(encoding, "xmlcharrefreplace").decode(encoding), end="", flush=True)
