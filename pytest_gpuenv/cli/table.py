"""`gpuenv table`: the compatibility table that ships in the package."""

import argparse

from ..compat import typed
from ..table.formats import FORMATS, print_table
from ..table.rows import Table, published_table

_NO_DATA = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: gpuenv table tf 2.4"
    add = parser.add_argument
    add("framework", nargs="*", metavar="FRAMEWORK", help="only its rows, with their details")
    add("--format", choices=FORMATS, default="text")


def main(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    table, asked = published_table(), " ".join(options.framework)
    if not asked:
        print_table(table, options.format)
        return 0
    try:
        wanted = typed.framework(asked)
    except ValueError as error:
        parser.error(str(error))
    rows = [r for r in table.rows if r.framework == wanted.framework and wanted.allows(r.version)]
    if not rows:
        parser.exit(_NO_DATA, f"The table has no row for {asked}; try `gpuenv check {asked}`.\n")
    print_table(Table(rows), options.format, explained={row.name for row in rows})
    return 0
