"""What torch's files say about its build."""

import re
from pathlib import Path

from opdoctor.files import text_of
from opdoctor.knowledge import torch_releases
from opdoctor.model.arch import Arch
from opdoctor.model.facts import Fact, Torch, absent, known
from opdoctor.probes.python_literals import assigned_literals


def _cxx11_abi(folder: Path, version: str) -> bool | None:
    config = text_of(folder / "share/cmake/Torch/TorchConfig.cmake")
    if match := re.search(r"_GLIBCXX_USE_CXX11_ABI=([01])", config):
        return match[1] == "1"
    is_linux = (folder / "lib/libc10.so").exists()
    return True if is_linux and torch_releases.always_cxx11_abi(version) else None


def _jit_archs(folder: Path) -> tuple[Arch, ...] | None:
    """The closed list against which this release checks TORCH_CUDA_ARCH_LIST."""
    source = text_of(folder / "utils/cpp_extension.py")
    listing = re.search(r"^ +supported_arches = \[([^\]]*)\]", source, re.M)
    archs = map(Arch.parse, re.findall(r"[\d.]+[af]?", listing[1]) if listing else ())
    return tuple(sorted(arch for arch in archs if arch)) or None


def probe_torch(folder: str | None) -> Fact[Torch]:
    if folder is None:
        return absent("not installed")
    literals = assigned_literals(text_of(Path(folder, "version.py")))
    build = {name: str(literals[name]) for name in ("cuda", "hip", "xpu") if literals.get(name)}
    version = str(literals.get("__version__", ""))
    torch = Torch(
        version=version or "of unknown version",
        path=folder,
        cuda=build.get("cuda"),
        hip=build.get("hip"),
        xpu=build.get("xpu"),
        cxx11_abi=_cxx11_abi(Path(folder), version),
        jit_archs=_jit_archs(Path(folder)) if "cuda" in build else None,
    )
    return known(torch, "torch/version.py" if version else "torch/version.py is unreadable")
