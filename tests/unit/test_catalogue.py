"""Invariants of checks/, and a line that shows each signature."""

import re

import pytest

from opdoctor.knowledge import packages
from opdoctor.knowledge.catalogue import causes
from opdoctor.knowledge.files import read
from opdoctor.logs.signatures import sightings
from opdoctor.remedies.advice import PLACEHOLDER, VALUES
from opdoctor.remedies.conditions import CONDITIONS
from opdoctor.resources import PACKAGE

SHOWN = {
    "python-unusable": ["Fatal Python error: init_fs_encoding: failed to get the Python codec"],
    "libstdcxx-too-old": ["ImportError: /c/libstdc++.so.6: version `GLIBCXX_3.4.32' not found"],
    "glibc-too-old": ["ImportError: /lib/libc.so.6: version `GLIBC_2.32' not found (required by"],
    "openmp-conflict": [
        "OMP: Error #15: Initializing libiomp5.so, but found libomp.so already initialized.",
        "Error: mkl-service: MKL_THREADING_LAYER=INTEL is incompatible with libgomp.so.1 library.",
    ],
    "cuda-runtime-library-missing": [
        "ImportError: libcudart.so.11.0: cannot open shared object file: No such file",
        "ValueError: libcublas.so.*[0-9] not found in the system path ['/x']",
    ],
    "python-dependency-mismatch": [
        "ModuleNotFoundError: No module named 'torch._six'",
        "ImportError: cannot import name 'BUFSIZE' from 'numpy' (/x/numpy/__init__.py)",
        "AttributeError: module 'torch.library' has no attribute 'custom_op'",
        "ValueError: numpy.dtype size changed, may indicate binary incompatibility.",
        "RuntimeError: 0 active drivers ([]). There should only be one.",
        "ValueError: CPU_Accelerator requires intel_extension_for_pytorch, which is not installed",
        "pydantic.errors.PydanticUserError: A non-annotated attribute was detected",
    ],
    "op-not-built": ["ModuleNotFoundError: No module named 'deepspeed.ops.adam.cpu_adam_op'"],
    "cxx-standard-too-old": [
        "ATen.h:4:2: error: #error C++20 or later compatible compiler is required to use ATen."
    ],
    "torch-abi-mismatch": [
        "ImportError: x.so: undefined symbol: _ZNK3c1010TensorImpl5sizesEv",
        "RuntimeError: PyTorch version mismatch! DeepSpeed ops were compiled and installed with",
    ],
    "library-missing": ["ImportError: libmpi.so.40: cannot open shared object file"],
    "op-underlinked": ["ImportError: x.so: undefined symbol: curandCreateGenerator"],
    "op-requirement-missing": [
        "RuntimeError: Unable to JIT load the gds op due to it not being compatible due to hardware",
        "RuntimeError: Unable to load x op due to no compute capabilities remaining after filtering",
        "ModuleNotFoundError: No module named 'dskernels'",
        "ValueError: Didn't find CCL_ROOT, install oneCCL",
    ],
    "memlock-too-low": ["mlock failed to allocate 1048576 bytes with error no 12"],
    "disk-full": [
        "fatal error: error writing to /tmp/c.s: No space left on device",
        "Disk quota exceeded",
    ],
    "cache-not-writable": [
        "PermissionError: [Errno 13] Permission denied: '/tmp/torch_extensions/lock'",
        "nvcc fatal   : Could not open output file '/gone/tmpxft_0000'",
        "Cannot create temporary file in ./: Read-only file system",
        "ImportError: x.so: failed to map segment from shared object",
    ],
    "build-out-of-memory": [
        "c++: fatal error: Killed signal terminated program cc1plus",
        "c++: internal compiler error: Killed (program cc1plus)",
        "clang: error: unable to execute command: Killed",
        "cc1plus: out of memory allocating 65536 bytes",
        "virtual memory exhausted: Cannot allocate memory",
        "nvcc error   : 'cicc' died due to signal 9 (Kill signal)",
        "LLVM ERROR: out of memory",
        "Catastrophic error: out of memory",
    ],
    "host-out-of-memory": [
        "MemoryError",
        "  what():  std::bad_alloc",
        "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate",
    ],
    "compiler-missing": [
        "/bin/sh: 1: c++: not found",
        "gcc: fatal error: cannot execute 'cc1plus': execvp: No such file or directory",
        "collect2: fatal error: cannot find 'ld'",
        "CalledProcessError: Command '['which', 'c++']' returned non-zero exit status 1.",
        "nvcc fatal   : Failed to preprocess host compiler properties.",
        "a.cpp:1:10: fatal error: 'cstdio' file not found",
        "/usr/bin/ld: cannot find -lstdc++: No such file or directory",
    ],
    "host-compiler-too-old": [
        "c++: error: unrecognized command-line option '-std=c++20'; did you mean '-std=c++2a'?",
        "error: invalid value 'c++20' in '-std=c++20'",
        "C++17.h:16:2: error: #error \"You're trying to build PyTorch with a too old version of GCC.",
        "RuntimeError: g++ (4.8.5) is less than the minimum required version by CUDA 11.6",
    ],
    "ninja-missing": [
        "RuntimeError: Ninja is required to load C++ extensions (pip install ninja to get it)",
        "RuntimeError: Unable to JIT load the x op due to ninja not being installed.",
    ],
    "python-headers-missing": ["a.h:12:10: fatal error: Python.h: No such file or directory"],
    "openmp-missing": [
        "a.cpp:1:10: fatal error: 'omp.h' file not found",
        "clang: error: unsupported option '-fopenmp'",
        "ld.lld: error: unable to find library -lomp",
        "g++: fatal error: cannot read spec file 'libgomp.spec': No such file or directory",
        "libgomp.so.1: cannot open shared object file",
    ],
    "libaio-missing": [
        "a.h:1:10: fatal error: libaio.h: No such file or directory",
        "/usr/bin/ld: cannot find -laio: No such file or directory",
        "ImportError: libaio.so.1t64: cannot open shared object file",
    ],
    "torch-cpu-only": ["AssertionError: Torch not compiled with CUDA enabled"],
    "cuda-home-missing": [
        "OSError: CUDA_HOME environment variable is not set. Please set it",
        "FileNotFoundError: [Errno 2] No such file or directory: '/usr/local/cuda/bin/nvcc'",
        "sh: 1: cicc: not found",
    ],
    "cuda-version-mismatch": [
        "Installed CUDA version 12.1 does not match the version torch was compiled with 13.0, unable",
        "The detected CUDA version (12.2) mismatches the version that was used to compile",
        "RuntimeError: CUDA version mismatch! DeepSpeed ops were compiled and installed with",
    ],
    "host-compiler-too-new": [
        "host_config.h:132:2: error: #error -- unsupported GNU version! gcc versions later than 12",
        "/usr/include/c++/11/bits/std_function.h:435:145: error: parameter packs not expanded",
        "RuntimeError: g++ (12.2.0) is greater than the maximum required version by CUDA 11.7",
    ],
    "glibc-too-new": ["bits/mathcalls.h(79): error: exception specification is incompatible with"],
    "arch-list-missing": [
        "ValueError: Unknown CUDA arch (8.0,9.0) or GPU not supported",
        "RuntimeError: builder for 'x' found no CUDA devices. Set TORCH_CUDA_ARCH_LIST or",
    ],
    "arch-unsupported-by-nvcc": [
        "nvcc fatal   : Unsupported gpu architecture 'compute_70'",
        "ptxas fatal   : Value 'sm_89' is not defined for option 'gpu-name'",
    ],
    "cuda-header-missing": ["a.h:7:10: fatal error: nv/target: No such file or directory"],
    "cuda-library-missing": ["/usr/bin/ld: cannot find -lcurand: No such file or directory"],
    "accelerator-not-detected": [
        "selecting the device: CUDA error 100 (cudaErrorNoDevice)",
        "ValueError: DS_ACCELERATOR must be one of ['cuda']",
    ],
    "driver-missing": [
        "RuntimeError: Found no NVIDIA driver on your system.",
        "ImportError: libcuda.so.1: cannot open shared object file",
    ],
    "driver-too-old": [
        "selecting the device: CUDA error 35 (x)",
        "CUDA driver version is insufficient for CUDA runtime version",
        "RuntimeError: The NVIDIA driver on your system is too old (found version 11040).",
    ],
    "driver-library-mismatch": [
        "cuInit: CUDA error 34: stub",
        "Failed to initialize NVML: Driver/library version mismatch",
        "NVML: RM has detected an NVML/RM version mismatch.",
        "Error 804: forward compatibility was attempted on non supported HW",
        "Error 803: system has unsupported display driver / cuda driver combination",
    ],
    "fabric-manager-down": ["Error 802: system not yet initialized"],
    "kernel-arch-mismatch": [
        "x: CUDA error 209 (y)",
        "RuntimeError: CUDA error: invalid device function",
    ],
    "ptx-too-new": [
        "x: CUDA error 222",
        "the provided PTX was compiled with an unsupported toolchain.",
    ],
    "pinned-memory-failure": ["pinning host memory: CUDA error 2 (cudaErrorMemoryAllocation)"],
    "gpu-out-of-memory": ["allocating: CUDA error 2 (x)", "OutOfMemoryError: CUDA out of memory."],
    "gpu-unavailable": ["cuInit: CUDA error 999: unknown error"],
    "aio-unavailable": ["io_setup failed: Function not implemented (errno 38)"],
    "aio-filesystem": [
        "aio write failed: Invalid argument (errno 22)",
        "short aio read: 0 of 4096",
    ],
    "open-files-limit": ["OSError: [Errno 24] Too many open files"],
}
HARMLESS = [
    "[1/3] c++ -fopenmp -laio -std=c++20 -c cpu_adam.cpp",
    "Installed CUDA version 12.4 does not match the version torch was compiled with 12.1 but since",
    "a.cpp:3:10: fatal error: my_cuda.h: No such file or directory",
    "/usr/bin/ld: cannot find -laiohttp",
    '  File "x.py", line 3, in f\n    raise RuntimeError("Ninja is required to load C++ extensions")',
    '   12 |     puts("No space left on device");',
]


