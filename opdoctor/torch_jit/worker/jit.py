"""Hooks into torch.utils.cpp_extension, so that the real callers' real flags can be seen."""

from __future__ import annotations

import contextlib
import os
import traceback
from typing import Any, Callable, Iterator

from .capture import Capture


class _Planned(BaseException):
    """Stops a build at its build.ninja. It is no Exception, which a builder might swallow."""


@contextlib.contextmanager
def replaced(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _stop(build_directory: str, *_: Any, **__: Any) -> None:
    raise _Planned(build_directory)


def plan(load: Callable[[], object]) -> dict[str, str]:
    """Lets `load` go as far as writing build.ninja. Gives that `folder`, or else an `error`."""
    variables = dict(os.environ)  # older builders blank TORCH_CUDA_ARCH_LIST and may not restore it
    capture = Capture()
    try:
        with capture:
            from torch.utils import cpp_extension

            # Or torch would take a second plan of the same op for one that is already built.
            cpp_extension.JIT_EXTENSION_VERSIONER.entries.clear()
            with replaced(cpp_extension, "_run_ninja_build", _stop):
                load()
    except _Planned as planned:
        return {"folder": planned.args[0]}
    except Exception as error:
        # Only the last exception: "no module named ninja" beneath it would mislead.
        lines = traceback.format_exception(type(error), error, error.__traceback__, chain=False)
        return {"error": capture.text + "".join(lines)}
    finally:
        os.environ.clear()
        os.environ.update(variables)
    return {}
