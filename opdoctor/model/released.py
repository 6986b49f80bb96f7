"""What the first release made public in a form that the rest of opdoctor has since outgrown."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import ClassVar

from opdoctor.model.request import Command, Request

# What --accelerator takes. All but the last are what DS_ACCELERATOR accepts, over all releases.
ACCELERATORS = "cpu cuda xpu xpu.external npu mps hpu mlu sdaa supa klxpu rocm".split()


class ProviderName(str):
    """A provider's name that also behaves as a member of the enum that it used to be."""

    BUNDLED: ClassVar[ProviderName]
    DEEPSPEED: ClassVar[ProviderName]
    PACKAGE: ClassVar[ProviderName]
    _made: ClassVar[dict[str, ProviderName]] = {}

    def __new__(cls, value: str) -> ProviderName:  # one object for each name, so that `is` works
        return cls._made.setdefault(str(value), super().__new__(cls, value))

    @property
    def value(self) -> str:
        return str(self)

    @property
    def name(self) -> str:
        return self.upper()

    @property
    def is_listed_apart(self) -> bool:
        """Whether its rows go into a report's `packages`, and not into its `ops`."""
        return self is self.PACKAGE


ProviderName.BUNDLED = ProviderName("bundled")
ProviderName.DEEPSPEED = ProviderName("deepspeed")
ProviderName.PACKAGE = ProviderName("package")


class ReportDepth(Enum):
    """A report's `depth`, which is the command for every command but `report`."""

    QUICK = "quick"
    DEFAULT = "default"
    DEEP = "deep"
    BUILD = "build"
    CHECK = "check"
    LOG = "log"

    @classmethod
    def of(cls, request: Request) -> ReportDepth:
        return cls((request.depth if request.command is Command.REPORT else request.command).value)

    @property
    def command(self) -> Command:
        return next((each for each in Command if each.value == self.value), Command.REPORT)


@dataclass(frozen=True)
class DeepSpeed:
    """The value of `facts.deepspeed`. Only its provider fills it in or reads it."""

    version: str
    path: str
    # What its installer recorded.
    recorded_ops: tuple[str, ...] = ()
    prebuilt_ops: tuple[str, ...] = ()
    built_for: str | None = None  # an accelerator
    built_with_torch: str | None = None
    built_with_cuda: str | None = None
    accelerator: str | None = None  # its own choice, known once it has been imported
