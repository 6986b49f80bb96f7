"""Gets the bundled libraries into this process: from the cache, or built and proven first."""

from __future__ import annotations

import contextlib
import os
import platform
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from opdoctor.children.environment import job_environment
from opdoctor.children.supervisor import Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.children.worker import run_worker
from opdoctor.flows.examine import examine
from opdoctor.model.arch import Arch
from opdoctor.model.report import Report
from opdoctor.model.request import Command, Request
from opdoctor.model.trial import Failure
from opdoctor.probes.toolchain import probe_compiler
from opdoctor.providers.bundled import recipes
from opdoctor.providers.bundled.builder import build
from opdoctor.providers.bundled.cache import Cache, toolchain_digest
from opdoctor.providers.bundled.worker import abi
from opdoctor.render.printable import printable
from opdoctor.render.redaction import redacted
from opdoctor.render.wording import finding_in_full
from opdoctor.resources import cache_home
from opdoctor.workers.channel import OpError

_OWN_BUILD = "optim"
# What `opdoctor build` keeps is the same kernel, with an OpenMP of its own that goes unused.
_KERNELS = (_OWN_BUILD, "cpu_adam", "cpu_adagrad", "cpu_lion")
_COPY_BACK = "cpu_adam.copy_back"
_BUILD_SECONDS, _WAIT_SECONDS = 300, 60


class KernelError(RuntimeError):
    """The kernel cannot be built or run here. `report` is opdoctor's diagnosis, if it has one."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


def _cache() -> Cache:
    return Cache(cache_home(), platform.machine())


def _load(code: bytes, path: Path) -> abi.Library:
    """Loads a library, if possible from memory: the cache may be noexec or be replaced."""
    with contextlib.suppress(AttributeError, OSError, OpError):
        # Never closed, since the loader would take a later file of this name for the same one.
        descriptor = os.memfd_create("opdoctor")
        with open(descriptor, "wb", closefd=False) as file:
            file.write(code)
        return abi.Library(f"/proc/self/fd/{descriptor}")
    return abi.Library(str(path))


def _cached(names: tuple[str, ...], archs: tuple[Arch, ...] = ()) -> abi.Library | None:
    for entry in (entry for name in names for entry in _cache().entries(name)):
        if entry.library and entry.covers(archs):
            with contextlib.suppress(OpError):  # as when a node with a newer libc built it
                return _load(entry.library, entry.path)
    return None


@contextlib.contextmanager
def _first_rank_first(name: str) -> Iterator[None]:
    """Lets one rank build while others wait. With no lock all build, which is as safe."""
    import fcntl

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            _cache().folder.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context(open(_cache().folder / f".{name}.lock", "a+"))
            mode, patience = fcntl.LOCK_EX, Deadline(_WAIT_SECONDS)
            while patience.left:
                try:
                    fcntl.flock(lock, mode | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    mode = fcntl.LOCK_SH  # if the first one fails, the rest try together
                    time.sleep(0.05)
        yield


def _obtain(
    names: tuple[str, ...], archs: tuple[Arch, ...], make: Callable[[], abi.Library]
) -> abi.Library:
    if platform.system() != "Linux":
        raise KernelError("opdoctor.optim needs Linux. Use torch.optim here.")
    if library := _cached(names, archs):
        return library
    with _first_rank_first(names[0]):
        return _cached(names, archs) or make()


def _examined(command: Command, archs: tuple[Arch, ...] = ()) -> Report:
    request = Request(
        command,
        ("cpu_adam",),
        "bundled",
        accelerator="cuda" if archs else "cpu",
        archs=archs,
        no_device=bool(archs),  # a GPU in exclusive mode would refuse a second process
        python=sys.executable,
    )
    return redacted(examine(request), names=False)


def _diagnosed(subject: str, report: Report, complaint: str) -> KernelError:
    findings = [f"{finding.id}: {finding_in_full(finding)}" for finding in report.failures]
    return KernelError("\n".join([subject, *(findings or [printable(complaint)])]), report)


def _kernel_error(complaint: str) -> KernelError:
    subject = "opdoctor.optim has no working CPU kernel on this machine."
    return _diagnosed(subject, _examined(Command.CHECK), complaint)


def _build_kernel() -> abi.Library:
    with Supervisor(job_environment(os.environ, sys.executable)) as supervisor:
        deadline = Deadline(_BUILD_SECONDS)
        compiler = probe_compiler(supervisor, "Linux", deadline)
        if compiler.value is None:
            raise _kernel_error(compiler.source)
        recipe = recipes.cpu_optimizers(compiler.value, platform.machine(), openmp=False)
        path = build(supervisor, recipe, deadline)
        if isinstance(path, Failure):
            raise _kernel_error(path.last_words)
        # In a worker first, so that a build which crashes or miscounts never gets into the job.
        arguments = {"library": str(path), "rules": list(abi.RULES)}
        reply = run_worker(
            supervisor,
            sys.executable,
            "providers.bundled.worker.cpu.optimizer",
            arguments,
            deadline,
        )
        if reply.failure:
            raise _kernel_error(reply.failure.last_words)
        toolchain = toolchain_digest(recipe, [compiler.value, platform.libc_ver()])
        try:
            _cache().publish(_OWN_BUILD, toolchain, (), path)
        except OSError as error:
            advice = "so each start builds it again. Point XDG_CACHE_HOME at a writable folder"
            warnings.warn(f"opdoctor cannot keep its kernel ({error}), {advice}.", stacklevel=1)
        try:
            return _load(path.read_bytes(), path)
        except OpError as error:
            raise _kernel_error(str(error)) from error


def cpu_kernel() -> abi.Library:
    """Gives the CPU kernel, and builds it if need be. Raises KernelError."""
    return _obtain(_KERNELS, (), _build_kernel)


def copy_back(arch: Arch) -> abi.Library:
    """Gives the copy-back, which has been loaded but not yet run. Raises KernelError."""

    def make() -> abi.Library:
        report = _examined(Command.BUILD, (arch,))
        if library := _cached((_COPY_BACK,), (arch,)):
            return library
        raise _diagnosed("The CUDA copy-back cannot be built.", report, "It was not kept.")

    return _obtain((_COPY_BACK,), (arch,), make)
