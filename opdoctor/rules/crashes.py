"""The circumstances of a crash, which are often all that there is to go on."""

import os
import re
from collections.abc import Iterator, Sequence

from opdoctor.model.facts import Facts
from opdoctor.model.trial import Failure, Rebuild, Requirement, Stage, Step, Trial

_OPENMP_RUNTIME = re.compile(r"lib(g|i)?omp5?$")
_SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")
_MOST_LIBRARIES = 5


def _family(path: str) -> str:
    """Wheels add a hash to the libraries that they bring: libgomp-a34b3233.so.1."""
    stem = re.sub(r"-[0-9a-f]{8}$", "", os.path.basename(path).partition(".so")[0])
    return "an OpenMP runtime" if _OPENMP_RUNTIME.match(stem) else stem


def _mapped_twice(libraries: Sequence[str]) -> Iterator[str]:
    families: dict[str, list[str]] = {}
    for path in libraries:
        if os.path.basename(path).startswith("lib"):
            families.setdefault(_family(path), []).append(path)
    for family, paths in families.items():
        if len(paths) > 1:
            yield f"{family} is mapped twice: {' and '.join(paths)}"


def _from_unexpected_places(libraries: Sequence[str], facts: Facts) -> Iterator[str]:
    python, cache = facts.python.value, facts.extension_cache.value
    homes = [cache.path] if cache else []
    if python:
        homes += [python.prefix, os.path.dirname(os.path.dirname(python.include_dir))]
        homes += python.site_dirs
    expected = (*_SYSTEM_FOLDERS, *(os.path.realpath(home) + os.sep for home in homes))
    for path in libraries:
        if not path.startswith(expected) and "/opdoctor-" not in path:
            yield f"{path} is mapped from outside the environment and the system's folders"


def libraries_of(failure: Failure, facts: Facts) -> list[str]:
    if not failure.libraries:
        return []
    odd = [*_mapped_twice(failure.libraries), *_from_unexpected_places(failure.libraries, facts)]
    return odd[:_MOST_LIBRARIES] or ["no library was mapped twice or from an unexpected place"]


def stand_in_for(op: str, trials: Sequence[Trial]) -> list[str]:
    """Says how the stand-in of a crashed op did. If that runs, the machine is not at fault."""
    kernels = [t for t in trials if t.stands_in and t.part == "kernel"]
    on_the_cpu = (t for t in kernels if Requirement.OPENMP in t.requires)
    twin = next((t for t in kernels if t.op == op), None) or next(on_the_cpu, None)
    if (
        twin
        and twin.failure
        and not twin.failure.step.is_build
        and twin.failure.step is not Step.KEEP
    ):
        return [f"the {twin.provider} {twin.op} fails too, so suspect the toolchain or the machine"]
    if twin and twin.reached is Stage.RAN:
        return [
            f"the {twin.provider} {twin.op} survives, so suspect this build rather than the machine"
        ]
    return []


def rebuild_of(trial: Trial) -> str:
    if trial.rebuild is Rebuild.PASSES:
        return "a clean rebuild survives"
    if trial.rebuild is Rebuild.FAILS:
        return "a clean build fails too" if trial.reuses_build else "this was a clean build"
    return "a clean rebuild was not tried: --deep does that"
