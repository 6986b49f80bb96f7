"""Times opdoctor.optim beside DeepSpeedCPUAdam, torch's fused AdamW and a plain streaming loop.

python benchmarks/optimizer_speed.py [--avx2] [--rounds N] [--deepspeed-cache DIR | --no-deepspeed]

The contenders take turns in one process, and share the large tensors, since where those lie in
memory changes a time by up to a fifth. Each figure is a median, and each ratio is the median of the
ratios within a round. --deepspeed-cache keeps DeepSpeed's build, and does not time it.
"""

from __future__ import annotations

import argparse
import ctypes
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any

OURS, LARGE, MANY, SMALL = "opdoctor", 64 << 20, 1000, 4096
SETTINGS: dict[str, Any] = {"lr": 1e-3, "weight_decay": 0.01}

# Reads four arrays and writes three, as Adam does, with next to no arithmetic.
LOOP = """
extern "C" void stream(float* w, const float* g, float* m, float* v, long n) {
#pragma omp parallel for simd
    for (long i = 0; i < n; ++i) w[i] += g[i], m[i] += g[i], v[i] += g[i];
}
"""

Step = Callable[[], object]


def parameters(count: int, length: int, dtype: str = "float32") -> list[Any]:
    import torch

    params = [torch.randn(length).to(getattr(torch, dtype)).requires_grad_() for _ in range(count)]
    for param in params:
        param.grad = torch.randn_like(param)
    return params


def optimizers(avx2: bool, with_deepspeed: bool) -> dict[str, Callable[[list[Any]], Any]]:
    import torch

    from opdoctor.optim import CPUAdamW

    makers: dict[str, Callable[[list[Any]], Any]] = {
        OURS: lambda params: CPUAdamW(params, **SETTINGS),
        "torch": lambda params: torch.optim.AdamW(params, fused=True, **SETTINGS),
    }
    if with_deepspeed:
        from deepspeed.ops.adam import DeepSpeedCPUAdam
        from deepspeed.ops.op_builder import CPUAdamBuilder

        if avx2:
            CPUAdamBuilder.simd_width = lambda self: "-D__AVX256__"
            CPUAdamBuilder.cpu_arch = lambda self: "-march=haswell"
        makers["DeepSpeed"] = lambda params: DeepSpeedCPUAdam(params, **SETTINGS)
    return makers


def streaming_loop(param: Any, folder: Path, avx2: bool) -> Step:
    flags = ["-O3", "-fopenmp", "-shared", "-fPIC", "-march=haswell" if avx2 else "-march=native"]
    command = ["c++", *flags, "-xc++", "-", "-o", str(folder / "loop.so")]
    subprocess.run(command, input=LOOP.encode(), check=True)
    stream = ctypes.CDLL(str(folder / "loop.so")).stream
    arrays = [tensor for each in (param, *parameters(1, LARGE)) for tensor in (each, each.grad)]
    return lambda: stream(*(ctypes.c_void_p(a.data_ptr()) for a in arrays), ctypes.c_long(LARGE))


def with_conversions(make: Callable[[list[Any]], Any], model: Any, master: Any) -> Step:
    """A peer keeps fp32 master weights only as a parameter, whose gradient must be fp32 too."""
    optimizer = make([master])

    def step() -> None:
        master.grad.copy_(model.grad)
        optimizer.step()
        model.data.copy_(master.data)

    return step


