"""Runs DeepSpeed's ops through the classes that jobs use, against references written in torch."""

from __future__ import annotations

import errno
import os
from typing import Any, Callable, Dict

from ....workers.channel import Channel, WrongResult

Tensor = Any
State = Dict[str, Any]  # "weights", and the optimizer's own state by DeepSpeed's names

LR, BETA1, BETA2, EPS, DECAY = 0.01, 0.9, 0.99, 1e-6, 0.1
_STEPS = 3
# 123 past a multiple of 128, so that each unrolled loop and the scalar tail get a share.
_LENGTHS = (7, 70267)
# Those loops share the copy-back's two buffers without waiting, so here only the widest runs.
_COPY_BACK_LENGTHS = (7, 70147)


class NotRun(Exception):
    """This machine cannot hold the test, through no fault of the op."""


def compare(name: str, got: Tensor, wanted: Tensor, absolute: float, relative: float) -> None:
    got = got.detach().cpu().double().flatten()
    wanted = wanted.double().flatten()
    if got.shape != wanted.shape:
        raise WrongResult(f"{name} has {len(got)} elements, expected {len(wanted)}")
    wrong = ~((got - wanted).abs() <= absolute + relative * wanted.abs())
    if wrong.any():
        at = int(wrong.nonzero()[0])
        raise WrongResult(
            f"{name}[{at}] is {float(got[at]):.9g}, expected {float(wanted[at]):.9g} "
            f"({int(wrong.sum())} of {len(got)} elements are wrong)"
        )


def _moments(state: State, grad: Tensor) -> tuple[Tensor, Tensor]:
    state["exp_avg"] = BETA1 * state.get("exp_avg", 0) + (1 - BETA1) * grad
    state["exp_avg_sq"] = BETA2 * state.get("exp_avg_sq", 0) + (1 - BETA2) * grad**2
    return state["exp_avg"], state["exp_avg_sq"]


def _adam_step(state: State, grad: Tensor, step: int) -> Tensor:
    first, second = _moments(state, grad)
    return LR * first / (1 - BETA1**step) / ((second / (1 - BETA2**step)).sqrt() + EPS)


def adam(state: State, grad: Tensor, step: int) -> None:
    state["weights"] = state["weights"] - _adam_step(state, grad + DECAY * state["weights"], step)


def adamw(state: State, grad: Tensor, step: int) -> None:
    state["weights"] = state["weights"] * (1 - LR * DECAY) - _adam_step(state, grad, step)


def adagrad(state: State, grad: Tensor, step: int) -> None:
    """Steps Adagrad, with no weight decay: DeepSpeed and torch apply that differently."""
    state["exp_avg_sq"] = state.get("exp_avg_sq", 0) + grad**2
    state["weights"] = state["weights"] - LR * grad / (state["exp_avg_sq"].sqrt() + EPS)


def lion(state: State, grad: Tensor, step: int) -> None:
    momentum = state.get("exp_avg", 0)
    direction = (BETA1 * momentum + (1 - BETA1) * grad).sign()
    state["weights"] = state["weights"] * (1 - LR * DECAY) - LR * direction
    state["exp_avg"] = BETA2 * momentum + (1 - BETA2) * grad


def lamb(state: State, grad: Tensor, step: int) -> None:
    """Steps LAMB as DeepSpeed does: bias correction scales it, and trust is clamped."""
    first, second = _moments(state, grad)
    update = first / (second.sqrt() + EPS) + DECAY * state["weights"]
    trust = (state["weights"].norm() / update.norm()).clamp(0.01, 10)
    rate = LR * (1 - BETA2**step) ** 0.5 / (1 - BETA1**step)
    state["weights"] = state["weights"] - rate * trust * update


def check_optimizer(
    channel: Channel,
    make: Callable[[list[Tensor]], Any],
    reference: Callable[[State, Tensor, int], None],
    device: str,
    copy_to: str | None = None,
) -> None:
    """Compares steps with the reference. `copy_to` is a device for fp16 copies."""
    import torch

    channel.step("run", reference.__name__)
    random = torch.Generator().manual_seed(0)

    def sample(length: int) -> Tensor:
        """Makes values away from zero, where a sign or a quotient turns on the last bit."""
        signs = torch.randint(2, (length,), generator=random) * 2 - 1
        return (signs * (0.5 + 0.5 * torch.rand(length, generator=random))).float()

    weights = [sample(length) for length in (_COPY_BACK_LENGTHS if copy_to else _LENGTHS)]
    states: list[State] = [{"weights": tensor.double()} for tensor in weights]
    parameters = [torch.nn.Parameter(tensor.to(device)) for tensor in weights]
    copies = [tensor.to(copy_to).half().zero_() for tensor in weights] if copy_to else []
    optimizer = make(parameters)
    for step in range(1, _STEPS + 1):
        for parameter, state in zip(parameters, states):
            grad = sample(len(parameter))
            parameter.grad = grad.to(device)
            reference(state, grad.double(), step)
        optimizer.step(**({"fp16_param_groups": [copies]} if copies else {}))
        if "cuda" in f"{device} {copy_to}":
            torch.cuda.synchronize()

    channel.step("compare", reference.__name__)
    for parameter, state in zip(parameters, states):
        results = {"weights": parameter, **optimizer.state[parameter]}
        for name, wanted in state.items():
            # Loose enough for --use_fast_math, and a thousandth of one step.
            compare(name, results[name], wanted, 1e-5 if name == "weights" else 1e-6, 1e-5)
    for copy, state in zip(copies, states):
        compare("the fp16 copy on the GPU", copy, state["weights"], 1e-5, 1e-3)


