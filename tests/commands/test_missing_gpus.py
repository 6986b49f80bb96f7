"""Nodes whose driver and CUDA disagree about the GPUs, made with the driver double."""

import pytest

from tests.support import needs

pytestmark = [needs.compiler, needs.mounts]
# It needs no GPU, so that only the state of the node can fail the check.
ON_THE_CPU = ("--op", "cpu_lion", "--provider", "bundled")

BROKEN = {
    "CUDA has none": ("GPUS=8 INIT_ERROR=100", "the driver lists 8", "nvidia-smi -q"),
    "a container lost them": ("INIT_ERROR=100 NVML_ERROR=999", "NVML", "nvidia-smi -q"),
    "MIG with no instances": ("GPUS=2 MIG=0", "MIG", "nvidia-smi -L"),
    "one fell off the bus": ("GPUS=8 LAST_GPU=15", "CUDA has 7 left", "grep -i xid"),
    "the only one fell off": ("GPUS=1 LAST_GPU=15", "lost", "grep -i xid"),
}


def with_driver(node, settings):
    node.env.update(f"DOUBLE_{setting}".split("=") for setting in settings.split())
    return node


@pytest.mark.parametrize("name", BROKEN)
def test_a_node_without_its_gpus_fails_the_check(gpu_double, name):
    settings, words, first_command = BROKEN[name]
    node = with_driver(gpu_double, settings)
    check = node.check("--provider", "bundled")
    assert (check.status, check.errors) == (1, ["gpu-unavailable"])
    assert words in check.text_of("gpu-unavailable")
    assert first_command in check.commands_for("gpu-unavailable")[0]
    # --quick starts CUDA only where NVML gives it a reason to.
    assert node.report("--quick").json["verdict"] == (
        "UNPROVEN" if name == "CUDA has none" else "FAIL"
    )


def test_slurms_variable_is_not_blamed_for_gpus_that_cuda_cannot_see(gpu_double):
    node = with_driver(gpu_double, "GPUS=8 INIT_ERROR=100")
    node.env["CUDA_VISIBLE_DEVICES"] = "0"
    assert node.report(*ON_THE_CPU).alarms == ["gpu-unavailable"]


@pytest.mark.parametrize(
    ("last_gpu", "setting", "words"),
    [
        (15, "7", "lost"),
        (15, "GPU-8", "lost"),
        (15, "6,7", "lost"),
        (0, "0,1,2,3,4,5,6,7", "only 7 of the 8"),
    ],
)
def test_the_variable_does_not_excuse_a_gpu_that_it_names(gpu_double, last_gpu, setting, words):
    node = with_driver(gpu_double, f"GPUS=8 LAST_GPU={last_gpu}")
    node.env["CUDA_VISIBLE_DEVICES"] = setting
    check = node.check(*ON_THE_CPU)
    assert (check.status, check.alarms) == (1, ["gpu-unavailable"])
    assert words in check.text_of("gpu-unavailable")


def test_the_variable_may_name_more_gpus_than_the_node_has(gpu_double):
    gpu_double.env.update(DOUBLE_GPUS="2", CUDA_VISIBLE_DEVICES="0,1,2,3")
    assert gpu_double.report("--quick").alarms == []


def test_a_lost_gpu_that_is_not_the_jobs_is_a_warning(gpu_double):
    node = with_driver(gpu_double, "GPUS=8 LAST_GPU=15")
    node.env["CUDA_VISIBLE_DEVICES"] = "0,1"
    check = node.check(*ON_THE_CPU)
    assert (check.status, check.alarms) == (0, ["gpu-unavailable"])


@pytest.mark.parametrize(
    ("settings", "visible"),
    [("GPUS=0", 0), ("GPUS=2 LAST_GPU=4", 1), ("GPUS=2 MIG=1", 1), ("NVML_ERROR=999", 1)],
    ids=["a CPU job on a GPU node", "a cgroup refuses one", "one slice", "only NVML fails"],
)
@pytest.mark.parametrize("depth", [("--quick",), ON_THE_CPU], ids=["quick", "tried"])
def test_a_node_that_gives_the_job_its_share_is_quiet(gpu_double, settings, visible, depth):
    report = with_driver(gpu_double, settings).report(*depth)
    assert report.alarms == []
    assert sum(gpu["index"] is not None for gpu in report.fact("nvidia")["gpus"]) == visible


def test_a_job_that_asks_for_more_gpus_than_it_can_see(gpu_double):
    node = with_driver(gpu_double, "GPUS=4")
    assert node.check(*ON_THE_CPU, "--gpus", "8").errors == ["too-few-gpus"]
    assert node.report("--quick", "--gpus", "8").finding("too-few-gpus")["severity"] == "warning"
    assert node.report("--quick", "--gpus", "4").alarms == []
    assert node.report("--quick", "--gpus", "8", "--no-device").alarms == []


def test_several_ranks_on_mig_slices(gpu_double):
    node = with_driver(gpu_double, "MIG=3")
    assert node.report("--quick").finding("nccl-on-mig")["severity"] == "warning"
    assert node.report("--quick", "--gpus", "2").errors == ["nccl-on-mig"]
    assert node.report("--quick", "--gpus", "1").alarms == []


def test_quick_takes_cudas_order_where_the_models_differ(gpu_double):
    node = with_driver(gpu_double, "GPUS=2 OLD_CARD=1")
    node.env["CUDA_VISIBLE_DEVICES"] = "0"
    report = node.report("--quick")
    assert [gpu["name"] for gpu in report.fact("nvidia")["gpus"] if gpu["index"] == 0] == ["Double"]
    assert report.alarms == []


def test_a_gpu_whose_memory_is_the_hosts(gpu_double):
    (gpu,) = with_driver(gpu_double, "INTEGRATED=1").report("--quick").fact("nvidia")["gpus"]
    assert (gpu["integrated"], gpu["memory"]) == (True, 80 << 30)


def test_pinning_takes_its_turn_on_a_gpu_in_exclusive_mode(gpu_double):
    node = with_driver(gpu_double, "EXCLUSIVE=1")
    offload = {"device": "cpu", "pin_memory": True}
    config = node.config(zero_optimization={"stage": 2, "offload_optimizer": offload})
    check = node.check("--config", config, "--provider", "bundled")
    assert (check.status, check.alarms) == (0, [])
    assert check.json["facts"]["pinned_memory"]["state"] == "known"
