"""The CPU and the vector instructions that ops can use on it."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from opdoctor.children.supervisor import Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.children.worker import run_worker
from opdoctor.files import text_of
from opdoctor.model.facts import Cpu, Fact, known, unknown
from opdoctor.probes import cgroup

_FEATURES = {
    "avx": "AVX",
    "avx2": "AVX2",
    "avx512f": "AVX-512",
    "f16c": "F16C",
    "fma": "FMA",
    "asimd": "NEON",
    "neon": "NEON",
    "sve": "SVE",
}
_VENDORS = {"GenuineIntel": "Intel", "AuthenticAMD": "AMD", "0x41": "Arm", "0x4e": "NVIDIA"}


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, cgroup.core_limit() or sys.maxsize)


def _cpu(vendor: str, model: str, flags: Iterable[str]) -> Cpu:
    present = set(flags)
    features = dict.fromkeys(name for flag, name in _FEATURES.items() if flag in present)
    return Cpu(_VENDORS.get(vendor, vendor), model, tuple(features), usable_cores())


def parse_cpuinfo(text: str) -> Cpu | None:
    fields: dict[str, str] = {}
    for line in text.splitlines():
        name, _, value = line.partition(":")
        fields.setdefault(name.strip(), value.strip())
    flags = fields.get("flags", fields.get("Features"))
    if flags is None:
        return None
    vendor = fields.get("vendor_id") or fields.get("CPU implementer", "")
    return _cpu(vendor, fields.get("model name", ""), flags.split())


def probe_cpu(supervisor: Supervisor, deadline: Deadline) -> Fact[Cpu]:
    if cpu := parse_cpuinfo(text_of(Path("/proc/cpuinfo"))):
        return known(cpu, "/proc/cpuinfo")
    reply = run_worker(supervisor, sys.executable, "workers.cpu_info.probe", {}, deadline)
    if reply.failure:
        return unknown(f"py-cpuinfo failed: {reply.failure.last_words}")
    return known(_cpu(**reply.data), "py-cpuinfo")
