"""What the user asked for."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from opdoctor.model.arch import Arch
from opdoctor.model.facts import DeepSpeed, Facts
from opdoctor.model.job import NeededOp
from opdoctor.model.trial import Provider
from opdoctor.model.variables import Change
from opdoctor.providers.deepspeed.config.model import Config

# What DS_ACCELERATOR accepts, over all releases.
DEEPSPEED_ACCELERATORS = (
    *("cpu", "cuda", "xpu", "xpu.external", "npu", "mps", "hpu", "mlu", "sdaa", "supa", "klxpu"),
)
ACCELERATORS = (*DEEPSPEED_ACCELERATORS, "rocm")
MOST_RANKS = 1_000_000
LONGEST_TIMEOUT = 7 * 24 * 3600


def checked_timeout(seconds: float) -> float:
    if not 0 < seconds <= LONGEST_TIMEOUT:
        raise ValueError(f"give a number of seconds above 0 and up to {LONGEST_TIMEOUT}")
    return seconds


class Depth(Enum):
    QUICK = "quick"
    DEFAULT = "default"
    DEEP = "deep"
    BUILD = "build"
    CHECK = "check"  # as deep, but it compiles only once nothing else stands in the job's way
    LOG = "log"  # of another machine, so nothing on this one is looked at


@dataclass(frozen=True)
class Request:
    depth: Depth = Depth.DEFAULT
    ops: tuple[str, ...] = ()  # those named by the user
    provider: Provider | None = None
    packages: tuple[str, ...] = ()
    accelerator: str | None = None
    archs: tuple[Arch, ...] = ()
    no_device: bool = False
    python: str | None = None
    timeout: float | None = None
    config: Config | None = None
    params: int | None = None
    gpus: int | None = None  # per node
    nodes: int | None = None
    strict: bool = False
    ignore: tuple[str, ...] = ()  # cause ids
    in_cluster: bool = False  # which tries the collectives itself
    variables: tuple[Change, ...] = ()  # remedies under trial
    implied_ops: tuple[NeededOp, ...] | None = None  # worked out once the accelerator is known

    def time_for(self, default: float) -> float:
        return default if self.timeout is None else self.timeout

    @property
    def selected(self) -> tuple[str, ...] | None:
        """The ops that are examined and needed. None: all are examined, the usual ones needed."""
        if not self.ops and self.implied_ops is None:
            return None
        return tuple(dict.fromkeys([*self.ops, *(op.name for op in self.implied_ops or ())]))

    def examines(self, op: str) -> bool:
        return self.selected is None or op in self.selected

    def is_optional(self, op: str) -> bool:
        optional = (implied.name for implied in self.implied_ops or () if implied.optional)
        return op in optional and op not in self.ops

    @property
    def gpus_asked(self) -> int | None:
        """The GPUs for each node that --gpus names, or else the config."""
        return self.gpus or (self.config.gpus if self.config else None)

    @property
    def demands_proof(self) -> bool:
        return self.depth in (Depth.BUILD, Depth.CHECK)

    @property
    def only_builds(self) -> bool:
        """Such a machine, as in `docker build`, does not show the job's memory, disks or limits."""
        return self.no_device or self.depth is Depth.BUILD

    def deepspeed_in(self, facts: Facts) -> DeepSpeed | None:
        """The DeepSpeed whose ops are examined."""
        return None if self.provider is Provider.BUNDLED else facts.deepspeed.value
