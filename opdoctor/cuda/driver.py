"""NVIDIA's driver and GPUs: what is there, and what the job could use."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opdoctor.children import tasks
from opdoctor.children.supervisor import Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.children.worker import Reply, run_worker
from opdoctor.files import text_of
from opdoctor.model.arch import Arch
from opdoctor.model.facts import Fact, Gpu, GpuState, Nvidia, known
from opdoctor.model.trial import FailureKind
from opdoctor.probes.accelerator import has_display_device

NVIDIA_PCI_VENDOR = "0x10de"
_STUB_LIBRARY = "CUDA error 34:"


def visible_positions(setting: str | None, uuids: Sequence[str]) -> list[int]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves. CUDA stops at the first entry that is invalid."""
    if setting is None:
        return list(range(len(uuids)))
    positions: list[int] = []
    for entry in map(str.strip, setting.split(",")):
        if re.fullmatch("[0-9]{1,4}", entry):
            matches = [int(entry)] if int(entry) < len(uuids) else []
        elif entry.startswith("MIG-"):  # its parent GPU is not known here, only that there is one
            matches = [0] if uuids and not positions else []
        else:
            matches = [at for at, uuid in enumerate(uuids) if entry and uuid.startswith(entry)]
        if len(matches) != 1:
            break
        if matches[0] in positions:
            return []
        positions += matches
    return positions


def _gpu(reported: Mapping[str, Any], index: int | None) -> Gpu:
    capability = Arch(*reported["capability"])
    return Gpu(
        reported["name"],
        capability,
        reported.get("memory"),
        index,
        reported.get("integrated", False),
    )


def _gpus(cuda: Reply, nvml: Reply, setting: str | None) -> tuple[Gpu, ...]:
    physical = nvml.data.get("gpus", [])
    if "gpus" not in cuda.data:
        positions = visible_positions(setting, [gpu["uuid"] for gpu in physical])
        indices = {position: index for index, position in enumerate(positions)}
        return tuple(_gpu(gpu, indices.get(at)) for at, gpu in enumerate(physical))
    visible = [_gpu(gpu, index) for index, gpu in enumerate(cuda.data["gpus"])]
    hidden = [_gpu(gpu, None) for gpu in physical]
    for gpu in visible:  # by prefix, because a MIG slice's name extends its parent's
        if twin := next((other for other in hidden if gpu.name.startswith(other.name)), None):
            hidden.remove(twin)
    return (*visible, *hidden)


def _error_of(reply: Reply, library: str) -> str | None:
    if reply.failure:
        return f"{library}: {reply.failure.last_words}"
    return reply.data.get("error")


def _hides_every_gpu(setting: str | None, nvml: Reply) -> bool:
    if setting is None:
        return False
    names_a_gpu = re.match(r"\s*(\d|GPU-|MIG-)", setting)
    if names_a_gpu and nvml.data.get("lost"):  # which may be the very one that it names
        return False
    if uuids := [gpu["uuid"] for gpu in nvml.data.get("gpus", ())]:
        return not visible_positions(setting, uuids)
    if not (nvml.data or nvml.failure):  # with no NVML to ask, the variable is the likely reason
        return True
    return not names_a_gpu and bool(nvml.data.get("lost") or "gpus" not in nvml.data)


def _why_cuda_should_have_gpus(nvidia: Nvidia, nvml: Reply) -> str | None:
    """Says why CUDA ought to have found a GPU. None if the job was given none."""
    if nvidia.lost:
        return f"it finds no GPU, and NVML says of {nvidia.lost[0]}"
    if nvidia.gpus:
        mode = ", with MIG turned on" if nvidia.mig_mode else ""
        return f"it finds no GPU, although the driver lists {len(nvidia.gpus)}{mode}"
    error = _error_of(nvml, "NVML")
    return f"it finds no GPU. {error}" if error and not nvml.data.get("no_driver") else None


