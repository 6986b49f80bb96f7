"""Which ops the job needs. A fault is an error only when it stops one of them."""

from opdoctor.model.facts import Facts
from opdoctor.model.request import Depth, Request
from opdoctor.model.trial import Need, Trial


def is_needed(trial: Trial, facts: Facts, request: Request) -> bool:
    if request.ops:
        return trial.op in request.ops
    if request.depth is Depth.BUILD:  # --all: every op that this accelerator can have
        return facts.on_cuda or Need.CUDA_ACCELERATOR not in trial.needs
    return trial.op == "cpu_adam" or (trial.op == "fused_adam" and facts.on_cuda)
