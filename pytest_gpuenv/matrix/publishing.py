"""Makes the table's rows from results, reports and TensorFlow's wheels."""

import functools
from collections.abc import Iterator
from pathlib import Path

from ..compat import typed
from ..compat.combinations import Combination, Setup
from ..compat.facts import reports, tensorflow_wheels, vendors
from ..compat.releases import releases, tensorflow_package
from ..compat.rules import architecture_rule, cudnn_rule, least_driver
from ..compat.versions import minor, numbers
from ..diagnose.combination import Answer, install_commands, judge
from ..findings.finding import errors
from ..findings.report import write_whole
from ..stack.build import Build
from ..table.cards import cards
from ..table.formats import as_json
from ..table.rows import LEVELS, Row, Table, stack_name
from ..table.text import as_markdown
from .cells import Matrix, Reported
from .locks import current_lock
from .pins import split_pin
from .results import Result, read_results

_ABOUT_VERSIONS = ("cuda-version-mismatch", "cudnn-version-mismatch")


def publish(matrix: Matrix, folder: Path, fresh: list[Result]) -> Table:
    """The files show what is stored. The table that is returned also has the runs that failed."""
    stored = read_results(folder)
    table = make_table(matrix, folder, stored)
    write_whole(folder / "table.md", as_markdown(table))
    write_whole(folder / "table.json", as_json(table))
    unsaved = [_result_row(result, [], False) for result in fresh if result not in stored.values()]
    return table._replace(rows=sorted([*table.rows, *unsaved], key=_order))


def make_table(matrix: Matrix, folder: Path, stored: dict[Path, Result]) -> Table:
    digests = lock_digests(matrix)
    rows = [
        _result_row(
            each, [path.relative_to(folder).as_posix()], each.lock != digests.get(each.cell)
        )
        for path, each in stored.items()
    ]
    is_own = folder.resolve() == matrix.folder.resolve()
    complete = is_own and matrix.published
    reported = [*matrix.reported, *(_public_failures() if complete else ())] if is_own else []
    rows += map(_reported_row, reported)
    if complete:
        passing = {_stack(row) for row in rows if row.verdict == "works" and not row.stale}
        rows += [row for row in _release_rows() if _stack(row) not in passing]
    return Table(sorted(map(_inspected, rows), key=_order), complete)


def lock_digests(matrix: Matrix) -> dict[str, str]:
    locks = {cell.id: current_lock(matrix.folder, cell) for cell in matrix.cells}
    return {name: lock.digest for name, lock in locks.items() if lock}


def _result_row(result: Result, sources: list[str], stale: bool) -> Row:
    card = "{gpu}, capability {capability}, driver {driver}".format(**result.machine)
    details = [result.summary, *result.notes]
    if result.decided_by:
        where = f"on {card}" if result.device == "real" else "not run on a GPU"
        backend = " in Docker" if result.backend == "docker" else ""
        details.insert(1, f"Decided by {result.decided_by}{backend}; {where}.")
    return Row(
        *(result.cell, result.framework, result.package, result.version, result.cuda, result.cudnn),
        *(result.verdict, result.evidence, sources, result.cause, " ".join(details)),
        python=result.python,
        stale=stale,
        gpu=card if result.device == "real" and result.machine["gpu"] else None,
        capabilities=[result.machine["capability"]] if "gpu" in result.evidence else [],
        log=result.log,
    )


def _reported_row(report: Reported) -> Row:
    framework, package, version = split_pin(report.framework)
    return Row(
        stack_name(framework, version, report.cuda, report.cudnn),
        *(framework, package, version, report.cuda, report.cudnn),
        verdict=report.verdict,
        evidence=["reported"],
        sources=[report.source],
        cause=report.cause,
        details=f"Reported on a {report.gpu}; not run here." if report.gpu else "Not run here.",
    )


