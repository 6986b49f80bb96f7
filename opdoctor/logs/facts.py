"""The facts that a log states about the machine that wrote it."""

from __future__ import annotations

import re
from typing import Any

from opdoctor.cuda import tables
from opdoctor.knowledge import packages
from opdoctor.logs.reading import Reading
from opdoctor.model.arch import Arch
from opdoctor.model.facts import (
    Accelerator,
    Compiler,
    Cpu,
    DeepSpeed,
    Fact,
    Facts,
    Gpu,
    GpuState,
    Host,
    Nvidia,
    Python,
    Space,
    Tool,
    Toolkit,
    Torch,
    absent,
    known,
    unknown,
)
from opdoctor.model.origin import Installer, Origin, Source

UNKNOWN_VERSION = "of unknown version"
_NOT_SAID = unknown("the log does not say")
_VECTOR_FLAGS = ("avx", "avx2", "avx512f")
_ENVIRONMENT_FOLDER = re.compile(r"/(\.?(virtual|v)?envs/[^/]+|\.?venv|\w*(conda|forge)\d?)$")
# An egg in site-packages, such as deepspeed-0.14.0-py3.9.egg, was built from a checkout.
_OF_AN_INSTALLER = re.compile(r"(site|dist)-packages[/\\](?!deepspeed-)|[/\\](pip-|uv[/\\])")
_DISTRIBUTIONS = {"red": "rhel", "rocky": "rhel", "almalinux": "rhel", "amazon": "amzn"}


def op_rows(reading: Reading) -> dict[str, tuple[bool, bool]]:
    """ds_report's table: whether each op is prebuilt, and whether it says OKAY."""
    rows: dict[str, tuple[bool, bool]] = {}
    for row, _ in reading.found("op_row"):
        rows.setdefault(row.split()[0], ("[YES]" in row, "[OKAY]" in row))
    return rows


def _said(value: object, reading: Reading, *names: str) -> Fact[Any]:
    lines = [line for name in names for _, line in reading.found(name)[:1]]
    return known(value, f"line {lines[0].number} of the log") if value and lines else _NOT_SAID


def _dotted(digits: str) -> str:
    return digits if "." in digits else f"{digits[:-1]}.{digits[-1]}"


def _torch(reading: Reading) -> Torch | None:
    """None unless the log tells its kind of build, or it would pass for one without CUDA."""
    version, hip = reading.value("torch") or UNKNOWN_VERSION, reading.value("torch_hip")
    tagged = re.search(r"\+(?:cu(\d{2,3})|cpu)", version)
    stated = reading.value("torch_cuda")
    if not (tagged or stated or hip):
        return None
    build = tagged[1] if tagged else None if stated == "None" else stated
    listed = map(Arch.from_nvcc_name, (reading.value("torch_archs") or "").split())
    archs = tuple(arch for arch in listed if arch) or None
    site = reading.value("site")
    return Torch(
        version, f"{site}/torch" if site else "", build and _dotted(build), hip, archs=archs
    )


def _deepspeed(reading: Reading) -> DeepSpeed | None:
    version, rows, site = reading.value("deepspeed"), op_rows(reading), reading.value("site")
    if not (version or rows):
        return None
    built_with = [reading.value(name) for name in ("built_with_torch", "built_with_cuda")]
    return DeepSpeed(
        version or UNKNOWN_VERSION,
        f"{site}/deepspeed" if site else "",
        recorded_ops=tuple(sorted(rows)),
        prebuilt_ops=tuple(sorted(name for name, (prebuilt, _) in rows.items() if prebuilt)),
        built_with_torch=None if built_with[0] == "0.0" else built_with[0],
        built_with_cuda=None if built_with[1] == "0.0" else built_with[1],
    )


def _toolkits(reading: Reading) -> Fact[tuple[Toolkit, ...]]:
    version, home = reading.value("nvcc"), reading.value("cuda_home") or "an unnamed folder"
    if version is None:
        return _NOT_SAID
    if not version[0].isdigit():
        return absent("ds_report finds no nvcc")
    archs, max_gcc = tables.archs_of(version), tables.newest_host_compiler(version, "gcc")
    toolkit = Toolkit(
        home, "the log", True, "nvcc", version, root=home, archs=archs, max_gcc=max_gcc
    )
    return _said((toolkit,), reading, "nvcc")


def _nvidia(reading: Reading) -> Nvidia | None:
    driver, supported = reading.value("driver"), reading.value("driver_cuda")
    if supported and supported.isdigit():  # as the driver's API gives it
        supported = f"{int(supported) // 1000}.{int(supported) % 1000 // 10}"
    names = [name for name, _ in reading.found("gpu")]
    if not (names or driver or supported):
        return None
    capability = Arch.from_nvcc_name(reading.value("capability") or "")
    gpus = tuple(Gpu(name, capability, index=n) for n, name in enumerate(names or ["NVIDIA GPU"]))
    return Nvidia(GpuState.READY, gpus, driver, supported or tables.newest_for_driver(driver or ""))


