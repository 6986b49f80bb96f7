"""Values for remedies: command lines of opdoctor itself."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import replace

from opdoctor.model.arch import arch_list
from opdoctor.model.facts import Facts
from opdoctor.model.request import LONGEST_TIMEOUT, Depth, Request
from opdoctor.model.text import exact_count
from opdoctor.model.trial import Provider
from opdoctor.remedies.shell import Words, words
from opdoctor.remedies.situation import Situation, Value

_COMMANDS = {
    Depth.QUICK: ("report", "--quick"),
    Depth.DEEP: ("report", "--deep"),
    Depth.BUILD: ("build",),
    Depth.CHECK: ("check",),
}


def _program(facts: Facts) -> Words:
    """Its name, or its path where it lives in an environment of its own that is not on PATH."""
    path = facts.variable("PATH")  # which a log does not tell
    if path is None or shutil.which("opdoctor"):
        return words("opdoctor")
    script = os.path.join(sysconfig.get_path("scripts"), "opdoctor")
    return words(script) if os.path.exists(script) else words(sys.executable, "-m", "opdoctor")


def _options(options: Mapping[str, object]) -> list[str]:
    """A value that starts with a dash would pass for an option."""
    given = ((name, str(value)) for name, value in options.items() if value)
    pairs = ([f"{name}={value}"] if value[0] == "-" else [name, value] for name, value in given)
    return [word for pair in pairs for word in pair]


def command_for(facts: Facts, request: Request) -> str:
    """The command line that makes this request. Every option comes from here, and so comes once."""
    python, is_check = facts.python.value, request.depth is Depth.CHECK
    ops = [word for op in request.ops for word in ("--op", op)]
    if request.depth is Depth.BUILD:
        ops = list(request.ops) if request.ops or request.config else ["--all"]
    is_implied = is_check and request.provider is Provider.DEEPSPEED
    options = {
        "--config": request.config and request.config.path,
        "--params": request.params and exact_count(request.params),
        "--gpus": request.gpus,
        "--nodes": request.nodes,
        "--provider": None if is_implied else request.provider and request.provider.value,
        "--accelerator": request.accelerator,
        "--arch": arch_list(request.archs),
        "--timeout": request.timeout and f"{request.timeout:g}",
    }
    flags = {"--no-device": request.no_device, "--strict": request.strict}
    return words(
        _program(facts),
        *_COMMANDS.get(request.depth, ("report",)),
        *ops,
        *(word for package in request.packages for word in ("--package", package)),
        *_options(options),
        *(flag for flag, is_set in flags.items() if is_set),
        *(word for cause in dict.fromkeys(request.ignore) for word in ("--ignore", cause)),
        *_options({"--python": request.python and python and python.executable}),
    )


def opdoctor_again(here: Situation) -> str:
    return command_for(here.facts, here.request)


def opdoctor_again_for_cuda(here: Situation) -> str:
    return command_for(here.facts, replace(here.request, accelerator="cuda"))


def opdoctor_again_with_no_device(here: Situation) -> str:
    return command_for(here.facts, replace(here.request, accelerator="cuda", no_device=True))


def opdoctor_again_with_more_time(here: Situation) -> str:
    seconds = max(600, round(4 * float(here.finding.details.get("seconds", 0))))
    return command_for(here.facts, replace(here.request, timeout=min(seconds, LONGEST_TIMEOUT)))


def opdoctor_report(here: Situation) -> str:
    return command_for(here.facts, Request(python=here.request.python))


def opdoctor_build(here: Situation) -> str | None:
    """For the ops that the finding concerns. It cannot build a package."""
    request, details = here.request, here.finding.details
    provider = Provider(details["provider"]) if "provider" in details else None
    if provider is Provider.PACKAGE:
        return None
    build = Request(
        Depth.BUILD,
        tuple(details.get("ops", "").split()),
        provider if here.facts.deepspeed.value else None,
        accelerator=request.accelerator,
        archs=request.archs,
        python=request.python,
    )
    return command_for(here.facts, build)


VALUES: tuple[Value, ...] = (
    opdoctor_again,
    opdoctor_again_for_cuda,
    opdoctor_again_with_no_device,
    opdoctor_again_with_more_time,
    opdoctor_report,
    opdoctor_build,
)
