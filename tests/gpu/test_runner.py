"""tests/gpu/run itself. These need no GPU."""

import os
import subprocess
import sys
import time
import venv

import pytest

from opdoctor.cli.main import opdoctor
from tests.gpu.runner import Result, run_step, summary
from tests.gpu.steps import ROOT, Step, steps

RUN = ROOT / "tests/gpu/run"


def test_every_command_has_a_step():
    ran = {step.name.split()[1] for step in steps() if step.name.startswith("opdoctor ")}
    assert ran == set(opdoctor.commands)


@pytest.mark.parametrize(
    ("code", "fields", "time_left", "word"),
    [
        ("print('OK: it ran')", {}, 60, "passed"),
        ("print('LIKELY: nothing ran')", {}, 60, "FAILED"),
        ("print('OK: it ran'); exit(1)", {}, 60, "FAILED"),
        ("print('OK: it ran')", {"first": "exit(3)"}, 60, "FAILED"),
        ("print('OK: it ran')", {"needs": ("no_such_module",)}, 60, "not run"),
        ("import signal; signal.pause()", {"seconds": 0}, 60, "FAILED"),
        ("import signal; signal.pause()", {}, 0, "not run"),
    ],
)
def test_a_step_passes_only_with_its_proof(tmp_path, code, fields, time_left, word):
    step = Step("x", (sys.executable, "-c", code), **{"seconds": 30, "shows": "^OK", **fields})
    assert run_step(step, time.monotonic() + time_left, tmp_path, os.environ).word == word


def test_skipped_gpu_tests_are_no_pass(tmp_path):
    (step,) = (step for step in steps() if step.name == "the GPU tests")

    def word(line):
        printing = Step("x", ("echo", line), 30, step.shows)
        return run_step(printing, time.monotonic() + 60, tmp_path, os.environ).word

    assert word("8 passed, 17 deselected in 90.1s") == "passed"
    assert word("5 passed, 3 skipped, 17 deselected in 60.2s") == "FAILED"


def test_the_summary_is_safe_to_paste():
    output = "```\n\x1b[2J/home/carol/x --api_key abc123def456"
    text = summary("a GPU", [Result("one", "not run", ""), Result("two", "passed", "", 1, output)])
    assert text.startswith("````text\nINCOMPLETE: 1 passed, 0 failed and 1 not run")
    assert not any(private in text for private in ("carol", "abc123", "\x1b"))


def test_it_says_what_an_environment_lacks(tmp_path):
    if (ROOT / "tests/gpu/wheels").exists():
        pytest.skip("needs a tree with no fetched wheels")
    venv.create(tmp_path, symlinks=True, with_pip=True)
    environment = {"PATH": os.environ["PATH"], "PYTHON": str(tmp_path / "bin/python")}
    finished = subprocess.run([RUN], env=environment, capture_output=True, text=True)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert (
        "lacks click, msgspec, psutil, rich, webencodings. `tests/gpu/run --fetch`"
        in finished.stderr
    )


def test_it_stops_at_once_where_torch_has_no_gpu():
    environment = {**os.environ, "PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    finished = subprocess.run([RUN], env=environment, capture_output=True, text=True)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert "torch has no GPU here" in finished.stderr