def _accelerator(reading: Reading, torch: Torch | None) -> Fact[Accelerator]:
    if said := reading.value("accelerator"):
        name = "rocm" if torch and torch.hip and said.startswith("cuda") else said.split()[0]
        return _said(Accelerator(name, "override" in said), reading, "accelerator")
    # ds_report has its nvcc line only on cuda.
    on_cuda = torch is not None and torch.cuda is not None and reading.value("nvcc")
    if on_cuda or (torch and torch.cpu_only and reading.value("gpu")):
        return known(Accelerator("cuda" if on_cuda else "cpu", False), "the log's versions")
    return _NOT_SAID


def _python(reading: Reading) -> Python | None:
    site, version = reading.value("site") or "", reading.value("python")
    match = re.fullmatch(r"(/.*)/lib(?:64)?/python[\d.]+t?/(site|dist)-packages", site)
    if not (match and version) or "pip-build-env" in site:
        return None
    is_system = match[2] == "dist" or match[1].startswith("/usr") or match[1].endswith("/.local")
    kind = "conda" if re.search("conda|mamba|forge", site) else "system" if is_system else "venv"
    prefix = "/usr" if is_system else match[1]
    headers = f"{prefix if kind == 'conda' else '/usr'}/include/python{version}"
    # A folder on PYTHONPATH can look like an environment, and have no interpreter.
    programs_in = [folder for folder, _ in reading.found("interpreter")]
    has_one = prefix in programs_in or _ENVIRONMENT_FOLDER.search(prefix)
    executable = "python3" if is_system else f"{prefix}/bin/python" if has_one else "python"
    kind = kind if is_system or has_one else "system"
    return Python(executable, version, prefix, kind, headers, (site,))


def _host(reading: Reading) -> Host | None:
    name, site, libc = (reading.value(fact) or "" for fact in ("system", "site", "libc"))
    first = name.lower().partition(" ")[0]
    manager = reading.value("package_manager") or packages.manager_of(
        [_DISTRIBUTIONS.get(first, first)]
    )
    system = "Linux"
    # Under WSL, a log can have Windows' folders beside its own.
    is_unix = site.startswith("/") or reading.value("wsl") or reading.value("interpreter")
    if "Windows" in name or re.match("[A-Z]:", site) or (reading.value("windows") and not is_unix):
        system, manager = "Windows", None
    elif "macOS" in name or site.startswith("/Users/") or reading.value("macos"):
        system, manager = "Darwin", None
    host = Host(
        *(system, "", "", name),
        libc=f"glibc {libc}" if libc else None,
        package_manager=manager,
        kubernetes=bool(reading.value("kubernetes")),
        slurm="job" if reading.value("slurm") else None,
        wsl=bool(reading.value("wsl")),
    )
    return None if host == Host("Linux", "", "", "") else host


def _origins(reading: Reading) -> dict[str, Origin]:
    """Only a checkout shows in a log."""
    folders = (folder for folder, _ in reading.found("deepspeed_folder"))
    folder = next((folder for folder in folders if not _OF_AN_INSTALLER.search(folder)), None)
    origin = Origin("deepspeed", reading.value("deepspeed"), Source.UNRECORDED, folder)
    return {"deepspeed": origin} if folder else {}


def _shm(reading: Reading) -> Space | None:
    match = re.match(r"(\d{1,9}\.?\d*) ?([KMGT])", reading.value("shm") or "")
    total = round(float(match[1]) * 1024 ** (1 + "KMGT".index(match[2]))) if match else 0
    return Space(total, total) if total else None


def facts_of(reading: Reading) -> Facts:
    torch, gcc, host = _torch(reading), reading.value("gcc"), _host(reading)
    compiler = _said(gcc and Compiler(("gcc",), "gcc", "gcc", gcc), reading, "gcc")
    model, flags = reading.value("cpu"), (reading.value("cpu_flags") or "").split()
    cpu = Cpu("", model or "", tuple(flag for flag in _VECTOR_FLAGS if flag in flags), 0)
    versions = {name: found for name in ("deepspeed", "torch") if (found := reading.value(name))}
    ninja = _said(Tool("ninja", ""), reading, "ninja")
    return Facts(
        host=known(host, "the log") if host else _NOT_SAID,
        python=_said(_python(reading), reading, "site"),
        packages=_said(versions, reading, *versions),
        torch=_said(torch, reading, "torch", "torch_cuda", "torch_hip"),
        deepspeed=_said(_deepspeed(reading), reading, "deepspeed", "op_row"),
        cpu=_said(cpu, reading, "cpu", "cpu_flags"),
        shm=_said(_shm(reading), reading, "shm"),
        compiler=compiler,
        nvcc_host_compiler=compiler,
        toolkits=_toolkits(reading),
        nvidia=_said(_nvidia(reading), reading, "gpu", "driver", "driver_cuda"),
        accelerator=_accelerator(reading, torch),
        origins=_said(_origins(reading), reading, "deepspeed_folder"),
        installer=_said(Installer(("uv", "pip")), reading, "uv"),
        ninja=absent("ds_report finds no ninja") if reading.value("ninja") == "FAIL" else ninja,
    )
