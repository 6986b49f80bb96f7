"""One of our optimizers beside a reference that runs in fp32 on the CPU."""

import torch

from opdoctor import optim


class Lion(torch.optim.Optimizer):
    """Algorithm 2 of the paper, since torch has no Lion."""

    def __init__(self, params, lr=1e-4, betas=(0.9, 0.99), weight_decay=0, maximize=False):
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})
        self.sign = -1 if maximize else 1

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            first, second = group["betas"]
            for param in (param for param in group["params"] if param.grad is not None):
                grad = self.sign * param.grad
                momentum = self.state[param].setdefault("exp_avg", torch.zeros_like(param))
                param *= 1 - group["lr"] * group["weight_decay"]
                param -= group["lr"] * (first * momentum + (1 - first) * grad).sign()
                momentum.copy_(second * momentum + (1 - second) * grad)


PAIRS = {
    "adam": (optim.CPUAdam, torch.optim.Adam),
    "adamw": (optim.CPUAdamW, torch.optim.AdamW),
    "adagrad": (optim.CPUAdagrad, torch.optim.Adagrad),
    "lion": (optim.CPULion, Lion),
}
DTYPES = (torch.float32, torch.bfloat16, torch.float16)
LAYOUTS = {
    "contiguous": lambda t: t.clone(),
    "reversed": lambda t: torch.empty_permuted(
        t.shape, [*range(t.dim())][::-1], dtype=t.dtype, device=t.device
    ).copy_(t),
    "with gaps": lambda t: torch.stack([t, t], -1)[..., 1],
    "at an offset": lambda t: torch.cat([t.new_ones(3), t.flatten()])[3:].view(t.shape),
}


def every_layout(dtype, shape=(21, 17), device="cpu"):
    return [layout(torch.randn(shape).to(device, dtype)) for layout in LAYOUTS.values()]


class Twins:
    def __init__(self, kind, params, **options):
        self.params = [param.requires_grad_() for param in params]
        self.copies = [p.detach().float().cpu().contiguous().clone() for p in params]
        self.ours = PAIRS[kind][0](self.params, **options)
        self.theirs = PAIRS[kind][1](self.copies, **options)

    def step(self, layout="contiguous", skip=()):
        for at, (param, copy) in enumerate(zip(self.params, self.copies, strict=True)):
            grad = torch.randn(param.shape).to(param.dtype)
            param.grad = None if at in skip else LAYOUTS[layout](grad.to(param.device))
            copy.grad = None if at in skip else grad.float()
        self.ours.step()
        self.theirs.step()

    def assert_same(self):
        for param, copy in zip(self.params, self.copies, strict=True):
            ours, weights = self.ours.state.get(param, {}), param.detach().cpu()
            master = ours.get("master_weights", weights.float())
            torch.testing.assert_close(master, copy, rtol=1e-5, atol=2e-6)
            assert torch.equal(weights, master.to(param.dtype))
            for key, wanted in self.theirs.state[copy].items() if ours else ():
                torch.testing.assert_close(ours[key], wanted, rtol=1e-4, atol=2e-6)
