"""Ranks the differences between a report that works and one that does not."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from opdoctor.compare.profile import NONE, SIZES, Profile, profile_of, rows, shown
from opdoctor.knowledge.files import read
from opdoctor.model import versions
from opdoctor.model.comparison import Difference

Report = Mapping[str, Any]

_UNSET = "not set"
# These only say where things are installed.
_PLACES = frozenset(
    (
        "PATH",
        "VIRTUAL_ENV",
        "CONDA_PREFIX",
        "TMPDIR",
        "XDG_CACHE_HOME",
        "CUDA_HOME",
        "CUDA_PATH",
        "CUDA_VISIBLE_DEVICES",
        "NVIDIA_VISIBLE_DEVICES",
    )
)
# Two values of these differ in local names alone, so only having one at all tells anything.
_SEARCH_PATHS = frozenset(
    (
        *("TORCH_EXTENSIONS_DIR", "CPATH", "LIBRARY_PATH", "PYTHONPATH", "CUTLASS_PATH"),
        *("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"),
    )
)
# Beyond this, more makes no difference.
_PLENTY = {"shm": 16 << 30, "memlock": 16 << 30, "open_files": 65535}


@cache
def _table() -> dict[str, Mapping[str, str]]:
    return {row["key"]: row for row in read("differences.toml")["difference"]}


def _is_noise(key: str, working: str | int, failing: str | int) -> bool:
    kind, _, name = key.partition(".")
    if kind not in _table() or name in _PLACES:
        return True
    if name in _SEARCH_PATHS:
        return _UNSET not in (working, failing)
    if isinstance(working, int) and isinstance(failing, int) and key in (*SIZES, "open_files"):
        return failing > 0.8 * working or failing >= _PLENTY.get(key, working)
    if key == "cpu_features":
        return set(str(working).split()) <= set(str(failing).split())
    if kind == "packages" or key == "compiler":
        releases = {
            versions.release(str(value).split()[-1])[:2]
            for value in (working, failing)
            if str(value).strip()
        }
        return len(releases) == 1 and str(working)[:3] == str(failing)[:3]
    return failing == "present"  # so the working machine did without


def comparable(profile: Profile) -> Profile:
    """Without what differs between any two machines."""
    names = {key: key.partition(".") for key in profile}
    return {
        key: "set" if name in _SEARCH_PATHS else profile[key]
        for key, (kind, _, name) in names.items()
        if kind in _table() and name not in _PLACES
    }


def _difference(key: str, working: str | int, failing: str | int) -> Difference:
    kind, _, name = key.partition(".")
    row = _table().get(kind, {})
    reason = None if _is_noise(key, working, failing) else row["reason"]
    return Difference(key, name or row["label"], shown(key, working), shown(key, failing), reason)


def profile_differences(working: Profile, failing: Profile) -> list[Difference]:
    if "variables" in working and "variables" in failing:
        unset = {key: _UNSET for key in (*working, *failing) if key.startswith("variables.")}
        working, failing = {**unset, **working}, {**unset, **failing}
    keys = [key for key in working if key in failing and working[key] != failing[key]]
    found = {key: _difference(key, working[key], failing[key]) for key in keys}
    # A toolkit that follows torch's CUDA on both sides is the same difference, not a second one.
    if {"nvcc", "torch_cuda"} <= found.keys() and all(
        p["nvcc"] == p["torch_cuda"] for p in (working, failing)
    ):
        del found["nvcc"]
        cuda = found["torch_cuda"]
        both = " (torch and nvcc)"
        found["torch_cuda"] = replace(
            cuda, working=cuda.working + both, failing=cuda.failing + both
        )
    order = list(_table())

    def place(difference: Difference) -> int:
        kind = difference.key.partition(".")[0]
        is_patch = kind == "torch" and versions.major_minor(
            difference.working
        ) == versions.major_minor(difference.failing)
        return order.index("deepspeed" if is_patch else kind) if difference.reason else len(order)

    return sorted(found.values(), key=place)


def _new_faults(working: Report, failing: Report, severity: str) -> Iterator[Difference]:
    had = {str(f.get("id")) for f in rows(working.get("findings")) if f.get("severity") != "info"}
    for finding in rows(failing.get("findings")):
        cause = str(finding.get("id"))
        if (
            finding.get("severity") == severity
            and cause not in had
            and not finding.get("candidate")
        ):
            reason = str(finding.get("consequence", "Only the failing machine has this finding."))
            label = f"{severity} {cause}"
            yield Difference(f"findings.{cause}", label, NONE, str(finding.get("summary")), reason)


def _broken_ops(working: Report, failing: Report) -> Iterator[Difference]:
    def by_name(report: Report) -> dict[str, Mapping[str, Any]]:
        return {f"{op.get('provider')}/{op.get('name')}": op for op in rows(report.get("ops"))}

    before = by_name(working)
    shown_ids = [f.get("id") for f in rows(failing.get("findings")) if f.get("severity") != "info"]
    for name, op in by_name(failing).items():
        causes = op.get("findings") if isinstance(op.get("findings"), list) else None
        is_new = before.get(name, {}).get("compatible") is True and op.get("compatible") is False
        if is_new and not any(cause in shown_ids for cause in causes or ()):
            why = f"fails ({', '.join(map(str, causes or ['no cause given']))})"
            yield Difference(
                f"ops.{name}", name, "works", why, "It matters if the job uses this op."
            )


def differences(working: Report, failing: Report) -> tuple[list[Difference], list[str]]:
    """With noise last. Also gives the labels of what only one of the two reports tells."""
    profiles = profile_of(working), profile_of(failing)
    found = profile_differences(*profiles)
    ranked = [
        *_new_faults(working, failing, "error"),
        *_new_faults(working, failing, "warning"),
        *(difference for difference in found if difference.reason),
        *_broken_ops(working, failing),
        *(difference for difference in found if not difference.reason),
    ]
    one_sided = profiles[0].keys() ^ profiles[1].keys()
    return ranked, [row["label"] or key for key, row in _table().items() if key in one_sided]


def count_compared(working: Report, failing: Report) -> int:
    """How many values that can matter are in both reports."""
    first, second = (comparable(profile_of(report)) for report in (working, failing))
    return len(first.keys() & second.keys() - {"variables"})  # which only says that they are known