def on_the_gpu(makers: dict[str, Callable[[list[Any]], Any]], master: Any) -> dict[str, Step]:
    """A bf16 parameter on the GPU. The peers copy fp32 values through pinned memory."""
    import torch

    model = torch.randn(LARGE, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    model.grad = torch.randn_like(model)
    pinned = master.detach().pin_memory().requires_grad_()
    pinned.grad = master.grad.pin_memory()

    def offloaded(optimizer: Any) -> Step:
        # Converted on the GPU: a copy that also converts would go through pageable memory.
        def step() -> None:
            pinned.grad.copy_(model.grad.float())
            optimizer.step()
            model.data.copy_(pinned.data.to("cuda", non_blocking=True))

        return step

    steps = {name: offloaded(make([pinned])) for name, make in makers.items()}
    steps[OURS] = makers[OURS]([model]).step

    def and_wait(step: Step) -> Step:
        return lambda: (step(), torch.cuda.synchronize())

    return {name: and_wait(step) for name, step in steps.items()}


def timed(step: Step) -> float:
    started = time.perf_counter()
    step()
    return 1000 * (time.perf_counter() - started)


def show(case: str, times: dict[str, list[float]]) -> None:
    print(case)
    for name, theirs in times.items():
        ratio = statistics.median(a / b for a, b in zip(theirs, times[OURS], strict=True))
        versus = "" if name == OURS else f"  {ratio:5.2f}x {OURS}'s"
        print(f"  {name:10}{statistics.median(theirs):10.1f} ms{versus}", flush=True)


def with_new_gradients(optimizer: Any) -> Step:
    """As after zero_grad() and a backward pass."""

    def renew() -> None:
        for param in optimizer.param_groups[0]["params"]:
            param.grad = param.grad.clone()

    return renew


def race(
    case: str, steps: dict[str, Step], rounds: int, before: dict[str, Step] | None = None
) -> None:
    times: dict[str, list[float]] = {name: [] for name in steps}
    chance = random.Random(0)
    for step in [*steps.values()] * 2:
        step()
    for _ in range(rounds):
        for name in chance.sample(list(steps), len(steps)):
            if before:
                before[name]()
            times[name].append(timed(steps[name]))
    show(case, times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--avx2", action="store_true", help="hold every contender to AVX2")
    parser.add_argument("--rounds", type=int, default=41)
    parser.add_argument("--deepspeed-cache")
    parser.add_argument("--no-deepspeed", action="store_true", help="leave it out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(XDG_CACHE_HOME=folder, DS_ACCELERATOR="cpu")
        os.environ["TORCH_EXTENSIONS_DIR"] = options.deepspeed_cache or folder
        if options.avx2:
            os.environ.update(OPDOCTOR_CPU_VARIANT="avx2", ATEN_CPU_CAPABILITY="avx2")
        makers = optimizers(options.avx2, not options.no_deepspeed)
        import torch

        makers["torch"](parameters(1, SMALL)).step()  # torch's lazy imports are nobody's build
        first = {
            name: [timed(lambda: makers[name](parameters(1, SMALL)).step())]  # noqa: B023
            for name in makers
            if name != "torch"
        }
        show(
            "First step from an empty cache",
            {OURS: first[OURS]} if options.deepspeed_cache else first,
        )

        def on(params: list[Any]) -> dict[str, Step]:
            return {name: make(params).step for name, make in makers.items()}

        (large,), (narrow,) = parameters(1, LARGE), parameters(1, LARGE, "bfloat16")
        loop = {"loop": streaming_loop(large, Path(folder), options.avx2)}
        race("One fp32 tensor of 64M", on([large]) | loop, options.rounds)
        offload = {name: with_conversions(make, narrow, large) for name, make in makers.items()}
        offload[OURS] = makers[OURS]([narrow]).step
        race("The same with bf16 gradients and weights", offload, options.rounds)
        if torch.cuda.is_available():
            race("The same on the GPU", on_the_gpu(makers, large), options.rounds)
        steps = {name: make(parameters(MANY, SMALL)).step for name, make in makers.items()}
        race(f"{MANY} tensors of {SMALL}", steps, 5 * options.rounds)
        made = {name: make(parameters(MANY, SMALL)) for name, make in makers.items()}
        steps, renewals = (
            {n: f(o) for n, o in made.items()} for f in (attrgetter("step"), with_new_gradients)
        )
        race("The same with gradients that move", steps, 5 * options.rounds, renewals)


if __name__ == "__main__":
    main()
