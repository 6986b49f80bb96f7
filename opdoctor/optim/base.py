"""What the optimizers share: torch's protocol around the kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from operator import attrgetter, is_
from typing import Any, TypeAlias

import torch
from torch import Tensor

from opdoctor.optim import state as states
from opdoctor.optim.aliases import SharedMasters, shared_masters
from opdoctor.optim.kernel import kernel
from opdoctor.optim.pointer_table import PointerTable, Stepped, check_param
from opdoctor.optim.staging import step_staged
from opdoctor.optim.state import Moments, State
from opdoctor.providers.bundled.worker import abi

Group = dict[str, Any]
Params: TypeAlias = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]
Number: TypeAlias = float | Tensor

# As in torch, these may fall below 0 once the optimizer is made: a schedule can end at -1e-20.
SCHEDULED = ("lr", "weight_decay")
_NOT_ON_THE_HOST = {
    "capturable": "a CUDA graph cannot capture work on the CPU",
    "differentiable": "autograd cannot see into the kernel",
}


def setting(group: Group, key: str, *, below: float = math.inf, signed: bool = False) -> float:
    value = group.get(key)
    try:
        number = math.nan if isinstance(value, str) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, RuntimeError):
        number = math.nan
    if not 0 <= (abs(number) if signed else number) < below:
        limits = "" if signed else ", at least 0"
        limits += f" and below {below}" if below < math.inf else ""
        raise ValueError(f"Invalid {key}: {value!r}. It must be a number{limits}.")
    return number


def _name(group: Group, number: int, index: int) -> str:
    names = group.get("param_names") or ()
    return f"parameter {names[index] if index < len(names) else f'{index} of group {number}'}"


def _run(
    table: PointerTable, stepped: Stepped, hyper: abi.Hyper, shared: Mapping[int, SharedMasters]
) -> None:
    for turn in table.turns:
        params = (stepped.params[at] for at in turn.places) if shared else ()
        aliases = [param for param in params if id(param) in shared]
        for param in aliases:
            shared[id(param)].give_to(param)
        kernel().step_many(*turn.entries, hyper)
        triples = [(stepped.params[at], stepped.grads[at], stepped.state[at]) for at in turn.staged]
        step_staged(triples, stepped.moments, hyper)
        for param in aliases:
            shared[id(param)].take_from(param)
    # So that autograd refuses a graph which saved the old weights, as after torch's step.
    try:
        torch.autograd.graph.increment_version(stepped.params)
    except (RuntimeError, TypeError):  # older releases take one at a time
        for param in stepped.params:
            torch.autograd.graph.increment_version(param)


@dataclass(frozen=True)
class _Shielded:
    """Holds loaded state, so that torch does not cast it to its parameter's dtype."""

    state: State


