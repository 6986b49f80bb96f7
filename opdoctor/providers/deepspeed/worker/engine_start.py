"""What DeepSpeed's engine would refuse as it starts, which takes a model and ranks to reach."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
from typing import Any, Iterator, Tuple

Refusal = Tuple[str, str]  # a dotted key, and why

# With the optimizer offloaded, and without.
_ADAM = ("deepspeed.ops.adam.DeepSpeedCPUAdam", "deepspeed.ops.adam.FusedAdam")
_OPTIMIZERS = {
    "adam": _ADAM,
    "adamw": _ADAM,
    "adagrad": ("deepspeed.ops.adagrad.DeepSpeedCPUAdagrad", "torch.optim.Adagrad"),
    "lamb": ("deepspeed.ops.lamb.FusedLamb",) * 2,
    "lion": ("deepspeed.ops.lion.DeepSpeedCPULion", "deepspeed.ops.lion.FusedLion"),
}
_TAKEN_BY_THE_ENGINE = ("torch_adam", "adam_w_mode", "fp32_optimizer_states")
_NUMBERS = ("lr", "eps", "weight_decay", "momentum", "warmup_min_lr", "warmup_max_lr")
_MONITORS = {"tensorboard": "tensorboard", "wandb": "wandb", "comet": "comet_ml"}


def _section(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        inner = document.get(key)
        document = inner if isinstance(inner, dict) else {}
    return document


def _arguments(section: str, maker: Any, params: dict[str, Any]) -> Iterator[Refusal]:
    parameters = list(inspect.signature(maker).parameters.values())[1:]
    takes_any = any(p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL) for p in parameters)
    for name, value in params.items():
        if not takes_any and name not in (p.name for p in parameters):
            yield f"{section}.params.{name}", f"{maker.__name__} takes no such argument"
        elif name in _NUMBERS and isinstance(value, str) and value != "auto":
            yield f"{section}.params.{name}", "it is a string, and has to be a number"
    for parameter in () if takes_any else parameters:
        if parameter.default is parameter.empty and parameter.name not in params:
            yield f"{section}.params.{parameter.name}", f"{maker.__name__} requires it"


def _optimizer(document: dict[str, Any], zero: Any) -> Iterator[Refusal]:
    import torch
    from deepspeed.runtime.config import DEEPSPEED_OPTIMIZERS
    from deepspeed.runtime.zero.utils import ZERO_SUPPORTED_OPTIMIZERS

    name = _section(document, "optimizer").get("type")
    params = _section(document, "optimizer", "params")
    if not isinstance(name, str):
        return
    if name.lower() in _OPTIMIZERS:
        is_offloaded = zero.offload_optimizer and zero.offload_optimizer.device != "none"
        path = _OPTIMIZERS[name.lower()][0 if is_offloaded else 1]
        if "adam" in name.lower():
            path = "torch.optim.AdamW" if params.get("torch_adam") else path
            params = {k: v for k, v in params.items() if k not in _TAKEN_BY_THE_ENGINE}
        module, _, class_name = path.rpartition(".")
        maker = getattr(importlib.import_module(module), class_name)
    elif name.lower() in DEEPSPEED_OPTIMIZERS:
        return
    elif not isinstance(maker := getattr(torch.optim, name, None), type):
        yield "optimizer.type", f"{name} is neither a DeepSpeed optimizer nor one in torch.optim"
        return
    if "max_grad_norm" in params:
        yield "optimizer.params.max_grad_norm", "DeepSpeed wants gradient_clipping for that"
    yield from _arguments(
        "optimizer", maker, {k: v for k, v in params.items() if k != "max_grad_norm"}
    )
    is_allowed = maker in ZERO_SUPPORTED_OPTIMIZERS or document.get("zero_allow_untested_optimizer")
    if zero.stage and not is_allowed:
        yield "optimizer.type", f"ZeRO takes {name} only with zero_allow_untested_optimizer"


def _scheduler(document: dict[str, Any]) -> Iterator[Refusal]:
    import torch
    from deepspeed.runtime import lr_schedules

    name = _section(document, "scheduler").get("type")
    if not isinstance(name, str):
        return
    maker = getattr(lr_schedules, name, None) or getattr(torch.optim.lr_scheduler, name, None)
    if isinstance(maker, type):
        yield from _arguments("scheduler", maker, _section(document, "scheduler", "params"))
    else:
        yield "scheduler.type", f"{name} is neither a DeepSpeed scheduler nor one in torch"


def refusals(document: dict[str, Any], zero: Any) -> Iterator[Refusal]:
    """Finds what the engine would refuse. `zero` is DeepSpeed's reading of that section."""
    yield from _optimizer(document, zero)
    yield from _scheduler(document)
    for monitor, module in _MONITORS.items():
        if _section(document, monitor).get("enabled") is True and not importlib.util.find_spec(
            module
        ):
            yield f"{monitor}.enabled", f"{module} is not installed"