@pytest.mark.parametrize(
    "cause", [cause for cause in causes().values() if cause.signatures], ids=lambda c: c.id
)
def test_every_signature_has_a_line_that_puts_its_cause_first(cause):
    lines = SHOWN[cause.id]
    assert [text for text in cause.signatures if not any(re.search(text, x) for x in lines)] == []
    for line in lines:
        assert sightings(f"noise\r\n\x1b[31m{line}\x1b[0m\n")[0].cause == cause.id


@pytest.mark.parametrize("text", HARMLESS)
def test_near_misses_match_nothing(text):
    assert sightings(text) == []


@pytest.mark.parametrize("cause", causes().values(), ids=lambda cause: cause.id)
def test_remedies_use_only_names_that_exist(cause):
    assert re.fullmatch("[a-z0-9]+(-[a-z0-9]+)+", cause.id)
    for remedy in cause.remedies:
        managers = read("packages.toml")["managers"] if remedy.install else ()
        installs = [packages.install_command(manager, remedy.install) or "" for manager in managers]
        values = [*remedy.set.values(), *remedy.prepend.values(), *remedy.append.values()]
        text = " ".join([remedy.summary, *remedy.commands, *installs, *values])
        assert set(PLACEHOLDER.findall(text)) <= set(VALUES)
        assert {*remedy.when, *remedy.unless} <= set(CONDITIONS)


def test_rules_name_only_causes_in_the_catalogue():
    source = "".join(path.read_text() for path in PACKAGE.glob("rules/**/*.py"))
    named = set(
        re.findall(r'(?:Diagnosis\(|\(\s*facts,(?: request,)?|_proof\()\s*"([\w-]+)"', source)
    )
    assert len(named) > 20
    assert named <= set(causes())