def _on_the_host(
    channel: Channel, make: Any, reference: Any, module: Any, copy_back: str, device: str
) -> str:
    """Checks a CPU optimizer, and the copy-back that it has up to DeepSpeed 0.14.2."""
    check_optimizer(channel, make, reference, "cpu")
    if not (hasattr(module, copy_back) and device.startswith("cuda")):
        return ""
    with open(module.__file__, "rb") as binary:
        if b".nv_fatbin" not in binary.read():  # built without CUDA: the function only asserts
            return ""
    check_optimizer(channel, make, reference, "cpu", copy_to=device)
    return "with the GPU copy-back"


_ADAM = {"lr": LR, "betas": (BETA1, BETA2), "eps": EPS, "weight_decay": DECAY}
_LION = {"lr": LR, "betas": (BETA1, BETA2), "weight_decay": DECAY}


def cpu_adam(channel: Channel, module: Any, device: str, folder: str) -> str:
    from deepspeed.ops.adam import DeepSpeedCPUAdam

    check_optimizer(channel, lambda p: DeepSpeedCPUAdam(p, adamw_mode=False, **_ADAM), adam, "cpu")
    return _on_the_host(
        channel, lambda p: DeepSpeedCPUAdam(p, **_ADAM), adamw, module, "adam_update_copy", device
    )


def cpu_adagrad(channel: Channel, module: Any, device: str, folder: str) -> str:
    from deepspeed.ops.adagrad import DeepSpeedCPUAdagrad

    def make(parameters: list[Tensor]) -> Any:
        return DeepSpeedCPUAdagrad(parameters, lr=LR, eps=EPS)

    return _on_the_host(channel, make, adagrad, module, "adagrad_update_copy", device)


def cpu_lion(channel: Channel, module: Any, device: str, folder: str) -> str:
    from deepspeed.ops.lion import DeepSpeedCPULion

    return _on_the_host(
        channel, lambda p: DeepSpeedCPULion(p, **_LION), lion, module, "lion_update_copy", device
    )


def fused_adam(channel: Channel, module: Any, device: str, folder: str) -> str:
    from deepspeed.ops.adam import FusedAdam

    check_optimizer(channel, lambda p: FusedAdam(p, adam_w_mode=False, **_ADAM), adam, device)
    check_optimizer(channel, lambda p: FusedAdam(p, **_ADAM), adamw, device)
    return ""


def fused_lamb(channel: Channel, module: Any, device: str, folder: str) -> str:
    from deepspeed.ops.lamb import FusedLamb

    check_optimizer(channel, lambda p: FusedLamb(p, **_ADAM), lamb, device)
    return ""


def fused_lion(channel: Channel, module: Any, device: str, folder: str) -> str:
    from deepspeed.ops.lion import FusedLion

    check_optimizer(channel, lambda p: FusedLion(p, **_LION), lion, device)
    return ""


def quantizer(channel: Channel, module: Any, device: str, folder: str) -> str:
    import torch

    groups = 16
    values = torch.rand(groups, 1024, generator=torch.Generator().manual_seed(0)) * 2 - 1
    values = values.half()
    codes, scales = module.quantize(values.to(device), groups, 8, module.Symmetric)
    restored = module.dequantize(codes, scales, groups, 8, module.Symmetric).cpu()
    channel.step("compare")
    # Releases scale the largest value to 127 or to 128, so a code may be off by one and a half.
    exact = values.double() / values.double().abs().amax(1, keepdim=True) * 127.5
    compare("codes", codes, exact, 1.5, 0)
    compare("restored values", restored, values, 1.5 / 127, 0)
    return ""


def async_io(channel: Channel, module: Any, device: str, folder: str) -> str:
    import torch

    path, block = os.path.join(folder, f"round-trip-{os.getpid()}"), 64 << 10
    try:
        os.close(os.open(path, os.O_RDWR | os.O_CREAT | os.O_DIRECT))
    except OSError as error:
        if error.errno == errno.EINVAL:
            raise NotRun("loaded, not run: TMPDIR has no O_DIRECT") from error
        raise

    def aligned(size: int) -> Tensor:
        memory = torch.zeros(size + 4096, dtype=torch.uint8)
        start = -memory.data_ptr() % 4096
        return memory[start : start + size]

    written, read = aligned(12 * block), aligned(12 * block)
    written.random_(generator=torch.Generator().manual_seed(0))
    handle = module.aio_handle(block, 4, False, False, 1)
    handle.sync_pwrite(written, path)
    handle.sync_pread(read, path)
    channel.step("compare")
    with open(path, "rb") as file:
        compare("the file", torch.ByteTensor(list(file.read())), written, 0, 0)
    compare("the data read back", read, written, 0, 0)
    return "O_DIRECT"


# Each takes the op's module, the device to use and a scratch folder, and returns a note.
CHECKS: dict[str, Callable[[Channel, Any, str, str], str]] = {
    check.__name__: check
    for check in (
        cpu_adam,
        cpu_adagrad,
        cpu_lion,
        async_io,
        fused_adam,
        fused_lamb,
        fused_lion,
        quantizer,
    )
}
