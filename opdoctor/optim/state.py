"""A parameter's state: torch's keys, always in fp32 and in host memory."""

from __future__ import annotations

import math
from collections.abc import Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor

from opdoctor.optim.kernel import DTYPES
from opdoctor.optim.tensors import (
    check_readable,
    host_floats_like,
    is_dense,
    is_on_gpu,
    is_read_only,
    lacks_storage,
    order_of,
)
from opdoctor.providers.bundled.worker import abi

State = MutableMapping[str, Any]
# For each key that a rule keeps: its field in od_tensor, and its first value.
Moments = Mapping[str, tuple[str, float]]

STEP, MASTER = "step", "master_weights"
_ADVICE = "Load the state that was saved for this model and optimizer, or clear it."


def _count(value: object, name: str) -> float:
    if isinstance(value, Tensor) and value.layout is torch.strided and lacks_storage(value):
        raise ValueError(f"The step count of {name} has had its storage freed. {_ADVICE}")
    try:
        count = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, RuntimeError):
        count = math.nan
    if not 0 <= count < 1e18:
        raise ValueError(f"The step count of {name} is {value!r}. {_ADVICE}")
    return count


def _counter(count: float) -> Tensor:
    return torch.tensor(count, dtype=torch.float32, device="cpu")


def _check(state: object, param: Tensor, moments: Moments, name: str) -> list[str]:
    """Checks saved state, and returns the keys of the tensors that the kernel uses."""
    if not isinstance(state, Mapping):
        raise TypeError(f"The state of {name} is a {type(state).__name__}. {_ADVICE}")
    if missing := [key for key in moments if key not in state]:
        raise ValueError(f"The state of {name} has no {' or '.join(missing)}. {_ADVICE}")
    keys = [key for key in (*moments, MASTER) if key in state]
    for key in keys:
        check_readable(state[key], f"{key} of {name}")
        if state[key].shape != param.shape:
            shapes = f"shape {list(state[key].shape)}, and the parameter {list(param.shape)}"
            raise ValueError(f"{key} of {name} has {shapes}. {_ADVICE}")
    return keys


def in_torchs_terms(saved: Any, group: Mapping[str, Any], moments: Moments) -> Any:
    """Gives DeepSpeed's state torch's names, and a step count for each parameter."""
    if not (isinstance(saved, Mapping) and saved):
        return saved
    found = {STEP: group[STEP], **saved} if STEP in group else dict(saved)
    if "sum" in moments and found.keys() & {"sum", "exp_avg", "exp_avg_sq"} == {"exp_avg_sq"}:
        found["sum"] = found.pop("exp_avg_sq")
    return found


def adopted(saved: Mapping[str, Any], param: Tensor, moments: Moments, name: str) -> State:
    """A copy of saved state, from us, torch or DeepSpeed. Other keys are kept as they are."""
    if isinstance(saved, Mapping) and not saved:
        return {}
    keys = _check(saved, param, moments, name)
    counts = len(moments) > 1 or STEP in saved  # only Adam cannot do without
    copies = {key: host_floats_like(param).copy_(saved[key].detach()) for key in keys}
    return {**saved, **copies, STEP: _counter(_count(saved.get(STEP), name) if counts else 0)}


def start(state: State, param: Tensor, moments: Moments) -> None:
    made = {key: host_floats_like(param).fill_(first) for key, (_, first) in moments.items()}
    state.update({STEP: _counter(0), **made})


def _is_in_reach(kept: Tensor) -> bool:
    return not (is_on_gpu(kept) or kept.data_ptr() % 4 or is_read_only(kept))


def _settle(state: State, param: Tensor, moments: Moments, name: str) -> None:
    if not state:
        start(state, param, moments)
    for key in _check(state, param, moments, name):
        kept = state[key]
        if kept.dtype is not torch.float32:
            advice = "It must be float32, which load_state_dict() converts it to"
            raise TypeError(f"{key} of {name} is {kept.dtype}. {advice}.")
        if not (_is_in_reach(kept) and is_dense(kept, order_of(param))):
            state[key] = host_floats_like(param).copy_(kept)

    step: Any = state.get(STEP)
    count = _count(step, name)
    if type(step) is not Tensor or step.dtype is not torch.float32 or not _is_in_reach(step):
        state[STEP] = _counter(count)

    if param.dtype is torch.float32 and not is_on_gpu(param):
        state.pop(MASTER, None)
    elif MASTER not in state:
        state[MASTER] = host_floats_like(param).copy_(param)


def settled(state: State, param: Tensor, moments: Moments, name: str) -> State:
    """Makes the state fit the kernel, where that loses nothing, and raises where it would.

    Returns a copy that has the very tensors that were checked, since another thread may put others
    into `state` at any time.
    """
    if not isinstance(state, Mapping):
        _check(state, param, moments, name)
    before = dict(state)
    own = dict(before)
    _settle(own, param, moments, name)
    state.update({key: value for key, value in own.items() if before.get(key) is not value})
    if MASTER not in own:
        state.pop(MASTER, None)
    return own


def described(
    state: State,
    moments: Moments,
    weights: Tensor,
    grads: Tensor,
    at: tuple[int, int],
    start: int = 0,
) -> abi.Tensor:
    """Describes for the kernel the tensors at those addresses, and state from `start` on."""
    keys = {field: key for key, (field, _) in moments.items()}
    keys |= {"weights": MASTER} if MASTER in state else {}
    return abi.Tensor(
        **dict.fromkeys(("copy", "current") if MASTER in state else ("weights",), at[0]),
        **{field: state[key].data_ptr() + 4 * start for field, key in keys.items()},
        grads=at[1],
        length=weights.numel(),
        grad_dtype=DTYPES[grads.dtype],
        copy_dtype=DTYPES[weights.dtype],
    )
