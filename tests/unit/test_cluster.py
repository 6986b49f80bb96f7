"""Launchers' variables, host lists, and the merging of reports that anyone may have written."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opdoctor.cluster.launch import Launch, Options, find_launch
from opdoctor.cluster.messages import Checked, read
from opdoctor.cluster.report import NodeResults, cluster_report
from opdoctor.cluster.store import UNREADABLE, parsed
from opdoctor.errors import InputError
from opdoctor.model import hostlist
from opdoctor.model.request import Command, Request
from opdoctor.render.cluster import render_cluster

RECORDED = Path(__file__).parents[1] / "samples/reports"
SRUN = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES=3 SLURM_STEP_NUM_TASKS=6 SLURM_STEP_NODELIST=a[08-09],b "
TORCHRUN = "TORCHELASTIC_RUN_ID=x MASTER_ADDR=m MASTER_PORT=1 WORLD_SIZE=5 GROUP_WORLD_SIZE=2 GROUP_RANK=1 LOCAL_WORLD_SIZE=3 "
POD = "PET_NNODES=2 PET_NPROC_PER_NODE=8 "  # from Kubeflow


def launched(variables, **options):
    return find_launch(Options(**options), dict(pair.split("=") for pair in variables.split()))


@pytest.mark.parametrize(
    ("variables", "options", "place"),
    [
        (SRUN + "SLURM_PROCID=4 SLURM_NODEID=2 SLURM_LOCALID=0", {}, (3, 2, True, "a08:20112")),
        (
            SRUN + "SLURM_PROCID=1 SLURM_NODEID=0 SLURM_LOCALID=1 MASTER_ADDR=m MASTER_PORT=9",
            {},
            (3, 0, False, "m:9"),
        ),
        (
            SRUN + "SLURM_PROCID=3 SLURM_NODEID=1 SLURM_LOCALID=1 RANK=0 WORLD_SIZE=24",
            {},
            (3, 1, False, "a08:20112"),
        ),
        (TORCHRUN + "RANK=2 LOCAL_RANK=0", {}, (2, 1, True, "m:1")),
        (
            SRUN + "SLURM_PROCID=2 SLURM_NODEID=2 " + TORCHRUN + "RANK=3 LOCAL_RANK=1",
            {},
            (2, 1, False, "m:1"),
        ),
        (
            "RANK=5 WORLD_SIZE=6 LOCAL_RANK=1 CROSS_RANK=2 CROSS_SIZE=3 MASTER_ADDR=m",
            {},
            (3, 2, False, "m:29500"),
        ),
        ("RANK=2 WORLD_SIZE=4 MASTER_ADDR=::1", {}, (4, 2, True, "[::1]:29500")),
        (
            "JOB_COMPLETION_INDEX=3",
            {"nnodes": 4, "master_addr": "m", "master_port": 5},
            (4, 3, True, "m:5"),
        ),
        (POD + "RANK=1 WORLD_SIZE=16 MASTER_ADDR=m MASTER_PORT=23456", {}, (2, 1, True, "m:23456")),
        (POD + "PET_NODE_RANK=1 PET_MASTER_ADDR=p PET_MASTER_PORT=7", {}, (2, 1, True, "p:7")),
        (POD + TORCHRUN + "RANK=3 LOCAL_RANK=1", {}, (2, 1, False, "m:1")),
        ("", {"nnodes": 1}, (1, 0, True, "127.0.0.1:29500")),
    ],
)
def test_the_place_comes_from_the_launcher(variables, options, place):
    launch = launched(variables, **options)
    assert (launch.nodes, launch.node, launch.leads, launch.master) == place


@pytest.mark.parametrize(
    ("variables", "options", "complaint"),
    [
        ("", {}, "no launcher"),
        ("SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NNODES=4", {}, "Start it with srun"),
        ("SLURM_PROCID=0 SLURM_STEP_ID=4294967290 SLURM_NNODES=4", {}, "one of the job's 4 nodes"),
        ("", {"nnodes": 2}, "go together"),
        ("", {"nnodes": 2, "node_rank": 2}, "counted from 0"),
        ("", {"nnodes": 2, "node_rank": 1}, "--master-addr"),
        ("RANK=1 WORLD_SIZE=2 LOCAL_RANK=1", {}, "LOCAL_WORLD_SIZE"),
        ("RANK=one WORLD_SIZE=2", {}, "RANK is 'one'"),
        ("RANK=0 WORLD_SIZE=2 MASTER_PORT=70000", {}, "MASTER_PORT"),
        (SRUN + "SLURM_PROCID=0 SLURM_STEP_NODELIST=a[1-", {}, "SLURM_STEP_NODELIST"),
    ],
)
def test_a_launch_that_makes_no_sense_is_refused(variables, options, complaint):
    with pytest.raises(InputError, match=complaint):
        launched(variables, **options)


def test_host_lists_as_slurm_writes_them():
    assert hostlist.expand("r[1-2]n[09-10]x,b", 9) == ["r1n09x", "r1n10x", "r2n09x", "r2n10x", "b"]
    assert hostlist.expand("a[0-999999999]", 2) == ["a0", "a1"]
    assert hostlist.compress(["g01", "g02", "g03", "g07", "login"]) == "g[01-03,07],login"


@given(st.sets(st.from_regex(r"[ab][0-9]{0,3}(-c[0-9]?)?", fullmatch=True), min_size=1))
def test_a_compressed_list_expands_to_the_same_names(names):
    assert sorted(hostlist.expand(hostlist.compress(names), 10**6)) == sorted(names)


@given(st.text("a1-,[]", max_size=12))
def test_any_host_list_is_read_or_refused(text):
    try:
        assert len(hostlist.expand(text, 5)) <= 5
    except ValueError as error:
        assert "range" in str(error) or "brackets" in str(error)  # noqa: PT017


def recorded(name="healthy", **facts):
    report = json.loads((RECORDED / f"node-{name}.json").read_text())
    for fact, values in facts.items():
        report["facts"][fact].update(
            state="known", value={**(report["facts"][fact]["value"] or {}), **values}
        )
    return {"report": report}


def merged(answers, names=(), **request):
    launch = Launch("srun", len(answers), 0, "a", 1, len(answers), 0, True, names=tuple(names))
    return cluster_report(
        launch,
        Request(Command.CHECK, **request),
        NodeResults.of({n: read(a, Checked) for n, a in enumerate(answers)}),
    )


def gpus(count, driver="580.1"):
    return {"driver": driver, "gpus": [{"name": "A100", "index": index} for index in range(count)]}


@pytest.mark.parametrize(
    ("facts", "key"),
    [
        ({"nvidia": gpus(8, "575.2")}, "driver"),
        ({"nvidia": gpus(7)}, "gpu_count"),
        ({"torch": {"version": "2.12.0"}}, "torch"),
        ({"deepspeed": {"version": "0.19.0"}}, "deepspeed"),
        ({"shm": {"total": 1 << 30}}, "shm"),
        ({"limits": {"memlock": 1024}}, "memlock"),
        ({"cpu": {"features": ["AVX"]}}, "cpu_features"),
    ],
)
def test_the_odd_node_is_named_with_what_differs(facts, key):
    usual = recorded(nvidia=gpus(8))
    answers = [recorded(**{"nvidia": gpus(8), **facts}), usual, usual]
    report = merged(answers)
    assert [(g.nodes, [d.key for d in g.differences]) for g in report.groups] == [
        ((1, 2), []),
        ((0,), [key]),
    ]
    assert report.passed
    assert [(f.id, f.nodes) for f in merged(answers, strict=True).failures] == [
        ("node-differs", (0,))
    ]
    assert merged(answers, strict=True, ignore=("node-differs",)).passed


@pytest.mark.parametrize("poorer", [0, 1])
def test_of_two_nodes_the_one_that_has_less_is_the_odd_one(poorer):
    answers = [recorded(nvidia=gpus(7 if node == poorer else 8)) for node in range(2)]
    assert [(f.id, f.nodes) for f in merged(answers, strict=True).failures] == [
        ("node-differs", (poorer,))
    ]


def test_what_differs_between_any_two_nodes_is_no_difference():
    answers = [
        recorded(
            memory={"total": (500 << 30) + (n << 22), "available": n},
            environment={"CUDA_VISIBLE_DEVICES": str(n), "NCCL_SOCKET_IFNAME": f"eth{n}"},
            host={"kernel": f"6.1.{n}"},
        )
        for n in range(5)
    ]
    assert [group.nodes for group in merged(answers).groups] == [(0, 1, 2, 3, 4)]


def test_an_op_is_compatible_only_if_it_is_on_every_node():
    assert [op["compatible"] for op in merged([recorded(), recorded()]).ops] == [True]
    assert [op["compatible"] for op in merged([recorded(), recorded("no-compiler")]).ops] == [False]
    assert [op["compatible"] for op in merged([recorded(), UNREADABLE]).ops] == [None]


def test_the_text_stays_about_a_screen_long_when_every_node_is_different():
    answers = [recorded("no-compiler", torch={"version": f"2.{n}.0"}) for n in range(300)]
    for n, answer in enumerate(answers):
        answer["report"]["findings"][0]["id"] += str(n % 40)
    text = render_cluster(merged(answers, (f"host{n * 7}x{n}" for n in range(300))), "text", None)
    assert len(text.splitlines()) <= 65
    assert max(map(len, text.splitlines())) <= 80


def test_redaction_removes_every_nodes_name():
    answers = [recorded(), recorded("small-shm", environment={"TMPDIR": "/scratch/kestrel2"})]
    for format_name in ("text", "json", "junit", "github"):
        report = merged(answers[::-1] * 2, [f"kestrel{n}" for n in range(4)])
        assert "kestrel" in render_cluster(report, format_name, None)
        assert "kestrel" not in render_cluster(report, format_name, True)


@pytest.mark.parametrize(
    "text", ["", "{", "null", "NaN", "[" * 100_000, "\x80\x04\x95pickle", "9" * 5000]
)
def test_what_is_no_report_fails_its_node(text):
    report = merged([recorded(), parsed(text)])
    assert [(f.id, f.fault, f.nodes) for f in report.failures] == [
        ("node-missing", "unchecked", (1,))
    ]


def places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


NASTY = st.sampled_from(
    ["\x1b]0;x\x07", "</a>&\x00", "{0}{x}", "\n::error::", "\ud800", "", "9" * 5000, "1.2"]
)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | NASTY,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NASTY, inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.standard
@settings(max_examples=150)
@given(st.data(), NASTY)
def test_any_damage_to_a_report_still_gives_clean_output(data, name):
    answer = recorded("no-compiler")
    spots = list(places(answer))
    for _ in range(data.draw(st.integers(1, 3))):
        parent, key = spots[data.draw(st.integers(0, len(spots) - 1))]
        parent[key] = data.draw(anything)
    report = merged([answer, recorded()][:: data.draw(st.sampled_from([1, -1]))], [name, "b"])
    assert render_cluster(report, "text", None).replace("\n", "").isprintable()
    assert (
        ElementTree.fromstring(render_cluster(report, "junit", None).encode()).tag == "testsuites"
    )
    assert len(render_cluster(report, "github", True).splitlines()) == len(report.findings) + 1
    assert (
        json.loads(render_cluster(report, "json", None), parse_constant=pytest.fail)["passed"]
        is report.passed
    )
