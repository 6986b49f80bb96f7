"""What DeepSpeed's installer recorded."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from opdoctor.files import text_of
from opdoctor.model.comparison import NONE
from opdoctor.model.facts import Fact, Facts, absent, import_state, known
from opdoctor.model.released import DeepSpeed
from opdoctor.model.request import Request
from opdoctor.model.saved import SavedReport
from opdoctor.model.text import counted, joined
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


def examined_installation(facts: Facts, request: Request) -> DeepSpeed | None:
    return None if "deepspeed" in request.selection.left_out else facts.deepspeed.value


def described(deepspeed: DeepSpeed, imports: Fact[bool]) -> str:
    torch, cuda = deepspeed.built_with_torch, deepspeed.built_with_cuda
    built_with = joined(deepspeed.built_for, torch and f"torch {torch}", cuda and f"CUDA {cuda}")
    prebuilt = f"{counted(len(deepspeed.prebuilt_ops), 'op')} prebuilt ({built_with})"
    chosen = deepspeed.accelerator and f"on its {deepspeed.accelerator} accelerator"
    return joined(
        deepspeed.version, import_state(imports), chosen, deepspeed.prebuilt_ops and prebuilt
    )


class _Saved(Struct):
    recorded_ops: tuple[str, ...] = ()
    prebuilt_ops: tuple[str, ...] = ()
    built_with_torch: str | None = None
    built_with_cuda: str | None = None


def profile_of(report: SavedReport) -> dict[str, str | None]:
    saved = report.fact("deepspeed", _Saved) or _Saved()
    prebuilt, torch = " ".join(sorted(saved.prebuilt_ops)), saved.built_with_torch
    built_with = torch and f"torch {torch}, CUDA {saved.built_with_cuda or NONE}"
    return {
        **report.release_of("deepspeed"),
        "prebuilt": prebuilt or (NONE if saved.recorded_ops else None),
        "built_with" if prebuilt else "noise.DeepSpeed's wheel": built_with,
    }
