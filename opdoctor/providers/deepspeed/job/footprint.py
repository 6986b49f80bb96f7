"""The memory that a model's states take. docs/check.md gives the method."""

from opdoctor.model.facts import Facts
from opdoctor.model.job import Demand, Footprint
from opdoctor.model.request import Request
from opdoctor.providers.deepspeed.config import keys as known_keys
from opdoctor.providers.deepspeed.config.model import AUTO, BATCH_KEYS, ZERO, Config, config_of

# For --params alone: the job that the default ops stand for.
ASSUMED = Config(
    {"bf16": {"enabled": True}, ZERO: {"stage": 2, "offload_optimizer": {"device": "cpu"}}}
)
_HOST_MARGIN = 1.5  # that of DeepSpeed's own estimators
_FP32 = 4


def gpus_and_nodes(facts: Facts, request: Request) -> tuple[int, int]:
    config, nvidia = config_of(request) or ASSUMED, facts.nvidia.value
    visible = len(nvidia.visible) if nvidia and facts.on_cuda else 0
    return request.gpus or config.gpus or visible or 1, request.nodes or config.nodes or 1


def _optimizer_bytes(config: Config) -> int:
    """Gives the bytes for each parameter of the fp32 master copy and the moments."""
    moments = 1 if config.optimizer in ("lion", "adagrad", "sgd") else 2
    return _FP32 * (moments + (config.precision != "fp32" or config.optimizer_offload is not None))


def _loads_in_shards(config: Config) -> bool:
    """Whether it loads under zero.Init, as with the Trainer or Accelerate at stage 3."""
    by_framework = any(config.get(key) == AUTO for key in BATCH_KEYS)
    return config.stage == 3 and (by_framework if config.zero_init is None else config.zero_init)


def footprint(facts: Facts, request: Request) -> Footprint | None:
    if request.params is None:
        return None
    config, (gpus, nodes) = config_of(request) or ASSUMED, gpus_and_nodes(facts, request)
    slices = config.count("tensor_parallel", "autotp_size") or 1
    params, ranks = request.params / slices, max(1, gpus * nodes // slices)
    stage = 2 if config.stage is None else config.stage  # Accelerate's default
    width = _FP32 if config.precision == "fp32" else 2

    # Bytes that one rank holds, by where they are.
    weights = width * params / (ranks if stage >= 3 else 1)
    grads = width * params / (ranks if stage >= 2 else 1)
    shard = params / (ranks if stage >= 1 else 1)
    states, fp32_grads = _optimizer_bytes(config) * shard, _FP32 * shard
    offloaded = {"offload_param": weights, "offload_optimizer": states + fp32_grads}
    moved = {offload: offloaded[offload.key] * offload.ratio for offload in config.offloads}
    if config.param_offload in moved:
        weights = 0
    if optimizer := config.optimizer_offload:
        kept = 1 - optimizer.ratio
        states, fp32_grads = states * kept, fp32_grads * kept
        grads *= kept if stage >= 2 else 1
    on_device = weights + grads + states
    on_disk = {offload.key: round(gpus * moved[offload]) for offload in config.swaps}
    on_host = gpus * sum(moved[offload] for offload in moved if offload not in config.swaps)

    deepspeed, memory, nvidia = facts.deepspeed.value, facts.memory.value, facts.nvidia.value
    pins = known_keys.pinned_offloads(config, deepspeed.version if deepspeed else None)
    # Of the optimizer's share, only the gradients are pinned.
    pinnable = {"offload_param": offloaded["offload_param"], "offload_optimizer": _FP32 * shard}
    pinned = gpus * sum(pinnable[o.key] for o in pins if o not in config.swaps)

    gpu, in_the_same_pool = None, 0.0  # what an integrated GPU takes of the host's memory
    if facts.accelerator.value and facts.accelerator.value.name == "cpu":
        on_host, pinned = on_host + gpus * on_device, 0
    else:
        sizes = [gpu.memory for gpu in nvidia.visible if gpu.memory] if nvidia else []
        smallest = None if request.only_builds else min(sizes, default=None)
        gpu = Demand(round(on_device), round(on_device + fp32_grads), smallest)
        if smallest and nvidia and any(each.integrated for each in nvidia.visible):
            in_the_same_pool = gpus * on_device
    while_loading = 0 if _loads_in_shards(config) else _FP32 * request.params * gpus
    limit = memory.cgroup_limit or memory.total if memory and not request.only_builds else None
    likely = _HOST_MARGIN * max(on_host, while_loading)
    host = Demand(round(on_host + in_the_same_pool), round(likely + in_the_same_pool), limit)
    # A node's ranks share its memory bandwidth, which is what limits the step.
    speed = facts.cpu_adam_speed.value
    stepped = gpus * shard * optimizer.ratio if optimizer else None
    seconds = stepped / speed.params_per_second if speed and stepped else None
    return Footprint(request.params, gpus, nodes, host, gpu, on_disk, round(pinned), seconds)