def _public_failures() -> Iterator[Reported]:
    """The wrong choices that users have written about, each once."""
    seen = set()
    for report in reports():
        stack = minor(report["version"]), report["cuda"], minor(report["cudnn"])
        if report["cause"] in _ABOUT_VERSIONS and report["system"] == "linux" and stack not in seen:
            seen.add(stack)
            pin = f"{tensorflow_package(report['version'], False)}=={report['version']}"
            versions = report["cuda"], report["cudnn"] or None
            yield Reported(pin, *versions, "fails", report["url"], report["gpu"], report["cause"])


def _release_rows() -> Iterator[Row]:
    """Each build of TensorFlow, with the libraries that it was made for."""
    for wheel in tensorflow_wheels():
        (release,) = (r for r in releases("tensorflow") if r.build.version == wheel["version"])
        stack = wheel["version"], wheel["cuda"], _usual_cudnn(release.build)
        others = [patch for patch in wheel["pythons"] if patch != wheel["version"]]
        alike = f" Taken to be built alike: {', '.join(others)}." if others else ""
        names = stack_name("tensorflow", *stack), "tensorflow", tensorflow_package(stack[0], False)
        details = (
            f"Built with CUDA {stack[1]} and cuDNN {release.build.cudnn}; not run here.{alike}"
        )
        yield Row(*names, *stack, "works", [], [], None, details)


def _usual_cudnn(build: Build) -> str:
    """The vendor's, unless the wheel refuses that."""
    _, listed = vendors()["tensorflow"]["documented"].get(minor(build.version), (None, ""))
    is_usable = "." in listed and not cudnn_rule(build, listed).fails
    return listed if is_usable else minor(build.cudnn)


def _stack(row: Row) -> tuple[str, ...]:
    return row.framework, row.version, minor(row.cuda), minor(row.cudnn)


def _inspected(row: Row) -> Row:
    """With what the wheel's files and the vendor's table say, where they agree with the row."""
    answer = _answer(f"{row.package}=={row.version}", row.cuda, row.cudnn)
    if not (answer and answer.combination and row.cuda and answer.verdict == row.verdict):
        return row
    if row.cause and row.cause not in (finding.cause for finding in errors(answer.findings)):
        return row
    combination, levels = answer.combination, set(answer.evidence())
    sources = [*row.sources, combination.release.source]
    if "documented" in levels and row.framework == "tensorflow":
        sources.append(vendors()["tensorflow"]["source"])
    if row.sources:  # Another user's report says nothing of this run.
        levels.discard("reported")
    else:
        sources += [each["url"] for each in combination.reports() if not each["cause"]]
    row = row._replace(
        evidence=sorted(levels | set(row.evidence), key=LEVELS.index),
        sources=list(dict.fromkeys(sources)),
    )
    if row.verdict == "works":
        return _with_needs(row, combination)
    rules = [ruling.rule for ruling in combination.rulings() if ruling.cause == row.cause]
    why = f"I{rules[0][1:]}. " if rules and "reported" in row.evidence else ""
    return row._replace(details=why + row.details)


def _with_needs(row: Row, combination: Combination) -> Row:
    build = combination.release.build
    served = [
        card.capability
        for card in cards()
        if build.code and not architecture_rule(build.code, build.cuda, card.capability).cause
    ]
    if "gpu" not in row.evidence and "reported" in row.evidence:
        row = row._replace(details=f"{row.details} For capabilities {', '.join(served)}.")
    own_choice = Combination(combination.release, Setup())
    return row._replace(
        python=row.python or minor(combination.filled_in().python),
        capabilities=row.capabilities or served,
        driver=least_driver(row.cuda, "linux"),
        install=install_commands(own_choice),
    )


@functools.cache
def _answer(pin: str, cuda: str | None, cudnn: str | None) -> Answer | None:
    try:
        return judge(typed.framework(pin), Setup(cuda, cudnn))
    except ValueError:  # a package of which nothing is known
        return None


def _order(row: Row) -> tuple[object, ...]:
    versions = map(numbers, (row.version, row.cuda, row.cudnn))
    return row.framework != "tensorflow", row.framework, *versions
