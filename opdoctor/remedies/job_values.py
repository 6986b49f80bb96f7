"""Values for remedies: the job's config, folders, sizes and network."""

from __future__ import annotations

import math

from opdoctor.remedies.situation import Situation, Value

_UNKNOWN_NEED_GIB = 32
_USUAL_PORT = 29500


def config_file(here: Situation) -> str:
    return (here.request.config and here.request.config.file) or "the DeepSpeed config"


def edits(here: Situation) -> str | None:
    return here.finding.details.get("edits")


def nvme_path(here: Situation) -> str | None:
    return here.finding.details.get("nvme_path")


def cores_per_rank(here: Situation) -> str | None:
    return here.finding.details.get("cores")


def gibibytes(here: Situation) -> str:
    return str(
        math.ceil(int(here.finding.details.get("bytes", 0)) / (1 << 30)) or _UNKNOWN_NEED_GIB
    )


def interface(here: Situation) -> str | None:
    return here.finding.details.get("interface")


def port(here: Situation) -> str:
    return here.finding.details.get("port", str(_USUAL_PORT))


def other_port(here: Situation) -> str:
    return str(_USUAL_PORT + 1 + (port(here) == str(_USUAL_PORT + 1)))


def cause(here: Situation) -> str:
    return here.finding.id


VALUES: tuple[Value, ...] = (
    config_file,
    edits,
    nvme_path,
    cores_per_rank,
    gibibytes,
    interface,
    port,
    other_port,
    cause,
)
