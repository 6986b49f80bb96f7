"""This process's place in the launch, from the options or from the launcher's variables."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

import psutil

from opdoctor.errors import InputError
from opdoctor.model import hostlist
from opdoctor.model.request import MOST_RANKS

DEFAULT_PORT = 29500
_SLURM_PORTS = range(20000, 29000)  # below the ephemeral ones, and torch's default
_INTERACTIVE_STEP = 0xFFFFFFFA  # SLURM_INTERACTIVE_STEP in slurm.h
_HOW = (
    "Start it with srun or torchrun, or on each node with --nnodes, --node-rank and --master-addr"
)
_NODE = ("GROUP_RANK", "CROSS_RANK")  # from torchrun, and from launchers that work over pdsh

_Place = tuple[str, int, int, int, int, int]  # launcher, nodes, node, ranks, rank and local rank


@dataclass(frozen=True)
class Launch:
    launcher: str  # options, torchrun, srun, kubeflow or variables
    nodes: int
    node: int
    host: str
    port: int
    ranks: int  # processes in all
    rank: int
    leads: bool  # it is the one that checks its node
    agent_has_store: bool = False  # torchrun already listens on the port
    names: tuple[str, ...] = ()  # of all nodes, where the launcher tells

    @property
    def coordinates(self) -> bool:
        return self.leads and self.node == 0

    @property
    def hosts_store(self) -> bool:
        return self.coordinates and not self.agent_has_store

    @property
    def master(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Options:
    nnodes: int | None = None
    node_rank: int | None = None
    master_addr: str | None = None
    master_port: int | None = None


def _number(variables: Mapping[str, str], *names: str) -> int | None:
    for name in (name for name in names if variables.get(name)):
        value = variables[name].strip()
        if not (value.isascii() and value.isdigit() and len(value) < 12):
            raise InputError(f"{name} is {variables[name]!r}, which is no whole number")
        return int(value)
    return None


def _slurm_names(variables: Mapping[str, str], nodes: int) -> tuple[str, ...]:
    name = "SLURM_STEP_NODELIST" if variables.get("SLURM_STEP_NODELIST") else "SLURM_JOB_NODELIST"
    try:
        return tuple(
            hostlist.expand(variables.get(name) or variables.get("SLURM_NODELIST", ""), nodes)
        )
    except ValueError as error:
        raise InputError(f"{name} cannot be read: {error}") from error


def _from_options(options: Options, variables: Mapping[str, str]) -> _Place:
    nodes = options.nnodes or _number(variables, "NNODES", "SLURM_STEP_NUM_NODES")
    node = options.node_rank
    if node is None:
        given = ("GROUP_RANK", "NODE_RANK", "JOB_COMPLETION_INDEX", "SLURM_NODEID")
        node = 0 if nodes == 1 else _number(variables, *given)
    if nodes is None or node is None:
        raise InputError("--nnodes and --node-rank go together")
    if _number(variables, "LOCAL_RANK") or _number(variables, "SLURM_LOCALID"):
        raise InputError("with --nnodes, start one process on each node")
    return "options", nodes, node, nodes, node, 0


def _from_torch(ranks: int, rank: int, variables: Mapping[str, str]) -> _Place:
    each = _number(variables, "LOCAL_WORLD_SIZE", "LOCAL_SIZE")
    node, local = _number(variables, *_NODE), _number(variables, "LOCAL_RANK")
    if node is None:
        if local and not each:
            raise InputError("set LOCAL_WORLD_SIZE too, or start one process on each node")
        node, local = divmod(rank, each or 1)
    nodes = _number(variables, "GROUP_WORLD_SIZE", "CROSS_SIZE") or ranks // (each or 1)
    launcher = "torchrun" if "TORCHELASTIC_RUN_ID" in variables else "variables"
    return launcher, nodes, node, ranks, rank, local or 0


def _from_kubeflow(variables: Mapping[str, str]) -> _Place:
    """Places a pod, which is one process although its WORLD_SIZE counts every rank."""
    nodes, node = _number(variables, "PET_NNODES") or 1, _number(variables, "PET_NODE_RANK", "RANK")
    return "kubeflow", nodes, node or 0, nodes, node or 0, 0


def _is_typed_in_a_shell(variables: Mapping[str, str]) -> bool:
    """Whether the step's task is a user's shell, as from salloc or `srun --pty bash`."""
    if _number(variables, "SLURM_STEP_ID", "SLURM_STEPID") == _INTERACTIVE_STEP:
        return True
    try:
        program, *arguments = psutil.Process(_number(variables, "SLURM_TASK_PID")).cmdline()
    except (psutil.Error, OverflowError, ValueError):
        return False
    runs_a_script = any(not re.fullmatch("-[il]+|--[a-z]+", word) for word in arguments)
    is_a_shell = re.fullmatch("-?(ba|da|z|k|t?c|fi)?sh", os.path.basename(program))
    return "SLURM_PTY_PORT" in variables and bool(is_a_shell) and not runs_a_script


def _from_slurm(variables: Mapping[str, str]) -> _Place:
    nodes = _number(variables, "SLURM_STEP_NUM_NODES", "SLURM_NNODES", "SLURM_JOB_NUM_NODES") or 1
    ranks = _number(variables, "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS") or nodes
    node, rank, local = (_number(variables, f"SLURM_{n}ID") for n in ("NODE", "PROC", "LOCAL"))
    return "srun", nodes, node or 0, ranks, rank or 0, local or 0


def _place(options: Options, variables: Mapping[str, str]) -> _Place:
    if options.nnodes is not None or options.node_rank is not None:
        return _from_options(options, variables)
    # A batch script has most of a task's variables, but it runs on one node only.
    in_a_step = "SLURM_PROCID" in variables and bool(
        variables.keys() & {"SLURM_STEP_ID", "SLURM_STEPID"}
    )
    is_a_pod = "PET_NNODES" in variables and variables.keys() & {"PET_NODE_RANK", "RANK"}
    if is_a_pod and "LOCAL_RANK" not in variables:
        return _from_kubeflow(variables)
    ranks, rank = _number(variables, "WORLD_SIZE"), _number(variables, "RANK")
    # Job scripts often export these two for the job's sake, and then srun knows better.
    if ranks is not None and rank is not None and (variables.keys() & _NODE or not in_a_step):
        return _from_torch(ranks, rank, variables)
    if in_a_step:
        nodes = _number(variables, "SLURM_JOB_NUM_NODES", "SLURM_NNODES") or 1
        if nodes > 1 and _is_typed_in_a_shell(variables):
            raise InputError(
                f"this shell runs on one of the job's {nodes} nodes. Start it on them all with "
                "`srun --overlap --ntasks-per-node=1 opdoctor cluster`"
            )
        return _from_slurm(variables)
    raise InputError(f"no launcher was found. {_HOW}. For one machine, use `opdoctor check`")


def find_launch(options: Options, variables: Mapping[str, str]) -> Launch:
    """Works out this process's place in the launch. Raises InputError."""
    launcher, nodes, node, ranks, rank, local = _place(options, variables)
    if not (node < nodes <= ranks <= MOST_RANKS and rank < ranks):
        raise InputError(f"node {node} of {nodes} cannot be: nodes are counted from 0")
    names = _slurm_names(variables, nodes) if launcher == "srun" else ()
    alone = "127.0.0.1" if nodes == 1 or node == 0 else None
    given = variables.get("MASTER_ADDR") or variables.get("PET_MASTER_ADDR")
    host = options.master_addr or given or (names[0] if names else alone)
    if not host:
        raise InputError("give node 0's address with --master-addr")
    port = options.master_port or _number(variables, "MASTER_PORT", "PET_MASTER_PORT")
    if port is None and launcher == "srun":  # so that jobs which share a node do not meet
        job, step = (_number(variables, f"SLURM_{name}_ID") or 0 for name in ("JOB", "STEP"))
        port = _SLURM_PORTS[(16 * job + step) % len(_SLURM_PORTS)]
    if port is not None and not 0 < port < 65536:
        raise InputError(f"MASTER_PORT is {port}. It must be from 1 to 65535")
    port = port or DEFAULT_PORT
    agent = variables.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    agent = agent and str(port) == variables.get("MASTER_PORT")
    return Launch(
        launcher, nodes, node, host.strip("[]"), port, ranks, rank, local == 0, agent, names
    )
