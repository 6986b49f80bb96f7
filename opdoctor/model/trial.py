"""The record of trying one op."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from opdoctor.model.arch import Arch
from opdoctor.model.disk import Binary, BuildFolder
from opdoctor.privacy.secrets import shortened

NO_DEVICE = "built, not run: no device"


class Provider(Enum):
    BUNDLED = "bundled"
    DEEPSPEED = "deepspeed"
    PACKAGE = "package"  # one named by --package, whose binaries are examined as if they were ops


class Stage(Enum):
    """The last stage that an op passed."""

    NONE = "none"
    PREFLIGHT = "preflight"
    BUILT = "built"
    LOADED = "loaded"
    RAN = "ran"

    @property
    def rank(self) -> int:
        return list(Stage).index(self)


class Installed(Enum):
    PREBUILT = "prebuilt"
    CACHED = "cached"
    NO = "no"


class Requirement(Enum):
    """Something that an op depends on. Rules name the need that a fault takes away."""

    PYTHON = auto()
    COMPILER = auto()
    OPENMP = auto()
    LIBAIO = auto()
    CUDA_ACCELERATOR = auto()
    NVCC = auto()
    TARGET_ARCHS = auto()  # compiled for exactly Facts.target_archs
    DEVICE = auto()
    TORCH = auto()
    TORCH_BUILD = auto()  # building through torch.utils.cpp_extension
    TORCH_CUDA_BUILD = auto()
    DEEPSPEED = auto()
    JIT_ARCHS = auto()  # GPU architectures that DeepSpeed's JIT will take


class Step(Enum):
    """What was under way when a trial failed."""

    START = "start"
    IMPORT = "import"
    PREFLIGHT = "preflight"
    COMPILE = "compile"
    LINK = "link"
    LOAD = "load"
    RUN = "run"
    COMPARE = "compare"
    EXIT = "exit"
    KEEP = "keep"

    @property
    def is_build(self) -> bool:
        return self in (Step.PREFLIGHT, Step.COMPILE, Step.LINK)


class FailureKind(Enum):
    ERROR = "error"
    SIGNAL = "signal"
    TIMEOUT = "timeout"
    WRONG_RESULT = "wrong-result"


@dataclass(frozen=True)
class Failure:
    step: Step
    ending: FailureKind
    output: str
    command: tuple[str, ...] = ()
    activity: str = ""  # what the step was doing, such as "the avx2 variant"
    signal: str | None = None
    out_of_memory: bool = False  # the kernel's OOM killer struck while it ran
    seconds: float = 0.0
    libraries: tuple[str, ...] = ()  # those mapped in the worker, as last reported

    @property
    def last_words(self) -> str:
        """One line on how it ended."""
        if self.ending is FailureKind.TIMEOUT:
            return f"no answer within {self.seconds:g} s"
        if self.signal:
            return f"killed by {self.signal}"
        return shortened(self.output.strip().rpartition("\n")[2], 300)


class Rebuild(Enum):
    """What a build from nothing did, for an op that failed after it was built."""

    NOT_TRIED = auto()
    PASSES = auto()
    FAILS = auto()


@dataclass(frozen=True, eq=False)
class Trial:
    """One op, or one part of an op that has several."""

    provider: Provider
    op: str
    part: str
    needs: frozenset[Requirement]
    goal: Stage = Stage.RAN  # reaching this proves it
    reached: Stage = Stage.NONE
    installed: Installed = Installed.NO
    failure: Failure | None = None
    note: str = ""  # what was proven, or why it stopped with no failure
    artefact: str | None = None
    cache_damage: str | None = None  # why a kept copy was not usable
    reuses_build: bool = False  # the job would load what is on disk, with no compile
    folders: tuple[BuildFolder, ...] = ()  # those in the user's cache that the job would use
    binaries: tuple[Binary, ...] = ()
    alternatives: tuple[Binary, ...] = ()  # of the same package, which it may use instead
    archs: tuple[Arch, ...] = ()  # those that the job would compile it for
    rebuild: Rebuild = Rebuild.NOT_TRIED
    tied_to_this_cpu: bool = False
    lacks_gpu_support: bool = False  # built without it, only because no GPU is visible here

    @property
    def key(self) -> tuple[Provider, str]:
        return self.provider, self.op

    @property
    def proven(self) -> bool:
        return self.failure is None and self.reached.rank >= self.goal.rank


@dataclass(frozen=True)
class Observations:
    """Everything that was tried. The failures here belong to no single op."""

    trials: tuple[Trial, ...] = ()
    torch_import: Failure | None = None
    deepspeed_import: Failure | None = None
    canary: Failure | None = None
