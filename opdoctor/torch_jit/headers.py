"""Finds the ops whose sources cannot be preprocessed: a missing header, or an #error.

torch's headers take two seconds per source file, and there are hundreds of files. So all the
sources of all the ops are included into one file, where the header guards make that one pass.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from opdoctor.children import tasks
from opdoctor.children.supervisor import Outcome, Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.files import text_of
from opdoctor.logs.excerpt import clean_lines
from opdoctor.model.trial import Failure, Step
from opdoctor.torch_jit.build_commands import BuildCommands, Command, Flag, argv

Sources = Mapping[str, Sequence[Command]]  # by op

_LOCATION = re.compile(r"(?:In file included from | +from )?(?P<file>/[^:]+):(?P<line>\d+)[:,]")
_INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)')
# One of each is enough, or they would clash.
_SINGLE = ("-DTORCH_EXTENSION_NAME", "-gencode", "-ccbin")


def _standard(command: Command) -> Flag:
    return [(), *(flag for flag in command.flags if flag[0].startswith("-std="))][-1]


def _merged_flags(commands: Sequence[Command]) -> tuple[Flag, ...]:
    first = commands[0]
    singles = [[f for f in first.flags if f[0].startswith(name)][:1] for name in _SINGLE]
    shared = (
        f for command in commands for f in command.without("-O", "-std=", "--threads", *_SINGLE)
    )
    return (*dict.fromkeys(shared), *(flag for one in singles for flag in one), _standard(first))


def _include_chain(output: str) -> list[tuple[str, int]]:
    """The places that led to the first error."""
    chain: list[tuple[str, int]] = []
    for line in clean_lines(output):
        if match := _LOCATION.match(line):
            chain.append((os.path.normpath(match["file"]), int(match["line"])))
        if "error" in line and chain:
            return chain
        if "warning" in line:
            chain = []
    return []


class HeaderCheck:
    def __init__(self, supervisor: Supervisor, compiler: Sequence[str], seconds: float) -> None:
        self._supervisor, self._compiler, self._seconds = supervisor, tuple(compiler), seconds
        self._scans: dict[tuple[Command, ...], dict[Command, set[str]]] = {}

    def failures(self, builds: Mapping[str, BuildCommands]) -> dict[str, Failure]:
        groups: dict[object, dict[str, list[Command]]] = {}
        for op, build in builds.items():
            for command in build.compiles:
                group = groups.setdefault((command.program, _standard(command)), {})
                group.setdefault(op, []).append(command)
        found = tasks.side_by_side(self._check_group, groups.values())
        return {op: failure for failures in found for op, failure in failures.items()}

    def _all_in_one(self, commands: Iterable[Command], suffix: str) -> Path:
        path = self._supervisor.folder("headers") / f"all_sources{suffix}"
        sources = dict.fromkeys(command.source for command in commands)
        path.write_bytes(os.fsencode("".join(f'#include "{source}"\n' for source in sources)))
        return path

    def _preprocess(self, commands: Sequence[Command]) -> Outcome:
        first = commands[0]
        source = self._all_in_one(commands, ".cu" if first.is_cuda else ".cpp")
        # -M skips expanding macros in the text. nvcc would make a pass per target for it.
        mode = ("-E", "-Xcompiler=-M") if first.is_cuda else ("-M",)
        command = argv(first.program, _merged_flags(commands), *mode, str(source), "-o", "output")
        return self._supervisor.run(command, Deadline(self._seconds), cwd=source.parent)

    def _outside_headers(self, commands: Sequence[Command]) -> dict[Command, set[str]]:
        """What each source, with the op's own headers, includes from elsewhere. This is quick."""
        if tuple(commands) not in self._scans:
            own = tuple(f for f in commands[0].flags if f[0].startswith(("-I", "-D", "-U")))
            cuda = ("-D__CUDACC__", "-D__NVCC__") if commands[0].is_cuda else ()
            sources = (command.source for command in commands)
            scan = argv(self._compiler, own, *cuda, "-nostdinc", "-M", "-MG", "-x", "c++", *sources)
            output = self._supervisor.run(scan, Deadline(self._seconds)).output
            rules = [set(rule.split()) for rule in output.replace("\\\n", " ").splitlines()]
            self._scans[tuple(commands)] = {
                command: set().union(*(words for words in rules if command.source in words))
                for command in commands
            }
        return self._scans[tuple(commands)]

    def _failing_alike(self, output: str, pending: Sources) -> dict[str, Command]:
        """Each op's source that includes an outside header through which the error was reached."""
        lines = (
            text_of(file).split("\n")[line - 1 : line] for file, line in _include_chain(output)
        )
        headers = {match[1] for line in lines if line and (match := _INCLUDE.match(line[0]))}
        ops = list(pending) if headers else []
        scans = tasks.side_by_side(lambda op: self._outside_headers(pending[op]), ops, 2)
        return {
            op: command
            for op, scan in zip(ops, scans, strict=True)
            for command, included in scan.items()
            if included & headers
        }

    def _check_group(self, group: Sources) -> dict[str, Failure]:
        pending = dict(group)
        failures: dict[str, Failure] = {}
        while pending:
            outcome = self._preprocess([c for commands in pending.values() for c in commands])
            if outcome.ok:
                break
            if outcome.timed_out:
                return {**failures, **dict.fromkeys(pending, outcome.failure(Step.PREFLIGHT))}
            files = {file for file, _ in _include_chain(outcome.output)}
            sources = [(op, command) for op in pending for command in pending[op]]
            suspect, command = next((s for s in sources if s[1].source in files), sources[0])
            failing = self._failing_alike(outcome.output, pending)
            if suspect not in failing:
                # Mixing the ops' sources and flags may itself be the cause, so it goes alone.
                outcome = self._preprocess(pending[suspect]) if len(pending) > 1 else outcome
                failing = {} if outcome.ok else {suspect: command}
            for op, command in failing.items():  # with a command that the user can run
                own = argv(command.program, command.flags, "-E", command.source)
                failures[op] = replace(outcome.failure(Step.PREFLIGHT), command=own)
            pending = {op: c for op, c in pending.items() if op != suspect and op not in failing}
        return failures
