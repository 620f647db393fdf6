"""Reads the matrix's files, and says exactly what is wrong with a bad one."""

import functools
import json
from pathlib import Path
from typing import Any

import jsonschema

_MIB = 1024 * 1024
# A result lists each test of a project.
_LARGEST = {"result": 32 * _MIB}


class MatrixError(Exception):
    """Bad input. The message names the file and the cause."""


def read_text(path: Path, largest: int = _MIB) -> str:
    """As editors save it: UTF-8 with or without a byte-order mark, or UTF-16 with one."""
    try:
        with path.open("rb") as file:
            data = file.read(largest + 1)
        if len(data) > largest:
            raise MatrixError(f"{path} is larger than the limit of {largest // _MIB} MiB.")
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise MatrixError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise MatrixError(f"{path} is not UTF-8 text; save it as UTF-8.") from None


def read_json(path: Path, schema: str) -> dict[str, Any]:
    try:
        data = json.loads(read_text(path, _LARGEST.get(schema, _MIB)))
    except (ValueError, RecursionError) as error:
        raise MatrixError(f"{path} is not valid JSON: {error}") from None
    validate(data, schema, path)
    return data


def validate(data: Any, schema: str, path: Path) -> None:
    errors = sorted(_validator(schema).iter_errors(data), key=_importance)
    if errors:
        key = ".".join(map(str, errors[0].absolute_path))
        raise MatrixError(f"{path}: {key + ': ' if key else ''}{_explain(errors[0])}")


@functools.cache
def _validator(schema: str) -> jsonschema.Draft7Validator:
    rules = Path(__file__).with_name(f"{schema}.schema.json").read_text("utf-8")
    return jsonschema.Draft7Validator(json.loads(rules))


def _importance(error: jsonschema.ValidationError) -> tuple[bool, bool]:
    """An unknown format explains all else, and a misspelt key explains a missing one."""
    return list(error.absolute_path) != ["format"], error.validator != "additionalProperties"


def _explain(error: jsonschema.ValidationError) -> str:
    if list(error.absolute_path) == ["format"] and type(error.instance) is int:
        return f"this release reads format 1, not {error.instance}; upgrade pytest-gpuenv."
    wants_text = error.validator == "type" and "string" in str(error.validator_value)
    if wants_text and type(error.instance) in (int, float):
        return "write it in quotes; as a bare number, 2.10 would be read as 2.1."
    if error.validator == "pattern" and isinstance(error.schema, dict):
        return f"{error.instance!r} is not {error.schema['description']}."
    return error.message[:300]
