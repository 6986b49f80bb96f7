"""Drop-in optimizers that step on the CPU, for parameters on the CPU or on CUDA devices."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError("opdoctor.optim needs PyTorch: pip install torch", name="torch")

from opdoctor.optim.libraries import KernelError
from opdoctor.optim.optimizers import CPUAdagrad, CPUAdam, CPUAdamW, CPULion

__all__ = ["CPUAdagrad", "CPUAdam", "CPUAdamW", "CPULion", "KernelError"]
