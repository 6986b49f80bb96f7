"""A provider that is only a manifest and its check functions."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from opdoctor.children.worker import Reply
from opdoctor.errors import InputError
from opdoctor.knowledge.catalogue import built_in
from opdoctor.knowledge.manifests import Manifest, OpEntry
from opdoctor.model.arch import Arch
from opdoctor.model.diagnosis import Diagnosis
from opdoctor.model.facts import Facts, known
from opdoctor.model.observations import Observations
from opdoctor.model.report import Severity
from opdoctor.model.request import Command, Request
from opdoctor.model.text import counted
from opdoctor.model.trial import (
    NO_DEVICE,
    Failure,
    FailureKind,
    Installed,
    Requirement,
    Stage,
    Step,
    Trial,
)
from opdoctor.probes.origins import installed_origin
from opdoctor.probes.package_files import find_package
from opdoctor.providers.api import Provider
from opdoctor.rules.need import fits_the_accelerator
from opdoctor.rules.observed import diagnose
from opdoctor.rules.rulebook import Record
from opdoctor.trials.context import Context
from opdoctor.trials.replies import NOT_CHECKED, after, examined

_REQUIREMENTS = {
    "torch": (Requirement.TORCH,),
    "device": (Requirement.DEVICE, Requirement.CUDA_ACCELERATOR),
}


def _was_not_found(module: str, error: str) -> bool:
    parent, _, name = map(re.escape, module.rpartition("."))
    as_a_name = f"cannot import name '{name}' from (partially initialized module )?'{parent}'"
    return f"No module named '{module}'" in error or bool(re.search(as_a_name, error))


class DeclaredProvider(Provider):
    takes_bare_names = False

    def __init__(self, manifest: Manifest, path: Path, *, is_given: bool = False) -> None:
        """Makes the provider. If it `is_given` by --provider-file, its ops are needed."""
        super().__init__(manifest)
        self.path, self._is_given = path, is_given
        self._ops = {op.name: op for op in manifest.op}
        self.trial_rules, self.common_ops = (self._refused_gpus,), list(self._ops)

    def detect(self, facts: Facts, request: Request, folders: Mapping[str, str]) -> Facts:
        python, variables = facts.python.value, facts.environment.value or {}
        names = self.manifest.distributions
        found = {n: o for n in names if python and (o := installed_origin(n, python, variables))}
        every = {**found, **(facts.origins.value or {})}
        return Facts(origins=known(every, "package metadata")) if found else Facts()

    def _package(self, facts: Facts) -> str | None:
        origins = facts.origins.value or {}
        return next((name for name in self.manifest.distributions if name in origins), None)

    def is_installed(self, facts: Facts) -> bool:
        return self._is_given or not self.manifest.distributions or bool(self._package(facts))

    def _is_named(self, request: Request) -> bool:
        is_chosen = request.provider == self.name or (self._is_given and not request.provider)
        return is_chosen or bool(request.named_ops_of(self.name))

    def is_examined(self, facts: Facts, request: Request) -> bool:
        is_open = request.command is Command.REPORT and request.selected is None
        is_wanted = self._is_named(request) or (is_open and not request.provider)
        return is_wanted and self.is_installed(facts)

    def is_needed(self, trial: Trial, record: Record) -> bool:
        if trial.op in record.request.named_ops_of(self.name):
            return True
        # With nothing but GPU ops and no GPU, leaving them out would pass a gate on no proof.
        has_no_other = all("device" in op.requires for op in self.manifest.op)
        fits = has_no_other or fits_the_accelerator(trial, record.facts)
        return self._is_named(record.request) and fits

    def _gpus_too_old(self, op: OpEntry, facts: Facts, request: Request) -> list[Arch]:
        least, nvidia = Arch.parse(op.min_capability or ""), facts.nvidia.value
        gpus = nvidia.capabilities if nvidia and facts.on_cuda and not request.no_device else ()
        return [gpu for gpu in gpus if least and gpu < least]

    def _refused_gpus(self, trial: Trial, facts: Facts, request: Request) -> Iterator[Diagnosis]:
        op = self._ops[trial.op]
        for gpu in self._gpus_too_old(op, facts, request):
            summary = (
                f"{self.title}'s {op.name} needs capability {op.min_capability}; a GPU has {gpu}"
            )
            yield Diagnosis("kernel-arch-mismatch", summary, (), {"refusal": op.name}, stage=None)

    def _untried(self, op: OpEntry, context: Context) -> Trial:
        """Makes an op's row. Its note is empty unless there is a reason not to try it."""
        on_device, facts, request = "device" in op.requires, context.facts, context.request
        note = context.skip_reason(needs_cuda=on_device) or ""
        if not note and "torch" in op.requires and (context.torch_failure or not facts.torch.value):
            note = "needs torch"
        elif not note and self._gpus_too_old(op, facts, request):
            note = f"needs capability {op.min_capability}"
        is_missing = self.manifest.distributions and not self._package(facts)
        requires = (each for name in op.requires for each in _REQUIREMENTS[name])
        return Trial(
            self.name,
            op.name,
            "kernel",
            frozenset({Requirement.PYTHON, *requires}),
            goal=Stage.RAN if op.check and not (on_device and request.no_device) else Stage.LOADED,
            installed=Installed.NO if is_missing else Installed.PREBUILT,
            note=note,
            reuses_build=True,
            package=self._package(facts),
        )

    def _run(self, ops: Sequence[OpEntry], context: Context) -> Reply:
        gpu = f"cuda:{context.devices[0]}" if context.devices else None
        deadline = context.deadline()
        orders = [
            {
                **{key: getattr(op, key) for key in ("name", "binary", "check", "tolerance")},
                "device": gpu if "device" in op.requires else "cpu",
            }
            for op in ops
        ]
        arguments = {
            "folder": str(self.path.parent),
            "modules": self.manifest.modules,
            "ops": orders,
            "torch": any("torch" in op.requires for op in ops),
        }
        steps = 0

        def allow_time_for_each_step(reply: Reply, _: str) -> None:
            nonlocal steps
            if len(reply.steps) > steps:
                steps = len(reply.steps)
                deadline.restart(deadline.seconds)

        task = "workers.declared.prove"
        return context.run_as_a_job(task, arguments, deadline, on_news=allow_time_for_each_step)

    def _replies(self, ops: list[OpEntry], context: Context) -> Iterator[tuple[int, Reply]]:
        """Gives each op's count of right elements, and its reply. A failure starts a new worker."""
        while ops:
            reply = self._run(ops, context)
            compared = reply.data.get("compared", [])
            yield from ((count, Reply(reply.data)) for count in compared)
            ops = ops[len(compared) :]
            has_started = Step.LOAD in reply.steps
            yield from [(0, reply)] * len(ops[:1] if has_started else ops)
            ops = ops[1:] if has_started else []

    def _file_of(self, op: OpEntry, facts: Facts) -> str | None:
        """The file of an op's binary, as its installed package lists it."""
        python, package = facts.python.value, self._package(facts)
        if op.binary and package and python:
            with contextlib.suppress(InputError):
                files = find_package(package, python, facts.environment.value or {})
                return next((p for p, name in files.binaries.items() if name == op.binary), None)
        return None

    def _after(self, trial: Trial, compared: int, reply: Reply, context: Context) -> Trial:
        op = self._ops[trial.op]
        if reply.failure and reply.failure.kind is FailureKind.BAD_CHECK:
            return replace(trial, failure=reply.failure, note="its check is wrong")
        if path := self._file_of(op, context.facts):
            trial = replace(trial, artefact=path, binaries=(examined(context, path, reply),))
        if reply.failure:
            return after(trial, reply)
        if compared:
            return replace(trial, reached=Stage.RAN, note=f"{counted(compared, 'value')} compared")
        note = NO_DEVICE if op.check else NOT_CHECKED
        return replace(trial, reached=Stage.LOADED, note=note, awaits_device=bool(op.check))

    def prove(self, context: Context) -> Observations:
        names = context.request.named_ops_of(self.name) or self._ops
        trials = {name: self._untried(self._ops[name], context) for name in names}
        ready = [self._ops[name] for name, trial in trials.items() if not trial.note]
        context.progress(self.title, "running", brief=True)
        for op, (compared, reply) in zip(ready, self._replies(ready, context), strict=True):
            trials[op.name] = self._after(trials[op.name], compared, reply, context)
        context.progress(self.title, None)
        return Observations(tuple(trials.values()))

    def _absence(self, trial: Trial, failure: Failure, facts: Facts) -> Diagnosis | None:
        """Diagnoses a failure that is for lack of the package, or of one of its binaries."""
        said, binaries = failure.last_words, [op for op in self.manifest.op if op.binary]
        own = (*self.manifest.modules, *(op.binary or "" for op in binaries))
        is_gone = any(_was_not_found(name.partition(".")[0], said) for name in own)
        if is_gone and trial.installed is Installed.NO and (python := facts.python.value):
            name = self.manifest.distributions[0]
            summary = f"{name} is not installed for {python.executable}"
            return Diagnosis("python-dependency-mismatch", summary, (said,), {"uninstalled": name})
        unbuilt = (op for op in binaries if _was_not_found(op.binary or "", said))
        # A file that the package lists and has lost is a damaged install, which a rule finds.
        if failure.kind is FailureKind.NOT_COMPILED or any(
            not self._file_of(op, facts) for op in unbuilt
        ):
            return Diagnosis("op-not-built", f"{self.title} lacks its compiled code", (said,))
        return None

    def diagnose(self, trial: Trial, failure: Failure, record: Record) -> Diagnosis:
        subject = f"{self.title}'s {trial.op}"
        if failure.kind is FailureKind.BAD_CHECK:
            summary = f"The check of {subject} is wrong: {failure.last_words}"
            diagnosis = Diagnosis("provider-broken", summary, (str(self.path),), certain=False)
        elif absence := self._absence(trial, failure, record.facts):
            diagnosis = replace(absence, observed=True)
        else:  # its own signatures are for its own output, and can never misread another's
            catalogue = built_in().extended({self.path: self.manifest})
            diagnosis = diagnose(subject, failure, record.facts, catalogue, is_name=True)
        details = {**diagnosis.details, "declared": self.name}
        return replace(diagnosis, details=details, otherwise=Severity.WARNING)


class BrokenProvider(DeclaredProvider):
    """Takes the place of a provider whose manifest cannot be used, and has one finding to give."""

    def __init__(self, name: str, path: Path, problem: str, *, is_given: bool) -> None:
        super().__init__(Manifest(api=1, name=name), path, is_given=is_given)
        self.fault_in_given_file = problem if is_given else None
        summary = f"The manifest of {name} is wrong"
        fault = Diagnosis("provider-broken", summary, (problem,), stage=None, certain=False)
        self.trial_rules = (lambda *_: [replace(fault, otherwise=Severity.WARNING)],)

    def _is_named(self, request: Request) -> bool:
        # Its name is only a guess, so it may be the one that --provider means.
        return self._is_given or super()._is_named(request)

    def may_have_other_ops(self, *, is_named: bool) -> bool:
        return is_named or self._is_given

    def prove(self, context: Context) -> Observations:
        names = context.request.named_ops_of(self.name) or [self.name]
        note = "its manifest is wrong"
        rows = (Trial(self.name, name, "kernel", frozenset(), note=note) for name in names)
        return Observations(tuple(rows))
