"""The variables that the user's job would see."""

import os
import sys
from collections.abc import Mapping
from importlib.util import find_spec


def same_folder(first: str, second: str) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


def job_environment(ours: Mapping[str, str], python: str) -> dict[str, str]:
    environment = dict(ours)

    # uvx puts opdoctor's own scripts on PATH, and the ninja among them would hide a missing one.
    # An environment that has torch is no such tool folder: the user put it on PATH.
    scripts = os.path.dirname(sys.executable)
    private = sys.prefix != sys.base_prefix and not same_folder(os.path.dirname(python), scripts)
    activated = same_folder(ours.get("VIRTUAL_ENV") or os.devnull, sys.prefix)
    if private and not activated and "PATH" in environment and not find_spec("torch"):
        folders = environment["PATH"].split(os.pathsep)
        environment["PATH"] = os.pathsep.join(f for f in folders if not same_folder(f, scripts))

    # Causes are recognised by their English messages. The character encoding stays the job's.
    if locale := environment.pop("LC_ALL", None):
        environment["LANG"] = environment["LC_CTYPE"] = locale
    environment.pop("LANGUAGE", None)
    environment["LC_MESSAGES"] = "C"
    return environment