class CPUOptimizer(torch.optim.Optimizer):
    _may_have_aliases = True

    def __init__(self, params: Params, defaults: Group) -> None:
        self._check_settings(defaults)
        self._tables: dict[int, PointerTable] = {}  # by group. ZeRO shows one group at a time.
        super().__init__(params, defaults)
        kernel()  # so that a machine which cannot build it fails before the first batch

    def _hyper(self, group: Group) -> abi.Hyper:
        raise NotImplementedError

    def _moments(self, group: Group) -> Moments:
        raise NotImplementedError

    def _check_settings(self, group: Group) -> None:
        self._hyper(group)
        for key in SCHEDULED:
            setting(group, key)
        for key, reason in _NOT_ON_THE_HOST.items():
            if group.get(key):
                raise ValueError(f"{key}=True cannot work: {reason}. Use torch.optim for that.")

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        group = self.param_groups.pop()
        self._check_settings(group)
        for index, param in enumerate(group["params"]):
            # These may never be stepped, or be given their data later. A step checks them all.
            if param.requires_grad and not (param.is_meta or torch.nn.parameter.is_lazy(param)):
                check_param(param, _name(group, len(self.param_groups), index))
        self.param_groups.append(group)

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """Whether the kernel unscales, as it must for fp16, which GradScaler refuses."""
        return any(p.dtype is torch.float16 for group in self.param_groups for p in group["params"])

    def _prepare(
        self, number: int, group: Group, scale: float
    ) -> tuple[PointerTable, Stepped, abi.Hyper]:
        params, grads = group["params"], list(map(attrgetter("grad"), group["params"]))
        places: Sequence[int] = range(len(params))
        if any(map(is_, grads, repeat(None))):
            places = [at for at, grad in enumerate(grads) if grad is not None]
            params, grads = [params[at] for at in places], [grads[at] for at in places]
        state = list(map(self.state.__getitem__, params))
        stepped = Stepped(list(params), grads, state, self._moments(group))
        hyper = self._hyper(group)
        hyper.step, hyper.grad_scale = 1, -scale if group.get("maximize") else scale
        table = self._tables.get(id(group))
        if not (table and table.renew(stepped)):
            table = self._tables[id(group)] = PointerTable(
                stepped, lambda at: _name(group, number, places[at])
            )
            self._may_have_aliases = True
        kernel().check_many(*table.turns[0].entries, hyper)
        return table, stepped, hyper

    def _shared_masters(self) -> dict[int, SharedMasters]:
        """Finds the shared masters. If none, it looks again only once tensors change."""
        params = (param for group in self.param_groups for param in group["params"])
        shared = shared_masters(params, self.state) if self._may_have_aliases else {}
        self._may_have_aliases = bool(shared)
        return shared

    @torch._disable_dynamo
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        # GradScaler sets these two for the length of the call.
        found_inf, grad_scale = (getattr(self, name, None) for name in ("found_inf", "grad_scale"))
        if found_inf is not None and float(found_inf):
            return loss
        scale = 1 if grad_scale is None else 1 / float(grad_scale)
        if len(self._tables) > len(self.state) + len(self.param_groups):  # of groups that are gone
            self._tables.clear()
        with torch.no_grad():
            # Every group is checked before any is stepped, so that an error changes no weight.
            groups = [self._prepare(n, group, scale) for n, group in enumerate(self.param_groups)]
            shared = self._shared_masters()
            for group in groups:
                _run(*group, shared)
            for masters in set(shared.values()):
                masters.give_to_all()
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # As the last hook, so that the user's hooks see the state as it was saved.
        with self.register_load_state_dict_pre_hook(CPUOptimizer._adopt):
            super().load_state_dict(state_dict)

    def _adopt(self, saved: dict[str, Any]) -> dict[str, Any]:
        if not (isinstance(saved.get("state"), Mapping) and "param_groups" in saved):
            raise ValueError("This is not what an optimizer's state_dict() returns.")
        # Where torch's optimizer ran says nothing about how this one is to run.
        local = {key: self.defaults[key] for key in _NOT_ON_THE_HOST if key in self.defaults}
        groups = [{**self.defaults, **group, **local} for group in saved["param_groups"]]
        sizes, wanted = ([len(g["params"]) for g in side] for side in (groups, self.param_groups))
        if sizes != wanted:
            advice = "Give the optimizer the same parameters, in the same groups"
            raise ValueError(f"The saved groups have {sizes} parameters, not {wanted}. {advice}.")
        state = dict(saved["state"])
        for number, (theirs, ours) in enumerate(zip(groups, self.param_groups, strict=True)):
            self._hyper(theirs)
            for index, (key, param) in enumerate(
                zip(theirs["params"], ours["params"], strict=True)
            ):
                if key in state:
                    name, moments = _name(ours, number, index), self._moments(theirs)
                    each = states.in_torchs_terms(saved["state"][key], theirs, moments)
                    state[key] = _Shielded(states.adopted(each, param, moments, name))
        return {**saved, "state": state, "param_groups": groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._tables = {}
        self.state.update({k: v.state for k, v in self.state.items() if isinstance(v, _Shielded)})
