"""Loads the ops that a manifest declares, runs their checks, and compares the results."""

from __future__ import annotations

import cmath
import contextlib
import importlib
import importlib.machinery
import inspect
import numbers
import os
import sys
from typing import Any, Iterator

from .channel import Channel, WrongResult
from .loading import import_file, start_as_a_job
from .mappings import mapped_libraries


class _BadCheck(Exception):
    """The check is at fault, and not the op."""


def _elements(value: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """Flattens nested lists, arrays and tensors into each element and its index."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, (list, tuple)):
        for at, item in enumerate(value):
            yield from _elements(item, f"{place}[{at}]")
    elif isinstance(value, (numbers.Complex, str, bytes)):
        yield place, value
    else:
        raise TypeError(f"a {type(value).__name__} at result{place}")


def compare(result: Any, tolerance: float) -> int:
    """Raises unless what a check got is what it wanted. Returns the number of elements."""
    if not (isinstance(result, tuple) and len(result) == 2):
        raise _BadCheck(f"it returned a {type(result).__name__}, and not the pair (got, wanted)")
    if result[0] is result[1] and not isinstance(result[0], (numbers.Complex, str, bytes)):
        raise _BadCheck("it compares an object with itself, so it cannot fail")
    try:
        wanted = list(_elements(result[1]))
    except TypeError as error:
        raise _BadCheck(f"it wants {error}, which cannot be compared") from error
    if not wanted:
        raise _BadCheck("it wants an empty result, so there is nothing to compare")
    try:
        got = list(_elements(result[0]))
    except TypeError as error:
        raise WrongResult(f"it gave {error}") from error
    if [place for place, _ in got] != [place for place, _ in wanted]:
        raise WrongResult(f"the result has another shape: {len(got)} elements for {len(wanted)}")
    for (place, actual), (_, right) in zip(got, wanted):
        is_inexact = isinstance(right, (float, complex)) and isinstance(actual, numbers.Complex)
        is_near = is_inexact and cmath.isclose(actual, right, rel_tol=tolerance, abs_tol=tolerance)
        if not (is_near or actual == right):
            raise WrongResult(f"result{place} is {actual!r:.80}, expected {right!r:.80}")
    return len(wanted)


def _find_check(folder: str, check: str) -> Any:
    stem, _, name = check.partition(":")
    path, module = os.path.join(folder, f"{stem}.py"), f"opdoctor_checks_{stem}"
    if not os.path.isfile(path):
        raise _BadCheck(f"there is no file {path}")
    try:
        function = getattr(sys.modules.get(module) or import_file(module, path), name, None)
    except SyntaxError as error:
        if error.filename != path:
            raise
        raise _BadCheck(f"{path}, line {error.lineno}: {error.msg}") from error
    except ModuleNotFoundError as error:
        if not os.path.isfile(os.path.join(folder, f"{error.name}.py")):
            raise
        raise _BadCheck(f"{path} cannot import {error.name}.py, a file beside it") from error
    if not callable(function):
        raise _BadCheck(f"{path} has no function {name}")
    try:
        with contextlib.suppress(ValueError):  # a compiled function may have no signature
            inspect.signature(function).bind("cpu")
    except TypeError as error:
        raise _BadCheck(f"{name} must take one argument, the device: {error}") from error
    return function


def _import_binary(channel: Channel, name: str) -> None:
    path = getattr(importlib.import_module(name), "__file__", None) or ""
    if path.endswith((*importlib.machinery.SOURCE_SUFFIXES, ".pyc")):
        channel.fail("not-compiled", f"{name} is the Python file {path}")


def _try(channel: Channel, folder: str, op: dict[str, Any]) -> int:
    """Tries an op. Returns the number of right elements, or 0 if it was only loaded."""
    channel.step("load", op["name"])
    if op["binary"]:
        _import_binary(channel, op["binary"])
    check = _find_check(folder, op["check"]) if op["check"] else None
    channel.report(libraries=mapped_libraries())
    if not (check and op["device"]):
        return 0
    channel.step("run", op["check"])
    result = check(op["device"])
    channel.step("compare", op["check"])
    return compare(result, op["tolerance"])


def prove(
    channel: Channel, folder: str, modules: list[str], ops: list[Any], torch: bool, gpu: bool
) -> None:
    start_as_a_job(channel, torch, gpu)
    for module in modules:
        channel.step("import", module)
        importlib.import_module(module)
    compared = []
    for op in ops:
        try:
            compared.append(_try(channel, folder, op))
        except _BadCheck as error:
            channel.fail("bad-check", str(error))
        channel.report(compared=compared)
    channel.finish_at_once()
