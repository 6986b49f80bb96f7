"""Nodes in network namespaces, each with its own host name and mounts, on one bridge."""

import json
import shutil
import subprocess
import sys
import time

import pytest

from tests.support.machine import OPDOCTOR, Machine
from tests.support.schema import validated

PORT = 29500
QUICKLY = ("--provider", "bundled", "--op", "cpu_adam")


def _can_make_namespaces():
    script = "ip link add hub type bridge && ip link add near type veth peer name far"
    has_tools = all(map(shutil.which, ("ip", "unshare", "nsenter")))
    return (
        has_tools
        and not subprocess.run(
            ["unshare", "-n", "sh", "-c", script], capture_output=True
        ).returncode
    )


namespaces = pytest.mark.skipif(
    not _can_make_namespaces(), reason="needs root and iproute2, for network namespaces"
)


class Namespace:
    def __init__(self):
        # It lasts until its input is closed, even if the test is killed.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.holder = subprocess.Popen(["unshare", "-nu", "sh", "-c", "echo; exec cat"], **pipes)
        self.holder.stdout.readline()
        self.enter = ["nsenter", "-t", str(self.holder.pid), "-n", "-u"]
        self.configure("ip link set lo up")

    def configure(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], check=True)


class Node(Machine):
    def __init__(self, folder, rank, hub, hosts):
        folder.mkdir()
        super().__init__(folder, sys.executable)
        self.rank, self.name, self.address = rank, f"gpu{rank + 1:02}", f"10.77.0.{rank + 1}"
        self.namespace, self.process = Namespace(), None
        peer = f"peer name eth0 netns {self.namespace.holder.pid}"
        hub.configure(f"ip link add to{rank} type veth {peer}; ip link set to{rank} master hub up")
        self.configure(
            f"hostname {self.name}; ip addr add {self.address}/24 dev eth0; ip link set eth0 up"
        )
        self.mount("--bind", hosts, "/etc/hosts")

    def configure(self, script):
        self.namespace.configure(script)

    def drop(self, rule):
        hook = "{ type filter hook input priority 0; }"
        self.configure(
            f"nft add table ip t; nft 'add chain ip t c {hook}'; nft add rule ip t c {rule} drop"
        )

    def command(self, *command):
        return [*self.namespace.enter, *super().command(*command)]

    def launch(self, *command):
        with open(self.folder / "out", "w") as out, open(self.folder / "err", "w") as err:
            self.process = subprocess.Popen(
                self.command(*command), env=self.env, cwd=self.folder, stdout=out, stderr=err
            )

    @property
    def out(self):
        return (self.folder / "out").read_text()

    @property
    def err(self):
        return (self.folder / "err").read_text()

    def wait_until_it_says(self, words):
        while words not in self.err:
            assert self.process.poll() is None, self.err
            time.sleep(0.02)


class Cluster:
    def __init__(self, folder, size):
        self.hub = Namespace()
        self.hub.configure("ip link add hub type bridge; ip link set hub up")
        self.hosts = folder / "hosts"
        self.hosts.write_text(
            "127.0.0.1 localhost\n"
            + "".join(f"10.77.0.{n} gpu{n:02}\n" for n in range(1, size + 1))
        )
        self.nodes = [
            Node(folder / f"node{rank}", rank, self.hub, self.hosts) for rank in range(size)
        ]

    def __getitem__(self, rank):
        return self.nodes[rank]

    def _place(self, node):
        return ("--nnodes", len(self.nodes), "--node-rank", node.rank, "--master-addr", "gpu01")

    def by_hand(self, *options, without=()):
        for node in self.nodes:
            if node.rank not in without:
                node.launch(*OPDOCTOR, "cluster", *self._place(node), *QUICKLY, *options)
        return self

    def torchrun(self, *options, each=1):
        for node in self.nodes:
            launcher = (
                sys.executable,
                "-m",
                "torch.distributed.run",
                *self._place(node),
                "--nproc-per-node",
                each,
            )
            node.launch(*launcher, "--no-python", *OPDOCTOR, "cluster", *QUICKLY, *options)
        return self

    def wait(self):
        statuses = [node.process and node.process.wait(400) for node in self.nodes]
        for node in (node for node in self.nodes if node.process):
            print(f"--- {node.name}\n{node.out[-6000:]}\n{node.err[-3000:]}")
            assert "bug in opdoctor" not in node.err
        return statuses

    def alarms(self, rank=0):
        self.json = validated(json.loads(self[rank].out), "cluster_report")
        self.findings = [f for f in self.json["findings"] if f["severity"] != "info"]
        return [(f["id"], f["fault"], f["nodes"]) for f in self.findings]

    def close(self):
        for node in self.nodes:
            if node.process and node.process.poll() is None:
                node.process.terminate()
        for namespace in (self.hub, *(node.namespace for node in self.nodes)):
            namespace.holder.communicate()
