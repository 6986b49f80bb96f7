"""Finds out whether torch imports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from opdoctor.children.tasks import Deadline
from opdoctor.children.worker import run_worker
from opdoctor.model.arch import Arch
from opdoctor.model.facts import Fact, Torch, absent, known, unknown
from opdoctor.model.trial import Failure
from opdoctor.trials.bench import Bench

IMPORT_SECONDS = 300


@dataclass(frozen=True)
class TorchImport:
    torch: Fact[Torch]
    imports: Fact[bool]
    failure: Failure | None = None


def imported_torch(on_disk: Torch, told: Mapping[str, Any]) -> Fact[Torch]:
    archs = tuple(arch for arch in map(Arch.from_nvcc_name, told["archs"]) if arch)
    return known(replace(on_disk, **{**told, "archs": archs}), "imported")


def try_torch_import(bench: Bench) -> TorchImport:
    torch = bench.facts.torch
    if torch.value is None or bench.python is None or not bench.can_import:
        return TorchImport(torch, unknown("not imported"))
    bench.progress("torch", "importing")
    deadline = Deadline(bench.request.time_for(IMPORT_SECONDS))
    reply = run_worker(bench.supervisor, bench.python, "torch_import.probe", {}, deadline)
    bench.progress("torch", None)
    if reply.failure:
        return TorchImport(torch, absent(reply.failure.last_words), reply.failure)
    return TorchImport(imported_torch(torch.value, reply.data["torch"]), known(True, "imported"))
