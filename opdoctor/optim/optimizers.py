"""The optimizers. `foreach` and `fused` are accepted and change nothing."""

from __future__ import annotations

from typing import Any

from opdoctor.optim import state as states
from opdoctor.optim.base import SCHEDULED, CPUOptimizer, Group, Number, Params, setting
from opdoctor.optim.state import Moments
from opdoctor.providers.bundled.worker import abi


def _common(group: Group, rule: str, **more: float) -> abi.Hyper:
    numbers = {key: setting(group, key, signed=True) for key in SCHEDULED}
    return abi.Hyper(rule=abi.RULES[rule], **numbers, **more)


def _betas(group: Group) -> dict[str, float]:
    try:
        first, second = group["betas"]
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"Invalid betas: {group.get('betas')!r}. Give two numbers.") from None
    betas = {"beta1": first, "beta2": second}
    return {key: setting(betas, key, below=1) for key in betas}


class CPUAdam(CPUOptimizer):
    """torch.optim.Adam, stepped on the CPU with its state in host memory."""

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _hyper(self, group: Group) -> abi.Hyper:
        rule = "adamw" if group.get("decoupled_weight_decay") else "adam"
        return _common(group, rule, eps=setting(group, "eps"), **_betas(group))

    def _moments(self, group: Group) -> Moments:
        peak = {"max_exp_avg_sq": ("max_squares", 0.0)} if group.get("amsgrad") else {}
        return {"exp_avg": ("momentum", 0.0), "exp_avg_sq": ("squares", 0.0), **peak}


class CPUAdamW(CPUAdam):
    """torch.optim.AdamW, stepped on the CPU with its state in host memory."""

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )

    def _hyper(self, group: Group) -> abi.Hyper:
        return super()._hyper({**group, "decoupled_weight_decay": True})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # as torch's AdamW does with an Adam's state
            group["decoupled_weight_decay"] = True


class CPUAdagrad(CPUOptimizer):
    """torch.optim.Adagrad for dense gradients, stepped on the CPU."""

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "eps": eps,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
        }
        self._moments(defaults)
        super().__init__(params, defaults)

    def _hyper(self, group: Group) -> abi.Hyper:
        return _common(group, "adagrad", **{k: setting(group, k) for k in ("eps", "lr_decay")})

    def _moments(self, group: Group) -> Moments:
        return {"sum": ("squares", setting(group, "initial_accumulator_value"))}

    def state_dict(self) -> dict[str, Any]:
        # torch's Adagrad makes all its state at once, and expects to load all of it.
        for group in self.param_groups:
            for param in (param for param in group["params"] if not self.state[param]):
                states.start(self.state[param], param, self._moments(group))
        return super().state_dict()  # type: ignore[no-any-return]


class CPULion(CPUOptimizer):
    """Lion (Chen et al., 2023) with decoupled weight decay, stepped on the CPU."""

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-4,
        betas: tuple[Number, Number] = (0.9, 0.99),
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, defaults)

    def _hyper(self, group: Group) -> abi.Hyper:
        return _common(group, "lion", **_betas(group))

    def _moments(self, group: Group) -> Moments:
        return {"exp_avg": ("momentum", 0.0)}
