"""The real CUDA sources, run on the host against the runtime double."""

import ctypes
import functools
import shutil

import pytest

from opdoctor.model.arch import Arch
from opdoctor.model.facts import Toolkit
from opdoctor.providers.bundled import recipes
from opdoctor.providers.bundled.worker import abi
from opdoctor.providers.bundled.worker import gpu as gpu_checks
from opdoctor.providers.bundled.worker.tensors import DeviceBuffer, SampleTensor, hyper
from opdoctor.resources import CSRC
from opdoctor.workers.channel import OpError, WrongResult
from tests.support import libraries, needs
from tests.support.libraries import SilentChannel

pytestmark = needs.compiler


def build(name, home, folder):
    nvcc, lib = str(home / "bin/nvcc"), str(home / "lib64")
    toolkit = Toolkit(str(home), "", True, nvcc, library_dirs=(lib,))
    recipe = recipes.cuda_library(name, libraries.compiler(), toolkit, (Arch(8, 0),), None)
    return str(libraries.built(recipe, folder))


@pytest.fixture(scope="module")
def copy_back(toolkit_double, tmp_path_factory):
    return build("copy_back", toolkit_double, tmp_path_factory.mktemp("copy_back"))


@pytest.fixture
def mutant(toolkit_double, tmp_path, monkeypatch):
    def build_mutant(name, old, new):
        sources = shutil.copytree(CSRC, tmp_path / "csrc")
        path = sources / f"cuda/{name}.cu"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        monkeypatch.setattr(recipes, "CSRC", sources)
        return build(name, toolkit_double, tmp_path)

    return build_mutant


def test_the_copy_back_passes_and_frees_what_it_took(copy_back, cpu_library):
    channel = SilentChannel()
    gpu_checks.copy_back(channel, copy_back, cpu_library, [0])
    assert channel.data == {"note": "GPU 0"}
    assert abi.Library(copy_back).function("double_live_resources")() == 0


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param(
            "cudaEventSynchronize(tile.drained)", "cudaSuccess", id="reuses-a-buffer-early"
        ),
        pytest.param(
            "return order_streams(*pipeline, pipeline->stream, caller)",
            "return OD_OK",
            id="caller-does-not-wait",
        ),
        pytest.param("destination[at] = tile[at]", "(void)0", id="drops-the-tail"),
        pytest.param("at < words;", "at <= words;", id="overruns"),
    ],
)
def test_the_trial_catches_a_broken_copy_back(mutant, cpu_library, old, new):
    with pytest.raises(WrongResult, match="copy"):
        gpu_checks.copy_back(SilentChannel(), mutant("copy_back", old, new), cpu_library, [0])


def test_the_copy_back_waits_for_the_callers_earlier_work(copy_back, cpu_library):
    cuda, cpu = abi.Library(copy_back), abi.Library(cpu_library)
    produce = ctypes.cast(cpu.function("od_cpu_step_tile"), ctypes.c_void_p)
    pipeline = ctypes.c_void_p()
    cuda.call("od_copy_back_create", 0, 64, ctypes.byref(pipeline))
    case = SampleTensor(
        "adam", 999, "fp32", "bf16", 0, allocate_copy=functools.partial(DeviceBuffer, cuda)
    )
    for step in (1, 2, 3):
        job = abi.CpuJob(case.tensor_for(step), hyper("adam", step), (abi.BEST_VARIANT, 1))
        device = job.tensor.copy
        cuda.function("double_queue_clear")(ctypes.c_void_p(device), ctypes.c_size_t(2 * 999))
        cuda.call("od_copy_back_run", pipeline, produce, ctypes.byref(job), device, 999, 2, None)
    case.verify()
    cuda.call("od_copy_back_destroy", pipeline)


@pytest.mark.parametrize(
    ("call", "blamed"),
    [
        ("launch", "launching the copy-back kernel"),
        ("cudaHostAlloc", "pinning host memory"),
        ("cudaHostGetDevicePointer", "mapping pinned memory"),
        ("cudaEventSynchronize", "running the copy-back kernel"),
        ("cudaStreamWaitEvent", "ordering the streams"),
        ("cudaMemcpy", "copying to the device"),
    ],
)
def test_a_cuda_error_is_blamed_on_its_own_step(
    copy_back, cpu_library, monkeypatch, tmp_path, call, blamed
):
    monkeypatch.setenv("DOUBLE_CUDA_FAIL", f"{call}:98")
    own_copy = shutil.copy(copy_back, tmp_path)
    with pytest.raises(OpError, match=f"^{blamed}: CUDA error 98"):
        gpu_checks.copy_back(SilentChannel(), own_copy, cpu_library, [0])


def test_fused_adam_passes(toolkit_double, tmp_path):
    channel = SilentChannel()
    gpu_checks.fused_adam(channel, build("fused_adam", toolkit_double, tmp_path), [0])
    assert channel.data == {"note": "GPU 0"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param("next < count;) {", "next < 1;) {", id="only-the-first-launch"),
        pytest.param("+ elements_per_block - 1)", ")", id="drops-the-last-block"),
    ],
)
def test_the_trial_catches_a_broken_fused_adam(mutant, old, new):
    with pytest.raises(WrongResult, match="weights"):
        gpu_checks.fused_adam(SilentChannel(), mutant("fused_adam", old, new), [0])