def _interpret(cuda: Reply, nvml: Reply, setting: str | None, root: Path) -> Nvidia:
    module = re.search(r"\s(\d{3}\.[\d.]+)\s", text_of(root / "proc/driver/nvidia/version"))
    version = cuda.data.get("version")
    nvidia = Nvidia(
        GpuState.NO_GPU,
        _gpus(cuda, nvml, setting),
        driver=nvml.data.get("driver") or (module[1] if module else None),
        driver_cuda=f"{version // 1000}.{version % 1000 // 10}" if version else None,
        libcuda=cuda.data.get("path"),
        lost=tuple(nvml.data.get("lost", ())),
        mig_mode=any(gpu.get("mig") for gpu in nvml.data.get("gpus", ())),
        timed_out=cuda.failure is not None and cuda.failure.kind is FailureKind.TIMEOUT,
    )
    has_hardware = bool(nvidia.gpus or nvidia.driver) or has_display_device(NVIDIA_PCI_VENDOR, root)
    unusable = tuple(replace(gpu, index=None) for gpu in nvidia.gpus)
    if "load_error" in cuda.data:
        state = GpuState.NO_DRIVER if has_hardware else GpuState.NO_GPU
        return replace(nvidia, state=state, gpus=unusable, error=cuda.data["load_error"])
    error = _error_of(cuda, "libcuda")
    if error and (has_hardware or _STUB_LIBRARY not in error):
        return replace(nvidia, state=GpuState.DRIVER_ERROR, gpus=unusable, error=error)
    if nvidia.visible:
        return replace(nvidia, state=GpuState.READY)
    if _hides_every_gpu(setting, nvml):
        return replace(nvidia, state=GpuState.HIDDEN) if has_hardware else nvidia
    if not error and (why := _why_cuda_should_have_gpus(nvidia, nvml)):
        return replace(nvidia, state=GpuState.DRIVER_ERROR, error=why)
    if has_hardware and not nvidia.driver:  # the libraries are there and the kernel module is not
        return replace(nvidia, state=GpuState.NO_DRIVER, error=_error_of(nvml, "NVML"))
    return nvidia


def _nvml_tells_enough(nvml: Reply) -> bool:
    """Whether CUDA is sure to have the GPUs that NVML lists, and in an order that is as good."""
    if "gpus" not in nvml.data or nvml.data["lost"] or nvml.data["refused"]:
        return False
    gpus = nvml.data["gpus"]
    # CUDA puts the fastest model first, and has slices in place of a GPU under MIG. A GPU with no
    # memory of its own shares the host's, which only CUDA can confirm.
    is_one_model = len({gpu["name"] for gpu in gpus}) <= 1
    return is_one_model and all("memory" in gpu and not gpu.get("mig") for gpu in gpus)


def probe_nvidia(
    supervisor: Supervisor,
    python: str,
    deadline: Deadline,
    *,
    start_cuda: bool,
    root: Path = Path("/"),
) -> Fact[Nvidia]:
    """Probes the driver and the GPUs. `start_cuda` is surer, but can take seconds."""

    def ask_libcuda(initialise: bool) -> Reply:
        arguments = {"initialise": initialise}
        return run_worker(supervisor, python, "cuda.worker.nvidia.libcuda", arguments, deadline)

    asking_nvml = tasks.start(
        run_worker, supervisor, sys.executable, "cuda.worker.nvidia.nvml", {}, deadline
    )
    cuda, nvml = ask_libcuda(start_cuda), asking_nvml.result()
    if not start_cuda and "version" in cuda.data and not _nvml_tells_enough(nvml):
        cuda = ask_libcuda(True)
    setting = supervisor.environment.get("CUDA_VISIBLE_DEVICES")
    source = "libcuda and NVML" if "gpus" in cuda.data else "NVML and the PCI bus"
    return known(_interpret(cuda, nvml, setting, root), source)
