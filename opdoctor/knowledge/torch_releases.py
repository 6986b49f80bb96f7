"""Look-ups in checks/torch.toml."""

from typing import Any

from opdoctor.model import versions
from opdoctor.toml_files import read


def _look_up(table: str, torch: str, column: str) -> Any:
    rows = read("torch.toml")[table]
    return next((r[column] for r in rows if versions.within(torch, r["since"], r["before"])), None)


def always_cxx11_abi(torch: str) -> bool:
    return versions.within(torch, since=read("torch.toml")["cxx11_abi_since"])


def oldest_gcc(torch: str) -> int | None:
    gcc: int | None = _look_up("gcc_floor", torch, "gcc")
    return gcc


def cuda_builds(torch: str) -> list[str]:
    return list(_look_up("cuda_builds", torch, "cuda") or ())


def all_cuda_builds() -> list[str]:
    rows = read("torch.toml")["cuda_builds"]
    return sorted({build for row in rows for build in row["cuda"]}, key=versions.release)


def lock_is_a_mere_file(torch: str) -> bool:
    return versions.within(torch, before=read("torch.toml")["flock_since"])
