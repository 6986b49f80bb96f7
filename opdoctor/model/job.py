"""The job that a config and a model size describe: what it needs, and what was found for it."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class JobFile:
    """What any config tells. The provider that reads one returns a subclass with the rest."""

    path: str | None = None  # as the user gave it; None for a mapping
    gpus: int | None = None  # per node
    nodes: int | None = None


@dataclass(frozen=True)
class NeededOp:
    name: str
    why: str
    optional: bool = False  # the job goes on without it, where its provider has none or refuses it


@dataclass(frozen=True)
class Demand:
    """Bytes for the model's states. Activations come on top."""

    least: int
    likely: int  # with buffers, and the copies made while the model loads
    limit: int | None = None  # what this machine has


@dataclass(frozen=True)
class Footprint:
    params: int
    gpus: int  # per node
    nodes: int
    host: Demand  # per node
    gpu: Demand | None  # per GPU; None on the CPU accelerator
    nvme: Mapping[str, int]  # per node, by offload key
    pinned: int  # per node
    step_seconds: float | None = None  # of the CPU optimizer, at the speed that was measured


@dataclass(frozen=True)
class Job:
    config: str | None
    summary: str
    ops: tuple[NeededOp, ...] = ()
    footprint: Footprint | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class RejectedKey:
    key: str  # dotted
    message: str


@dataclass(frozen=True)
class ConfigReading:
    """What the library that reads it made of the config."""

    rejected: tuple[RejectedKey, ...] = ()
    ignored: tuple[str, ...] = ()
    cpu_lacks_fp16: bool = False  # and the accelerator is the CPU


@dataclass(frozen=True)
class SwapFolder:
    path: str
    problem: str | None = None
    exists: bool = True
    free: int | None = None
    file_system: str | None = None
    round_trip: str | None = None  # how the data went, once it has come back whole
