"""The commands in a build.ninja that torch wrote, and ways to vary them."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from opdoctor.children.supervisor import Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.model.arch import Arch
from opdoctor.model.trial import Failure, Step

Flag = tuple[str, ...]  # an option, with its argument where that is a separate word

_WITH_ARGUMENT = frozenset(
    """-c -o -I -D -U -L -MF -isystem -include -ccbin -gencode -Xcompiler -Xptxas -Xcudafe -Xlinker
    --compiler-options --dependency-output --threads --diag-suppress""".split()
)
_DEPENDENCY_FLAGS = ("-MMD", "-MD", "-MF", "--dependency-output", "--generate-dependencies")


@dataclass(frozen=True)
class Command:
    program: tuple[str, ...]  # with ccache in front, if torch put it there
    flags: tuple[Flag, ...]
    source: str = ""  # empty for the link

    @property
    def is_cuda(self) -> bool:
        return self.source.endswith((".cu", ".cuh"))

    def without(self, *prefixes: str) -> tuple[Flag, ...]:
        return tuple(flag for flag in self.flags if not flag[0].startswith(prefixes))

    def has(self, option: str) -> bool:
        return (option,) in self.flags


@dataclass(frozen=True)
class BuildCommands:
    folder: Path
    compiles: tuple[Command, ...]
    link: Command

    def uses(self, option: str) -> bool:
        return any(command.has(option) for command in (*self.compiles, self.link))

    @property
    def archs(self) -> tuple[Arch, ...]:
        words = " ".join(word for c in self.compiles for flag in c.flags for word in flag)
        archs = map(Arch.from_nvcc_name, re.findall(r",code=(\w+)", words))
        return tuple(sorted({arch for arch in archs if arch}))


def argv(program: tuple[str, ...], flags: tuple[Flag, ...], *more: str) -> tuple[str, ...]:
    return (*program, *(word for flag in flags for word in flag), *more)


def _flags(words: Iterator[str]) -> Iterator[Flag]:
    for word in words:
        yield (word, next(words, "")) if word in _WITH_ARGUMENT else (word,)


def parse_command(line: str) -> Command:
    words = shlex.split(line)
    program = tuple(takewhile(lambda word: word[:1] != "-" and not word.endswith(".o"), words))
    flags = [*_flags(iter(words[len(program) :]))]
    source = next((flag[1] for flag in flags if flag[0] == "-c"), "")
    kept = (
        flag
        for flag in flags
        if flag[0] not in ("-c", "-o")
        and not flag[0].startswith(_DEPENDENCY_FLAGS)
        and not (flag[0][:1] != "-" and flag[0].endswith(".o"))
    )
    return Command(program, tuple(kept), source)


def read_commands(
    supervisor: Supervisor, folder: Path, deadline: Deadline
) -> BuildCommands | Failure:
    lines: list[str] = []

    def keep(line: str) -> bool:  # the captured text would lose the middle of a long list
        lines.append(line)
        return False

    outcome = supervisor.run(("ninja", "-t", "commands"), deadline, cwd=folder, line_filter=keep)
    try:
        *compiles, link = map(parse_command, lines if outcome.ok else ())
    except ValueError:  # nothing listed, or quoting that a shell would refuse as well
        return outcome.failure(Step.PREFLIGHT)
    return BuildCommands(folder, tuple(compiles), link)
