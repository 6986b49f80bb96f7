"""Asks py-cpuinfo, which takes over a second, on systems that have no /proc/cpuinfo."""

from __future__ import annotations

from .channel import Channel


def probe(channel: Channel) -> None:
    import cpuinfo

    info = cpuinfo.get_cpu_info()
    channel.report(
        vendor=info.get("vendor_id_raw", ""),
        model=info.get("brand_raw", ""),
        flags=info.get("flags", []),
    )
