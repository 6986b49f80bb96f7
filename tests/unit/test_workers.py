"""The supervisor and the worker protocol, against children that misbehave."""

import os
import sys

import pytest

from opdoctor.children.supervisor import Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.children.worker import run_worker
from opdoctor.model.trial import FailureKind

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


@pytest.fixture
def supervisor():
    with Supervisor(os.environ) as running:
        yield running


def test_endless_output_keeps_only_its_start_and_end(supervisor):
    outcome = supervisor.run(["seq", "2000000"], Deadline(120))
    assert outcome.output.startswith("1\n2\n")
    assert outcome.output.endswith("\n2000000\n")
    assert len(outcome.output) < 300_000


def test_a_background_child_that_holds_the_pipe_is_ended(supervisor):
    outcome = supervisor.run(["sh", "-c", "sleep 999 & echo $!"], Deadline(120))
    assert outcome.ok
    state = supervisor.run(["ps", "-o", "stat=", "-p", outcome.output.strip()], Deadline(120))
    assert state.output.strip()[:1] in ("", "Z")


def test_a_program_that_cannot_start_is_an_outcome(supervisor):
    outcome = supervisor.run(["/no/program"], Deadline(120))
    assert (outcome.status, outcome.complaint) == (127, "/no/program: No such file or directory")


def ask(supervisor, tmp_path, sitecustomize):
    (tmp_path / "sitecustomize.py").write_text(sitecustomize)
    variables = {"PYTHONPATH": str(tmp_path)}
    arguments = {"initialise": False}
    return run_worker(
        supervisor,
        sys.executable,
        "cuda.worker.nvidia.libcuda",
        arguments,
        Deadline(120),
        variables=variables,
    )


def test_noise_cannot_pass_for_a_reply(supervisor, tmp_path):
    noise = 'print(\'{"event": "data", "data": {"forged": 1}}\', end="")'
    reply = ask(supervisor, tmp_path, noise)
    assert reply.failure is None
    assert reply.data
    assert "forged" not in reply.data


def test_a_garbled_reply_is_a_failure_that_quotes_it(supervisor, tmp_path):
    reply = ask(
        supervisor, tmp_path, "import os; print(os.environ['OPDOCTOR_WORKER_TOKEN'], '{oops')"
    )
    assert reply.failure.kind is FailureKind.ERROR
    assert "{oops" in reply.failure.last_words
