"""The collective trial of `report --deep` and `check --config`."""

import os
import socket
import sys
from dataclasses import replace

import pytest

from opdoctor.children.supervisor import Supervisor
from opdoctor.model.arch import Arch
from opdoctor.model.facts import Accelerator, Facts, Gpu, GpuState, Nvidia, known
from opdoctor.model.observations import Observations
from opdoctor.model.request import Depth, Request
from opdoctor.trials import collective
from opdoctor.trials.context import Context
from opdoctor.trials.progress import silent
from tests.support import needs
from tests.support.libraries import DOUBLES
from tests.support.machine import Machine
from tests.unit.described import judge, remedies_for

pytestmark = [needs.compiler, needs.module("torch")]


def test_a_deep_report_has_a_collective_and_the_optimizers_speed(tmp_path):
    machine = Machine(tmp_path, sys.executable)
    options = (
        "--deep",
        "--provider",
        "bundled",
        "--op",
        "cpu_adam",
        "--params",
        "100M",
        "--nodes",
        "2",
    )
    report = machine.report(*options)
    assert report.alarms == []
    assert [(a["backend"], a["ranks"], a["passed"]) for a in report.fact("collectives")] == [
        ("gloo", 2, True)
    ]
    speed = report.fact("cpu_adam_speed")["params_per_second"]
    assert report.json["job"]["footprint"]["step_seconds"] == pytest.approx(50e6 / speed)


def test_a_check_of_a_config_fails_on_an_interface_that_is_not_there(tmp_path):
    machine = Machine(tmp_path, sys.executable)
    machine.env["GLOO_SOCKET_IFNAME"] = "ib7"
    options = ("--provider", "bundled", "--config", machine.config())
    check = machine.check(*options)
    assert (check.status, check.errors) == (1, ["nccl-network"])
    assert "ib7" in check.text_of("nccl-network")
    (remedy,) = check.finding("nccl-network")["remedies"]
    assert (remedy["commands"], remedy["verified"]) == (["export GLOO_SOCKET_IFNAME=lo"], True)
    assert machine.check(*options, "--no-device").status == 0


@pytest.mark.parametrize(
    ("gpus", "wanted", "fault", "cause", "verified"),
    [
        (2, "NCCL_P2P_DISABLE=1", "hang", "nccl-p2p", "export NCCL_P2P_DISABLE=1"),
        (
            1,
            "NCCL_SOCKET_IFNAME=lo",
            "Bootstrap failed",
            "nccl-network",
            "export NCCL_SOCKET_IFNAME=lo",
        ),
        pytest.param(2, "", "", None, None, marks=pytest.mark.slow),
        pytest.param(
            2, "NCCL_P2P_DISABLE=1", "corrupt", "nccl-p2p", "P2P_DISABLE", marks=pytest.mark.slow
        ),
        pytest.param(
            1,
            "NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1",
            "hang",
            "nccl-network",
            "use only sockets",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            1, "NEVER=1", "hang", "nccl-network", 'dist_backend="gloo"', marks=pytest.mark.slow
        ),
        pytest.param(
            1,
            "NEVER=1",
            "CUDA error: out of memory",
            "gpu-out-of-memory",
            None,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_on_a_double_of_nccl_the_setting_that_worked_is_offered(
    gpus, wanted, fault, cause, verified, monkeypatch
):
    monkeypatch.setitem(collective._SECONDS, "nccl", 4)
    double = {
        "PYTHONPATH": str(DOUBLES / "nccl"),
        "DOUBLE_NCCL_NEEDS": wanted,
        "DOUBLE_NCCL_FAULT": fault,
    }
    facts = Facts(
        torch_import=known(True, ""),
        accelerator=known(Accelerator("cuda", False), ""),
        nvidia=known(
            Nvidia(GpuState.READY, tuple(Gpu("A100", Arch(8, 0), index=n) for n in range(gpus))), ""
        ),
    )
    request = Request(depth=Depth.DEEP)
    with Supervisor({**os.environ, **double}) as supervisor:
        tried = collective.try_on_this_machine(
            Context(supervisor, facts, request, sys.executable, silent)
        )
    assert [attempt.ranks for attempt in tried.value[:2]] == [2, gpus]
    facts = replace(Facts(), collectives=tried)
    findings = judge(facts, request, Observations())[1]
    assert [(f.id, f.severity.value) for f in findings] == ([(cause, "error")] if cause else [])
    remedies = [r for f in findings for r in remedies_for(facts, request, f) if r.verified]
    assert bool(remedies) == bool(verified)
    assert not verified or verified in " ".join([remedies[0].summary, *remedies[0].commands])


@needs.module("deepspeed")
def test_the_deepspeed_launcher_starts_it(tmp_path):
    machine = Machine(tmp_path, sys.executable)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    launcher = ("deepspeed", "--num_accelerators=1", f"--master_port={port}", "--module")
    options = ("--provider", "bundled", "--op", "cpu_lion")
    finished = machine.execute(*launcher, "opdoctor", "cluster", *options)
    assert "--local_rank=0" in finished.stdout + finished.stderr
    assert (finished.returncode, "OK: " in finished.stdout) == (0, True), finished.stderr
