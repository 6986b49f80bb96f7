import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opdoctor import InputError
from opdoctor.compare.differences import compare
from opdoctor.flows.diff import load_report
from opdoctor.model.saved import saved_report
from tests.support import needs
from tests.support.machine import OPDOCTOR
from tests.support.schema import validated

LOGS = Path(__file__).parents[1] / "samples/logs"
WORKING, FAILING = (LOGS / f"core--report-{name}-cluster.log" for name in ("working", "failing"))


def run(*arguments, stdin=b"", **options):
    return subprocess.run(
        [*OPDOCTOR, *map(str, arguments)], input=stdin, capture_output=True, **options
    )


def json_of(*arguments, **options):
    finished = run(*arguments, "--format", "json", **options)
    assert (finished.returncode, finished.stderr) == (0, b"")
    kind = "cause_list" if "--list" in arguments else "report"
    return validated(json.loads(finished.stdout), "comparison" if "diff" in arguments else kind)


def test_explain_reads_stdin_and_several_files(tmp_path):
    log = LOGS / "ninja-missing--inference-tensor-parallel.log"
    assert run("explain", "-", stdin=log.read_bytes()).stdout.startswith(
        b"CAUSE: There is no working ninja"
    )
    (tmp_path / "empty.out").touch()
    finding = json_of("explain", WORKING, tmp_path / "empty.out", log)["findings"][0]
    assert finding["evidence"][0].startswith(f"{log}, line ")


def test_explain_takes_nothing_from_this_machine(tmp_path):
    logs = sorted(LOGS.glob("[cls]*.log"))
    here = {
        "HOME": str(tmp_path),
        "CUDA_HOME": "/opt/mine",
        "SLURM_JOB_ID": "1",
        "USER": "someone",
        "PATH": "",
    }
    answer = json_of("explain", *logs)
    assert len(answer["findings"]) > 10
    assert json_of("explain", *logs, env={**os.environ, **here}, cwd=tmp_path) == answer


def test_a_cause_has_a_page():
    page = run("explain", "cuda-version-mismatch").stdout.decode()
    assert page.startswith("cuda-version-mismatch: nvcc and torch")
    assert "export CUDA_HOME=" in page
    assert all(cause["remedies"] for cause in json_of("explain", "--list")["causes"])


