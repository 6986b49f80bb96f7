"""CUDA parameters, on doubles. tests/gpu has them on a real GPU."""

import contextlib
import ctypes
import functools
import types

import pytest

torch = pytest.importorskip("torch")

from opdoctor.model.arch import Arch
from opdoctor.optim import KernelError, libraries, links, staging, state, tensors
from opdoctor.providers.bundled.worker import abi
from tests.kernels.test_cuda_on_the_double import build
from tests.optim.twins import DTYPES, LAYOUTS, Twins, every_layout


class StreamDouble:
    """The default stream of the runtime double, whose work runs only when something waits."""

    cuda_stream = None

    def __init__(self, library):
        self.synchronize = functools.partial(
            library.call, "od_device_download", *[ctypes.create_string_buffer(1)] * 2, 0
        )

    def record_event(self):
        return self


@pytest.fixture(scope="module")
def copy_back(toolkit_double, tmp_path_factory):
    return abi.Library(build("copy_back", toolkit_double, tmp_path_factory.mktemp("copy_back")))


@pytest.fixture
def stream_double(copy_back, monkeypatch):
    """Makes every parameter pass for a CUDA one, to be returned by the real copy_back.cu."""
    stream = StreamDouble(copy_back)
    doubles = {
        "device": lambda device: contextlib.nullcontext(),
        "current_stream": lambda device: stream,
        "get_device_capability": lambda device: (8, 0),
    }
    for name, double in doubles.items():
        monkeypatch.setattr(torch.cuda, name, double)
    for module in (tensors, state):
        monkeypatch.setattr(module, "is_on_gpu", lambda tensor: tensor.requires_grad)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(libraries, "copy_back", lambda arch: copy_back)
    monkeypatch.setattr(links.CudaLink, "capacity", 64)
    link = functools.cache(lambda: links.CudaLink(types.SimpleNamespace(index=0)))
    monkeypatch.setattr(staging, "_link", lambda device: link())
    return stream


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_copy_back_returns_the_weights_on_the_callers_stream(stream_double, dtype):
    twins = Twins("adamw", every_layout(dtype), lr=0.1, amsgrad=True)
    for layout in LAYOUTS:
        twins.step(layout)
        last = twins.params[-1]
        master = twins.ours.state[last]["master_weights"]
        assert not torch.equal(last, master.to(dtype))  # still on its way
        stream_double.synchronize()
        twins.assert_same()
        last.data[3] = twins.copies[-1][3] = len(layout)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_with_no_nvcc_torch_returns_the_weights(stream_double, dtype, monkeypatch):
    def refuse(arch):
        raise KernelError("cuda-home-missing")

    monkeypatch.setattr(libraries, "copy_back", refuse)
    twins = Twins("adam", every_layout(dtype))
    with pytest.warns(UserWarning, match="torch will copy the weights back. cuda-home-missing"):
        twins.step()
    twins.step()
    twins.assert_same()


def test_a_cuda_error_is_raised(stream_double, monkeypatch):
    twins = Twins("adam", every_layout(torch.float32))
    twins.step()
    monkeypatch.setenv("DOUBLE_CUDA_FAIL", "launch:98")
    with pytest.raises(KernelError, match="while launching the copy-back kernel: CUDA error 98"):
        twins.step()


def test_a_copy_back_that_fails_its_first_check_is_not_used(stream_double, monkeypatch):
    monkeypatch.setenv("DOUBLE_CUDA_FAIL", "launch:209")
    twins = Twins("adam", every_layout(torch.float32))
    with pytest.warns(UserWarning, match="torch will copy .* fails its check: launching"):
        twins.step()
    twins.assert_same()


def test_getting_the_copy_back_puts_no_second_process_on_the_gpu(
    toolkit_double, driver_double, monkeypatch
):
    monkeypatch.setenv("CUDA_HOME", str(toolkit_double))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver_double))
    monkeypatch.setenv("DOUBLE_CUDA_FAIL", "cudaSetDevice:46")  # as in exclusive compute mode
    assert libraries.copy_back(Arch(8, 0)).function("od_copy_back_run")
