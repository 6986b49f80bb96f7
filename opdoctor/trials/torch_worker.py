"""The examined torch and DeepSpeed, imported once in a resident worker."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from opdoctor.children.forks import Resident
from opdoctor.model.arch import Arch, arch_list
from opdoctor.model.facts import Facts, absent, known
from opdoctor.model.request import Request
from opdoctor.model.trial import Failure, FailureKind, Step
from opdoctor.providers.deepspeed import releases
from opdoctor.resources import CSRC
from opdoctor.trials.context import Context

SECONDS_PER_STEP = 300


def implied_variables(facts: Facts, request: Request) -> dict[str, str]:
    """What the job has to be given, to do as --accelerator and --arch say."""
    variables = {}
    accelerator = "cuda" if request.accelerator == "rocm" else request.accelerator
    version = facts.deepspeed.value.version if facts.deepspeed.value else ""
    refused = accelerator == "cuda" and releases.refuses_cuda_by_name(version)
    if accelerator and not refused:
        variables["DS_ACCELERATOR"] = accelerator
    if request.archs:
        variables["TORCH_CUDA_ARCH_LIST"] = arch_list(request.archs)
    return variables


def job_variables(context: Context, folder: Path) -> dict[str, str]:
    """The implied ones, with every cache that the job writes moved into `folder`."""
    return {
        "TORCH_EXTENSIONS_DIR": str(folder / "extensions"),
        "TRITON_CACHE_DIR": str(folder / "triton"),
        "CCACHE_READONLY": "1",
        "CCACHE_NOSTATS": "1",
        **implied_variables(context.facts, context.request),
    }


def imports_deepspeed(context: Context) -> bool:
    deepspeed = context.deepspeed
    return (
        context.can_import
        and context.facts.torch.value is not None
        and deepspeed is not None
        and not releases.is_too_old(deepspeed.version)
    )


def failure_from(told: Mapping[str, Any], step: Step) -> Failure | None:
    """For an exception that the worker caught and carried on from."""
    return Failure(step, FailureKind.ERROR, told["error"]) if "error" in told else None


class Stack(Resident):
    def __init__(self, context: Context, *, with_deepspeed: bool) -> None:
        assert context.python
        self.folder = context.supervisor.folder("stack")
        self._has_torch = context.facts.torch.value is not None
        self._with_deepspeed = with_deepspeed
        can_build = context.skip_reason() is None
        self.has_canary = self._has_torch and can_build
        deepspeed = {
            "ops": context.request.selected,
            "host_ops": releases._table("host_ops"),
            "plan": can_build,
        }
        arguments = {
            "torch": self._has_torch,
            "canary": str(CSRC / "canary/canary.cpp") if self.has_canary else None,
            "deepspeed": deepspeed if with_deepspeed else None,
        }
        self.variables = variables = job_variables(context, self.folder)
        seconds = context.request.time_for(SECONDS_PER_STEP)
        super().__init__(
            context.supervisor,
            context.python,
            "workers.import_torch.survey",
            arguments,
            variables,
            seconds,
        )

    @property
    def torch_failure(self) -> Failure | None:
        return self.failure if self._has_torch and self.told("torch") is None else None

    @property
    def deepspeed_failure(self) -> Failure | None:
        if not self._with_deepspeed or self.torch_failure:
            return None
        told = self.told("deepspeed")
        if told is None:
            return self.failure if self.failure.step is Step.IMPORT else None
        return failure_from(told, Step.IMPORT)

    def with_imports(self, facts: Facts) -> Facts:
        """Adds what the imports told."""
        if failure := self.torch_failure:
            return replace(facts, torch_import=absent(failure.last_words))
        if facts.torch.value:
            told = self.told("torch")
            archs = tuple(arch for arch in map(Arch.from_nvcc_name, told["archs"]) if arch)
            torch = replace(facts.torch.value, **{**told, "archs": archs})
            facts = replace(
                facts, torch=known(torch, "imported"), torch_import=known(True, "imported")
            )
        if shadows := facts.shadowed_libraries.value:
            mapped = self.told("libraries") or ()
            in_effect = tuple(s for s in shadows if os.path.realpath(s.meant) not in mapped)
            facts = replace(facts, shadowed_libraries=known(in_effect, "LD_LIBRARY_PATH"))
        if failure := self.deepspeed_failure:
            return replace(facts, deepspeed_import=absent(failure.last_words))
        if self._with_deepspeed and facts.deepspeed.value and (told := self.told("deepspeed")):
            chosen = {name: told[name] for name in ("version", "accelerator")}
            deepspeed = known(replace(facts.deepspeed.value, **chosen), "imported")
            facts = replace(facts, deepspeed=deepspeed, deepspeed_import=known(True, "imported"))
        return facts
