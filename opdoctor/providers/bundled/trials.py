"""Takes the bundled ops through compile, load, run and compare.

Every trial compiles afresh, even when a build is cached: only that shows that the compiler works.
"""

import platform
import threading
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

from opdoctor.children import tasks
from opdoctor.children.supervisor import Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.children.worker import Reply
from opdoctor.model.arch import Arch
from opdoctor.model.facts import ArchOrigin, Facts
from opdoctor.model.request import Command, Request
from opdoctor.model.trial import NO_DEVICE, Failure, FailureKind, Installed, Stage, Step, Trial
from opdoctor.providers.bundled import recipes
from opdoctor.providers.bundled.builder import build
from opdoctor.providers.bundled.cache import Cache, Entry, toolchain_digest
from opdoctor.providers.bundled.ops import PARTS, BundledPart
from opdoctor.providers.bundled.recipes import Recipe
from opdoctor.resources import cache_home
from opdoctor.trials.context import Context


class BundledTrials:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._facts: Facts = context.facts
        self._request: Request = context.request
        self._supervisor: Supervisor = context.supervisor
        self._cache = Cache(cache_home(), platform.machine())
        self._builds: dict[str, Future[Path | Failure]] = {}
        self._lock = threading.Lock()

    def run(self) -> list[Trial]:
        parts = [
            part
            for part in PARTS
            if self._request.examines("bundled", part.op)
            and (self._facts.on_cuda or not part.only_on_cuda)
        ]
        return tasks.side_by_side(self._try, parts)

    def _try(self, part: BundledPart) -> Trial:
        recipe = self._recipe(part.library)
        entry = self._cached(part, recipe)
        trial = Trial("bundled", part.op, part.name, part.requires, stands_in=True)
        if part.is_cuda and self._request.no_device:
            trial = replace(trial, goal=Stage.LOADED)
        if entry and entry.library:
            trial = replace(trial, installed=Installed.CACHED, artefact=str(entry.path))
        elif entry:
            trial = replace(trial, cache_damage=f"{entry.path} fails its checksum")

        skip_reason = self._context.skip_reason(needs_cuda=part.is_cuda)
        if skip_reason or recipe is None:
            return replace(trial, note=skip_reason or "not tried")
        try:
            return self._prove(trial, part, recipe, entry)
        finally:
            self._context.progress(part.label, None)

    def _prove(self, trial: Trial, part: BundledPart, recipe: Recipe, entry: Entry | None) -> Trial:
        deadline = self._context.deadline()
        brief = self._request.command is Command.CHECK
        self._context.progress(part.label, "compiling", brief=brief)
        library = self._build(recipe, deadline)
        if isinstance(library, Failure):
            return replace(trial, failure=library)
        arguments = self._arguments(part, library, deadline)
        if arguments is None:
            return replace(trial, reached=Stage.BUILT, note="not run: it needs the CPU kernel")

        self._context.progress(part.label, "running", brief=brief)
        reply = self._exercise(part, library, arguments, deadline)
        if reply.failure:
            reached = Stage.LOADED if reply.passed(Step.LOAD) else Stage.BUILT
            return replace(trial, reached=reached, failure=reply.failure)
        if reply.passed(Step.COMPARE):
            trial = replace(trial, reached=Stage.RAN, note=reply.data["note"])
        else:
            trial = replace(trial, reached=Stage.LOADED, note=NO_DEVICE, awaits_device=True)

        if self._request.command is Command.BUILD:
            return self._keep(trial, part, recipe, library)
        if entry and entry.library and not self._same_bytes(entry, library):
            failure = self._exercise(part, entry.path, arguments, deadline).failure
            if failure:
                damage = f"{entry.path} fails where a fresh build passes: {failure.last_words}"
                return replace(trial, installed=Installed.NO, artefact=None, cache_damage=damage)
        return trial

    @staticmethod
    def _same_bytes(entry: Entry, library: Path) -> bool:
        return entry.library == library.read_bytes()

    def _recipe(self, library: str) -> Recipe | None:
        """Gives the commands that build a library, or None when a tool is missing."""
        compiler, toolkit = self._facts.compiler.value, self._facts.toolkit
        if compiler is None:
            return None
        if library == "cpu_optimizers":
            return recipes.cpu_optimizers(compiler, platform.machine())
        if library == "async_io":
            return recipes.async_io(compiler)
        if not (toolkit and toolkit.version and self._archs):
            return None
        cc = self._facts.variable("CC")
        return recipes.cuda_library(library, compiler, toolkit, self._archs, cc)

    @property
    def _archs(self) -> tuple[Arch, ...]:
        target = self._facts.target_archs.value
        return target.archs if target else ()

    def _toolchain(self, part: BundledPart, recipe: Recipe) -> str:
        facts = self._facts
        versions = [facts.compiler.value, facts.host.value and facts.host.value.libc]
        if part.is_cuda and facts.toolkit:
            versions += [facts.toolkit.version, facts.nvcc_host_compiler.value]
            versions += map(facts.variable, ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"))
        return toolchain_digest(recipe, versions)

    def _cached(self, part: BundledPart, recipe: Recipe | None) -> Entry | None:
        target = self._facts.target_archs.value
        # Nobody asked for the default architectures, so a build for any others counts.
        asked = part.is_cuda and target is not None and target.origin is not ArchOrigin.DEFAULT
        toolchain = self._toolchain(part, recipe) if recipe else None
        return self._cache.find(part.label, toolchain, self._archs if asked else ())

    def _build(self, recipe: Recipe, deadline: Deadline) -> Path | Failure:
        with self._lock:
            if recipe.name not in self._builds:
                self._builds[recipe.name] = tasks.start(build, self._supervisor, recipe, deadline)
        return self._builds[recipe.name].result()

    def _arguments(
        self, part: BundledPart, library: Path, deadline: Deadline
    ) -> dict[str, Any] | None:
        """The worker's arguments besides the library, or None if it cannot be run."""
        if part.rules:
            return {"rules": part.rules}
        if not part.is_cuda:
            return {"folder": str(library.parent)}
        arguments: dict[str, Any] = {"devices": self._context.devices}
        if part.name == "copy_back":
            recipe = self._recipe("cpu_optimizers")
            kernel = recipe and self._build(recipe, deadline)
            if not isinstance(kernel, Path):
                return None
            arguments["kernel"] = str(kernel)
        return arguments

    def _exercise(
        self, part: BundledPart, library: Path, arguments: dict[str, Any], deadline: Deadline
    ) -> Reply:
        arguments = {"library": str(library), **arguments}
        return self._context.run(f"providers.bundled.worker.{part.task}", arguments, deadline)

    def _keep(self, trial: Trial, part: BundledPart, recipe: Recipe, library: Path) -> Trial:
        archs = self._archs if part.is_cuda else ()
        try:
            path = self._cache.publish(part.label, self._toolchain(part, recipe), archs, library)
        except OSError as error:
            complaint = f"cannot write to {self._cache.folder}: {error.strerror}"
            return replace(trial, failure=Failure(Step.KEEP, FailureKind.ERROR, complaint))
        return replace(trial, installed=Installed.CACHED, artefact=str(path), cache_damage=None)
