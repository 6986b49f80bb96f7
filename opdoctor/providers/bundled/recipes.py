"""The commands that build each bundled library."""

from dataclasses import dataclass

from opdoctor.files import folder_with
from opdoctor.model.arch import Arch
from opdoctor.model.facts import Compiler, Toolkit
from opdoctor.resources import CSRC

OUTPUT = "op.so"

# No -march=native: the variant is chosen at run time, so one build serves a whole cluster.
# No fused multiply-add either, which makes every variant give the same bits.
_HOST_FLAGS = ("-std=c++14", "-O2", "-fPIC", "-fvisibility=hidden")
_MATH_FLAGS = ("-ffp-contract=off", "-fno-math-errno")
_NVCC_FLAGS = ("-std=c++14", "-O2", "--fmad=false", "-Xcompiler=-fPIC,-fvisibility=hidden")
_VARIANT_FLAGS: dict[str, dict[str, tuple[str, ...]]] = {
    "x86_64": {"avx2": ("-mavx2", "-mf16c"), "avx512": ("-mavx512f",)},
    "aarch64": {"neon": ()},
}


@dataclass(frozen=True)
class Unit:
    command: tuple[str, ...]  # the compiler and its flags
    source: str  # under csrc/
    output: str

    @property
    def full_command(self) -> tuple[str, ...]:
        return (*self.command, f"-I{CSRC}", "-c", str(CSRC / self.source), "-o", self.output)


@dataclass(frozen=True)
class Recipe:
    name: str
    units: tuple[Unit, ...]
    linker: tuple[str, ...]
    link_flags: tuple[str, ...]

    @property
    def link_command(self) -> tuple[str, ...]:
        objects = (unit.output for unit in self.units)
        # Stripped, because nvcc names symbols after its temporary files and no two builds agree.
        return (*self.linker, "-shared", "-s", *objects, "-o", OUTPUT, *self.link_flags)


def cpu_optimizers(compiler: Compiler, machine: str, *, openmp: bool = True) -> Recipe:
    threading = ("-fopenmp",) if openmp else ()
    command = (*compiler.command, *_HOST_FLAGS, *_MATH_FLAGS)
    variants = {"scalar": (), **_VARIANT_FLAGS.get(machine, {})}
    kernels = tuple(
        Unit((*command, f"-DOD_VARIANT_{name.upper()}", *flags), "cpu/kernel.cpp", f"{name}.o")
        for name, flags in variants.items()
    )
    dispatch = Unit((*command, *threading), "cpu/dispatch.cpp", "dispatch.o")
    describe = Unit(command, "cpu/describe.cpp", "describe.o")
    return Recipe("cpu_optimizers", (dispatch, describe, *kernels), compiler.command, threading)


def async_io(compiler: Compiler) -> Recipe:
    unit = Unit((*compiler.command, *_HOST_FLAGS), "aio/async_io.cpp", "async_io.o")
    return Recipe("async_io", (unit,), compiler.command, ("-laio",))


def gencode_flags(archs: tuple[Arch, ...]) -> tuple[str, ...]:
    flags = (
        f"-gencode=arch=compute_{arch.code},code={kind}_{arch.code}"
        for arch in archs
        for kind in (("sm", "compute") if arch.ptx else ("sm",))
    )
    return tuple(dict.fromkeys(flags))


def _runtime_flags(toolkit: Toolkit) -> tuple[str, ...]:
    """Links the CUDA runtime, statically if possible, so that no toolkit is needed later."""
    static, shared = (
        folder_with(name, toolkit.library_dirs) for name in ("libcudart_static.a", "libcudart.so")
    )
    if shared and not static:
        return (f"-L{shared}", "-Xlinker", "-rpath", "-Xlinker", shared, "-lcudart")
    search = (f"-L{static}",) if static else ()
    return (*search, "-lcudart_static", "-ldl", "-lrt", "-lpthread")


def cuda_library(
    name: str, compiler: Compiler, toolkit: Toolkit, archs: tuple[Arch, ...], cc: str | None
) -> Recipe:
    """Builds as torch does: nvcc compiles, with $CC as its host compiler, and $CXX links."""
    command = (
        toolkit.nvcc,
        *(("-ccbin", cc) if cc else ()),
        *_NVCC_FLAGS,
        *gencode_flags(archs),
    )
    unit = Unit(command, f"cuda/{name}.cu", f"{name}.o")
    return Recipe(name, (unit,), compiler.command, _runtime_flags(toolkit))
