"""Rules about whether this machine has what the job asks for."""

import errno
import os
from collections.abc import Iterator

from opdoctor.cuda.code_rules import target_gpus
from opdoctor.model.arch import Arch
from opdoctor.model.diagnosis import Diagnosis
from opdoctor.model.facts import Facts, GpuState
from opdoctor.model.job import Demand, SwapFolder
from opdoctor.model.report import Severity
from opdoctor.model.request import Command, Request
from opdoctor.model.text import counted, listed, short_count, size
from opdoctor.providers.deepspeed.config import keys as known_keys
from opdoctor.providers.deepspeed.config.model import AUTO, config_of
from opdoctor.providers.deepspeed.job.footprint import footprint, gpus_and_nodes

_OLDEST_WITH_BF16 = Arch(8, 0)
_LITTLE_SWAP_SPACE = 1 << 30
_IN_MEMORY = ("tmpfs", "ramfs")
_OVER_A_NETWORK = ("nfs", "nfs4", "cifs", "smb3", "lustre", "gpfs", "beegfs", "ceph", "9p")
_WSL_PINNED_BYTES = 2 << 30


def _on_the_node(request: Request, severity: Severity) -> Severity:
    return Severity.INFO if request.only_builds else severity


def bf16(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    config, gpus = config_of(request), target_gpus(facts, request)
    lacking = [gpu for gpu in gpus if gpu < _OLDEST_WITH_BF16]
    if not (config and lacking and facts.on_cuda):
        return
    summary = f"bf16 needs compute capability 8.0, and the job's GPUs include {listed(lacking)}"
    if config.precision == "bf16":
        # A list of architectures may be wider than the GPUs that this job will get.
        here = facts.nvidia.value.capabilities if facts.nvidia.value else ()
        certain = len(lacking) == len(gpus) or bool(set(lacking) & set(here))
        is_error = certain and request.command is not Command.BUILD
        severity = Severity.ERROR if is_error else Severity.WARNING
        yield Diagnosis("bf16-unsupported", summary, otherwise=severity)
    elif config.get(config.bf16_key, "enabled") == AUTO:
        yield Diagnosis("bf16-unsupported", f'{summary}, so "auto" must not turn it on')


def fp16(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    config, reading, chosen = config_of(request), facts.config.value, facts.accelerator.value
    torch, nvidia = facts.torch.value, facts.nvidia.value
    if not (config and config.precision == "fp16" and reading and reading.cpu_lacks_fp16):
        return
    # With no trace of a GPU, this is a laptop or a CI runner with a config for another machine.
    meant_for_a_gpu = (torch and not torch.cpu_only) or (
        nvidia and nvidia.state is not GpuState.NO_GPU
    )
    runs_here = meant_for_a_gpu or (chosen and chosen.requested)
    severity = _on_the_node(request, Severity.ERROR if runs_here else Severity.WARNING)
    summary = "The config enables fp16, which DeepSpeed's cpu accelerator refuses on this CPU"
    yield Diagnosis("fp16-unsupported", summary, otherwise=severity)


def _of_swap_folder(folder: SwapFolder, wanted: int, request: Request) -> Iterator[Diagnosis]:
    def fault(cause: str, problem: str, severity: Severity) -> Diagnosis:
        details = {"nvme_path": folder.path, "nvme": "unfit" if folder.exists else "missing"}
        summary = f"nvme_path {folder.path} {problem}"
        return Diagnosis(cause, summary, (), details, otherwise=_on_the_node(request, severity))

    if not folder.exists:
        # DeepSpeed would make it if it may, on whatever disk lies under an unmounted drive.
        yield fault("aio-filesystem", "does not exist", Severity.ERROR)
    elif folder.problem:
        is_full = any(os.strerror(n) in folder.problem for n in (errno.ENOSPC, errno.EDQUOT))
        cause = "disk-full" if is_full else "aio-filesystem"
        yield fault(cause, f"cannot be used: {folder.problem}", Severity.ERROR)
    elif folder.file_system in (*_IN_MEMORY, *_OVER_A_NETWORK):
        where = "in host memory" if folder.file_system in _IN_MEMORY else "across the network"
        yield fault("aio-filesystem", f"is on {folder.file_system}, {where}", Severity.WARNING)
    if folder.free is not None and folder.free < wanted:
        problem = f"has {size(folder.free)} free, and the job swaps {size(wanted)}"
        yield fault("disk-full", problem, Severity.ERROR)
    elif folder.free is not None and folder.free < _LITTLE_SWAP_SPACE and not wanted:
        yield fault("disk-full", f"has only {size(folder.free)} free", Severity.WARNING)


def nvme(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    folders, needs = facts.swap_folders.value or (), footprint(facts, request)
    for folder in folders:
        share = 0
        if needs and (config := config_of(request)):
            swaps = [s for s in config.swaps if s.nvme_path]
            here = [s.key for s in swaps if os.path.abspath(s.nvme_path or "") == folder.path]
            share = sum(needs.nvme[key] for key in here)
        yield from _of_swap_folder(folder, share, request)


def pinned_memory(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    config, limits, host = config_of(request), facts.limits.value, facts.host.value
    deepspeed, needs = facts.deepspeed.value, footprint(facts, request)
    if config is None:
        return
    if facts.pinned_memory.is_absent:
        summary = f"The config pins host memory, but {facts.pinned_memory.source}"
        yield Diagnosis("pinned-memory-failure", summary, otherwise=Severity.ERROR)
    pins = known_keys.pinned_offloads(config, deepspeed.version if deepspeed else None)
    fits_wsl = needs is not None and needs.pinned < _WSL_PINNED_BYTES
    if pins and facts.on_cuda and host and host.wsl and not fits_wsl:
        summary = "The config pins host memory, of which WSL allows only a little"
        severity = _on_the_node(request, Severity.WARNING)
        yield Diagnosis("pinned-memory-failure", summary, otherwise=severity)
    if facts.locked_memory.is_absent and limits and limits.memlock is not None:
        summary = f"NVMe offload locks its buffers, and the limit is {size(limits.memlock)}"
        severity = _on_the_node(request, Severity.WARNING)
        evidence = (facts.locked_memory.source,)
        yield Diagnosis("memlock-too-low", summary, evidence, otherwise=severity)


def threads(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    cpu, asked = facts.cpu.value, facts.variable("OMP_NUM_THREADS")
    ops = [op.name for op in request.implied_ops if "cpu_" in op.name]
    if not (config_of(request) and ops and cpu):
        return
    ranks, _ = gpus_and_nodes(facts, request)
    cores = cpu.usable_cores // ranks
    if cores < 2:
        return
    details = {"cores_per_rank": str(cores)}
    idle = f"{ops[0]} would step on one of the {cores} cores that each rank has"
    if asked is not None and asked.partition(",")[0].strip() == "1":
        summary, severity = f"OMP_NUM_THREADS is 1, so {idle}", Severity.WARNING
        yield Diagnosis(
            "omp-single-thread", summary, (), details, otherwise=_on_the_node(request, severity)
        )
    elif asked is None and ranks > 1:
        summary = f"OMP_NUM_THREADS is not set, and torchrun makes that 1, so {idle}"
        yield Diagnosis("omp-single-thread", summary, (), details)


def _beyond(cause: str, demand: Demand, job: str, where: str) -> Iterator[Diagnosis]:
    if demand.limit is None or demand.likely <= demand.limit:
        return
    certain = demand.least > demand.limit
    amount = f"at least {size(demand.least)}" if certain else f"about {size(demand.likely)}"
    summary = f"{job} need {amount} {where}, which has {size(demand.limit)}"
    details = {"estimate": "yes", "bytes": str(demand.likely)}
    severity = Severity.ERROR if certain else Severity.WARNING
    yield Diagnosis(cause, summary, (), details, otherwise=severity)


def memory(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    needs, ram = footprint(facts, request), facts.memory.value
    if needs is None:
        return
    scale = counted(needs.gpus * needs.nodes, "GPU" if needs.gpu else "rank")
    job = f"{short_count(needs.params)} parameters on {scale}"
    where = "in this cgroup" if ram and ram.cgroup_limit else "on this node"
    beyond = list(_beyond("host-out-of-memory", needs.host, job, f"of host memory {where}"))
    if ram and needs.host.limit and not beyond and needs.host.least > ram.available:
        summary = f"{job} need {size(needs.host.least)}, and only {size(ram.available)} is free now"
        beyond = [Diagnosis("host-out-of-memory", summary, otherwise=Severity.WARNING)]
    yield from beyond
    if needs.gpu:
        yield from _beyond("gpu-out-of-memory", needs.gpu, job, "on each GPU")


RULES = (bf16, fp16, nvme, pinned_memory, threads, memory)
