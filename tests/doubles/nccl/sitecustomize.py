"""A double of NCCL and its GPUs, made of gloo and the CPU, in the collective's worker only.

DOUBLE_NCCL_NEEDS lists NAME=VALUE pairs without which the first all_reduce does what
DOUBLE_NCCL_FAULT says: `hang`, `corrupt`, or else fail with that message.
"""

import os
import sys
import time

if "workers.collective.run" in sys.orig_argv and '"nccl"' in sys.orig_argv[-1]:
    import torch
    import torch.distributed as dist

    needs = (pair.split("=") for pair in os.environ.get("DOUBLE_NCCL_NEEDS", "").split())
    is_sound = all(os.environ.get(name) == value for name, value in needs)
    fault = os.environ.get("DOUBLE_NCCL_FAULT", "hang")
    real_start, real_reduce = dist.init_process_group, dist.all_reduce

    def all_reduce(tensor):
        if not is_sound and fault == "hang":
            time.sleep(3600)
        if not is_sound and fault != "corrupt":
            raise RuntimeError(fault)
        real_reduce(tensor)
        tensor[-1] += not is_sound

    dist.all_reduce, dist.is_nccl_available = all_reduce, lambda: True
    dist.init_process_group = lambda _, **options: real_start("gloo", **options)
    torch.cuda.set_device = lambda device: None
    torch.Tensor.to = lambda tensor, device: tensor
