"""A real Slurm of two nodes. It is Debian's, laid over /usr on those nodes alone."""

import os
import re
import time

import pytest

from tests.cluster.network import QUICKLY, namespaces
from tests.environments.stacks import installed
from tests.support import needs
from tests.support.machine import OPDOCTOR

pytestmark = [
    pytest.mark.slow,
    namespaces,
    needs.compiler,
    needs.module("torch"),
]

CONFIG = """
ClusterName=test
SlurmctldHost=gpu01
SlurmUser=root
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
LaunchParameters=use_interactive_step
ReturnToService=2
SlurmdParameters=config_overrides
NodeName=gpu[01-02] CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture
def slurm(cluster, tmp_path):
    files_of_slurm, nodes = installed("slurm") / "usr", cluster(2)
    (tmp_path / "slurm.conf").write_text(CONFIG.format(folder=tmp_path))
    (tmp_path / "key").write_bytes(os.urandom(128))
    files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
    munged = " ".join(f"--{option}={tmp_path / name}" for option, name in files.items())
    nodes[1].mount("-t", "tmpfs", "-o", "size=64m", "tmpfs", "/dev/shm")
    for node in nodes:
        node.mount("-t", "overlay", "-o", f"lowerdir={files_of_slurm}:/usr", "overlay", "/usr")
        node.env["SLURM_CONF"] = str(tmp_path / "slurm.conf")
        first = f"munged -F -f {munged} & sleep 1; slurmctld -D &" if node.rank == 0 else ""
        node.launch("bash", "-c", f"trap 'kill $(jobs -p)' EXIT; {first} sleep 2; slurmd -D & wait")
    for _ in range(60):
        if nodes[0].execute("sinfo", "-h", "-o", "%D %t").stdout.strip() == "2 idle":
            return nodes
        time.sleep(1)
    pytest.fail(nodes[0].err + nodes[1].err)


@pytest.mark.parametrize(("strictness", "status"), [("--no-strict", 0), ("--strict", 1)])
def test_srun_gives_one_report_and_one_status(slurm, strictness, status):
    srun = ("srun", "--nodes=2", "--ntasks-per-node=2", "--kill-on-bad-exit")
    finished = slurm[0].execute(*srun, *OPDOCTOR, "cluster", *QUICKLY, strictness)
    print(finished.stdout, finished.stderr)
    assert finished.stdout.count("warning shm-too-small on node 1 (gpu02)") == 1
    assert "passed on 2 ranks" in finished.stdout
    assert finished.returncode == status


@needs.program("script")
@pytest.mark.parametrize("shell", ["srun --nodes=2 --pty bash", "salloc --nodes=2"])
def test_a_shell_on_one_of_the_nodes_is_told_how_to_start_them_all(slurm, shell):
    slurm[0].env["SHELL"] = "/bin/bash"

    def typed(line):
        in_a_terminal = f"(sleep 5; echo '{line}; exit') | script -qec '{shell}' /dev/null"
        return slurm[0].execute("bash", "-c", in_a_terminal, timeout=200).stdout

    command = " ".join((*OPDOCTOR, "cluster", *QUICKLY))
    refusal = typed(command)
    assert "one of the job's 2 nodes" in refusal, refusal
    srun = re.search("`(srun .*) opdoctor cluster`", refusal)[1]
    assert "passed on 2 ranks" in typed(f"{srun} {command}")
