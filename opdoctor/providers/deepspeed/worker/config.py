"""Has the installed DeepSpeed read a config, to see which keys it rejects and which it skips."""

from __future__ import annotations

import copy
import glob
import json
import os
from typing import Any, Iterator, Tuple

from ....workers.channel import Channel
from . import engine_start

Path = Tuple[str, ...]

_MOST_REJECTED = 20
_HANDED_ON = (("optimizer", "params"), ("scheduler", "params"))


class _Watched(dict):  # type: ignore[type-arg]  # not subscriptable in Python 3.8
    """Notes the keys that are asked for. Whoever walks through it has read them all."""

    def __init__(self, items: dict[str, Any]) -> None:
        super().__init__({k: _Watched(v) if isinstance(v, dict) else v for k, v in items.items()})
        self.asked: set[str] = set()
        self.walked = False

    def __getitem__(self, key: str) -> Any:
        self.asked.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.asked.add(key)
        return super().get(key, default)

    def __contains__(self, key: Any) -> bool:
        self.asked.add(key)
        return super().__contains__(key)

    def __iter__(self) -> Iterator[str]:  # this also makes `**` go through __getitem__
        self.walked = True
        return super().__iter__()

    def items(self) -> Any:
        self.walked = True
        return super().items()

    def __copy__(self) -> _Watched:
        return self

    def __deepcopy__(self, _: object) -> _Watched:
        return self

    def skipped(self, path: Path = ()) -> Iterator[Path]:
        if self.walked or not self.asked or path in _HANDED_ON:
            return
        for key, value in super().items():
            if key not in self.asked:
                yield (*path, key)
            elif isinstance(value, _Watched):
                yield from value.skipped((*path, key))


def _cpu_lacks_fp16() -> bool:
    from deepspeed.accelerator import get_accelerator

    return bool(get_accelerator()._name == "cpu" and not get_accelerator().is_fp16_supported())


def _complaint(document: dict[str, Any]) -> str | None:
    from deepspeed.runtime.config import DeepSpeedConfig

    try:
        DeepSpeedConfig(document)
    except Exception as error:
        details = getattr(error, "errors", None)  # pydantic's
        message = "; ".join(e["msg"] for e in details()) if callable(details) else str(error)
        return message.strip() or type(error).__name__
    return None


def _with(document: dict[str, Any], path: Path, value: Any) -> dict[str, Any]:
    inner = value if len(path) == 1 else _with(document.get(path[0], {}), path[1:], value)
    return {**document, path[0]: inner}


def _sift(document: dict[str, Any], accepted: dict[str, Any]) -> tuple[Any, dict[Path, str]]:
    """Adds one setting at a time, since DeepSpeed stops at its first error and seldom places it.

    A setting that fails is tried again later, because it may need one that follows it.
    """
    waiting: list[tuple[Path, Any]] = [((key,), value) for key, value in document.items()]
    while True:
        before, refused, reasons = accepted, [], {}
        while waiting:
            path, value = waiting.pop(0)
            complaint = _complaint(copy.deepcopy(_with(accepted, path, value)))
            if complaint is None:
                accepted = _with(accepted, path, value)
            elif value and isinstance(value, dict) and not _complaint(_with(accepted, path, {})):
                waiting[:0] = [((*path, key), item) for key, item in value.items()]
            else:
                refused.append((path, value))
                reasons[path] = complaint
            if len(refused) >= _MOST_REJECTED:
                return accepted, reasons
        if accepted is before or not refused:
            return accepted, reasons
        waiting = refused


def _unknown_to_deepspeed(paths: list[Path]) -> list[Path]:
    """Keeps the keys that no source file names. A disabled section's go unread."""
    import deepspeed

    pattern = os.path.join(glob.escape(os.path.dirname(deepspeed.__file__)), "**", "*.py")
    for file in glob.iglob(pattern, recursive=True) if paths else ():
        with open(file, encoding="utf-8", errors="replace") as source:
            text = source.read()
        paths = [p for p in paths if f'"{p[-1]}"' not in text and f"'{p[-1]}'" not in text]
    return paths


def _without_auto(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_auto(item) for key, item in value.items() if item != "auto"}


def read(channel: Channel, file: str, least: dict[str, Any]) -> None:
    """Reports the rejected and ignored keys. `least` is the smallest valid config."""
    from deepspeed.runtime.config import DeepSpeedConfig

    channel.step("preflight", "the config")
    with open(file, encoding="utf-8") as source:
        document = json.load(source)
    if complaint := _complaint(dict(least)):
        channel.report(unusable=complaint)
        return
    accepted, rejected = _sift(_without_auto(document), least)
    later = engine_start.refusals(document, DeepSpeedConfig(copy.deepcopy(accepted)).zero_config)
    watched = _Watched(accepted)
    skipped = [] if _complaint(watched) else list(watched.skipped())
    nested = _unknown_to_deepspeed([path for path in skipped if len(path) > 1][:_MOST_REJECTED])
    channel.report(
        rejected=[*((".".join(path), why) for path, why in rejected.items()), *later],
        ignored=[".".join(path) for path in skipped if len(path) == 1 or path in nested],
        cpu_lacks_fp16=_cpu_lacks_fp16(),
    )
