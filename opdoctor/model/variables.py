"""Changes to environment variables, kept as data so that they can be tried as well as printed."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum


class Action(Enum):
    UNSET = "unset"
    SET = "set"
    PREPEND = "prepend"
    APPEND = "append"


@dataclass(frozen=True)
class Change:
    action: Action
    name: str
    value: str = ""


def changed(environment: Mapping[str, str], changes: Iterable[Change]) -> dict[str, str]:
    result = dict(environment)
    for change in changes:
        before = result.pop(change.name, "")
        if change.action is Action.UNSET:
            continue
        if change.action is Action.SET or not before:
            result[change.name] = change.value
        elif change.action is Action.PREPEND:
            result[change.name] = change.value + os.pathsep + before
        else:
            result[change.name] = before + os.pathsep + change.value
    return result