@pytest.mark.parametrize(
    ("command", "content", "message"),
    [
        ("explain FILE", b"", "it is empty"),
        ("explain FILE", b"\0" * 5000, "it is empty"),
        ("explain FILE", bytes(range(256)) * 20, "it is binary"),
        ("explain FILE", b"\x1f\x8bnot gzip", "gzip data is damaged"),
        ("explain FILE -o FILE", b"a log", "would overwrite an input"),
        ("explain gone.log", b"", "No such file"),
        ("explain shm-to-small", b"", "Did you mean shm-too-small"),
        (
            "diff FILE FILE",
            b'{"schema_version": 2, "facts": {}}',
            "schema_version is 2, which is newer",
        ),
        ("diff FILE FILE", b'{"train_batch_size": 8}', "no opdoctor report"),
        ("diff FILE FILE", b'{"schema_version": 1,\n "facts": {', "line 2, column"),
        ("diff FILE FILE", b"a shopping list", "neither ds_report"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_input_gets_one_line_and_status_2(tmp_path, command, content, message):
    (tmp_path / "FILE").write_bytes(content)
    finished = run(*command.split(), cwd=tmp_path)
    assert (finished.returncode, finished.stdout, finished.stderr.count(b"\n")) == (2, b"", 1)
    assert message in finished.stderr.decode()
    assert (tmp_path / "FILE").read_bytes() == content


def keys(comparison):
    return [difference["key"] for difference in comparison["differences"]]


def test_the_two_clusters_differ_in_cuda_then_deepspeed_then_shm():
    comparison = json_of("diff", WORKING, FAILING)
    assert keys(comparison) == ["torch_cuda", "deepspeed", "shm"]
    first = comparison["differences"][0]
    assert (first["working"][:4], first["failing"][:4]) == ("12.1", "11.8")
    assert b"miniconda3" not in run("diff", WORKING, FAILING).stdout
    assert b"miniconda3" in run("diff", WORKING, FAILING, "--all").stdout
    assert keys(json_of("diff", FAILING, WORKING)) == ["torch_cuda", "deepspeed"]
    assert run("diff", WORKING, "-", stdin=WORKING.read_text().encode("utf-16")).stdout.startswith(
        b"SAME"
    )


@needs.compiler
def test_saved_reports_lead_with_the_fault_and_mix_with_ds_report(machine):
    working, failing = machine.folder / "working.json", machine.folder / "failing.json"
    machine.run("report", "--format", "json", "-o", working)
    machine.env["CXX"] = "/gone/\x1b[2J“g++”"
    machine.run("report", "--format", "json", "-o", failing)
    assert keys(json_of("diff", working, failing))[:3] == [
        "findings.compiler-missing",
        "compiler",
        "variables.CXX",
    ]
    assert b"\x1b" not in run("diff", working, failing).stdout
    mixed = json_of("diff", WORKING, working)
    assert {"torch", "deepspeed"} <= set(keys(mixed))
    assert "C++ compiler" in mixed["one_sided"]


def test_a_saved_report_is_compared_with_ds_report():
    saved = LOGS.parent / "reports/0.1.0.json"
    assert keys(json_of("diff", saved, FAILING))[:3] == ["accelerator", "torch_cuda", "torch"]


def test_reports_with_nothing_in_common_are_not_called_the_same(tmp_path):
    (tmp_path / "bare.json").write_text('{"schema_version": 1, "facts": {}}')
    for other in ("bare.json", WORKING):
        comparison = json_of("diff", "bare.json", other, cwd=tmp_path)
        assert (comparison["verdict"], comparison["compared"]) == ("UNSURE", 0)
    assert b"nothing was compared" in run("diff", "bare.json", WORKING, cwd=tmp_path).stdout


def test_a_version_of_5000_digits_is_only_another_version(tmp_path):
    saved = LOGS.parent / "reports/0.1.0.json"
    endless = re.sub(r'(?<=": ")\d+(?=\.\d)', "9" * 5000, saved.read_text())
    (tmp_path / "endless.json").write_text(endless)
    assert {"torch", "python"} <= set(keys(json_of("diff", saved, tmp_path / "endless.json")))


NAMES = st.sampled_from(
    "value state version cuda total gpus index name features selected memlock torch deepspeed shm nvidia "
    "limits toolkits packages environment compiler cpu id severity findings compatible prebuilt_ops numpy".split()
)
DATA = st.recursive(
    st.sampled_from([None, True, False, -1, 10**400, 0.5, "", " ", "2.1", "error", "absent"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=5),
)
REPORTS = st.fixed_dictionaries(
    {
        "facts": st.dictionaries(NAMES, st.fixed_dictionaries({"value": DATA}), max_size=2),
    },
    optional={"ops": DATA, "findings": DATA},
)


@settings(max_examples=200)
@given(REPORTS, REPORTS)
def test_a_report_of_any_shape_is_compared_or_called_damaged(one, other):
    try:
        one, other = (saved_report({"schema_version": 1, **each}) for each in (one, other))
        same, different = compare(one, one), compare(one, other)
    except InputError as error:
        assert "is damaged: " in str(error)  # noqa: PT017
    else:
        assert (same.ranked, same.one_sided) == ([], ())
        assert all(isinstance(difference.failing, str) for difference in different.ranked)


def test_a_damaged_report_is_refused_with_its_file_and_key(tmp_path):
    saved = json.loads((LOGS.parent / "reports/node-healthy.json").read_text())
    saved["facts"]["torch"]["value"]["version"] = ["2"]
    (tmp_path / "odd.json").write_text(json.dumps(saved))
    with pytest.raises(InputError, match=r"odd\.json: its fact torch is damaged: .*version"):
        load_report(str(tmp_path / "odd.json"))
