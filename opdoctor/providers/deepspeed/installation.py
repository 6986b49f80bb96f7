"""What DeepSpeed's installer recorded."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from opdoctor.files import text_of
from opdoctor.model.facts import DeepSpeed, Fact, absent, known
from opdoctor.probes.python_literals import assigned_literals
from opdoctor.providers.deepspeed.releases import is_placeholder


def _mapping(value: Any) -> dict[str, Any]:
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def _version(value: Any) -> str | None:
    return str(value) if value and value != "0.0" else None


def probe_deepspeed(folder: str | None) -> Fact[DeepSpeed]:
    if folder is None:
        return absent("not installed")
    record = assigned_literals(text_of(Path(folder, "git_version_info_installed.py")))
    ops = _mapping(record.get("installed_ops"))
    torch_info = _mapping(record.get("torch_info"))
    deepspeed = DeepSpeed(
        version=_version(record.get("version")) or "of unknown version",
        path=folder,
        recorded_ops=tuple(sorted(name for name in ops if not is_placeholder(name))),
        prebuilt_ops=tuple(sorted(name for name, prebuilt in ops.items() if prebuilt)),
        built_for=_version(record.get("accelerator_name")),
        built_with_torch=_version(torch_info.get("version")),
        built_with_cuda=_version(torch_info.get("cuda_version")),
    )
    return known(deepspeed, "its installer's record" if record else "a source checkout")
