"""Where an installed package came from, and what can install packages beside it."""

from dataclasses import dataclass
from enum import Enum


class Source(Enum):
    INDEX = "index"  # by name. Which index that was is recorded nowhere.
    CONDA = "conda"
    SYSTEM = "system"  # apt, dnf and their like
    FOLDER = "folder"
    EDITABLE = "editable"
    URL = "url"  # a repository, a wheel or an archive of sources
    UNRECORDED = "unrecorded"  # such as a checkout on PYTHONPATH


@dataclass(frozen=True)
class Origin:
    name: str  # canonical, as in flash-attn
    version: str | None
    source: Source
    location: str | None = None  # the folder, the URL as pip takes it, or conda's channel
    conda_package: str | None = None  # as NAME=VERSION=BUILD
    target: str | None = None  # the folder on PYTHONPATH that has it, outside the environment


@dataclass(frozen=True)
class Installer:
    program: tuple[str, ...]  # such as `python -m pip` or `uv pip`
    options: tuple[str, ...] = ()  # those that tell it which environment is meant
    obstacle: str | None = None  # why it cannot be run as things are

    @property
    def is_uv(self) -> bool:
        return "-m" not in self.program
