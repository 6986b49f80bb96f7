"""RAM, shared memory and resource limits."""

import shutil
import sys

import psutil

from opdoctor.model.facts import Fact, Limits, Memory, Space, absent, known, unknown
from opdoctor.probes import cgroup


def probe_memory() -> Fact[Memory]:
    ram = psutil.virtual_memory()
    limit = cgroup.memory_limit()
    if limit is None or limit.limit >= ram.total:
        return known(Memory(ram.total, ram.available), "the kernel")
    available = min(ram.available, limit.available)
    return known(Memory(ram.total, available, limit.limit), "the kernel and the cgroup")


def probe_shm(system: str) -> Fact[Space]:
    if system != "Linux":
        return unknown("only Linux has it")
    try:
        usage = shutil.disk_usage("/dev/shm")
    except FileNotFoundError:
        return absent("/dev/shm does not exist")
    if usage.total == 0:  # a tmpfs mounted with size=0, or a ramfs
        return unknown("it is mounted with no size limit")
    return known(Space(usage.total, usage.free), "statvfs")


def probe_limits() -> Fact[Limits]:
    if sys.platform == "win32":
        return unknown("Windows has no such limits")
    import resource

    limits = (
        *resource.getrlimit(resource.RLIMIT_MEMLOCK),
        *resource.getrlimit(resource.RLIMIT_NOFILE),
    )
    return known(Limits(*(None if n == resource.RLIM_INFINITY else n for n in limits)), "getrlimit")
