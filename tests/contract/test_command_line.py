"""The released commands, flags and exit statuses, seen only from outside."""

import os
import shlex
import signal
import sys

import pytest

from tests.contract.released import SAMPLES, released
from tests.support import needs
from tests.support.machine import OPDOCTOR
from tests.support.processes import eventually

COMMANDS = released("commands")


def offered(machine, *typed):
    """The words that tab completion offers next."""
    words = " ".join(["opdoctor", *typed, ""])
    machine.env.update(
        _OPDOCTOR_COMPLETE="bash_complete", COMP_WORDS=words, COMP_CWORD=str(len(typed) + 1)
    )
    return {line.partition(",")[2] for line in machine.execute(*OPDOCTOR).stdout.splitlines()}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_flag_and_option_is_still_taken(machine, name):
    # --help is acted on only once the whole line has been parsed.
    with_values = [word for option in COMMANDS[name]["options"] for word in (option, "1")]
    finished = machine.execute(*OPDOCTOR, name, *with_values, *COMMANDS[name]["flags"], "--help")
    assert (finished.returncode, finished.stderr) == (0, "")
    for flag in COMMANDS[name]["flags"]:  # one that wanted a value would have taken the next
        assert "does not take a value" in machine.execute(*OPDOCTOR, name, f"{flag}=1").stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_each_choice_is_still_offered(machine, name):
    for option, choices in COMMANDS[name]["choices"].items():
        assert set(choices) <= offered(machine, name, *filter(None, [option]))


@pytest.mark.parametrize("flag", ["--version", "--help", "-h"])
def test_the_flags_before_a_command(machine, flag):
    finished = machine.execute(*OPDOCTOR, flag)
    assert finished.returncode == 0
    assert "opdoctor" in finished.stdout


def test_the_program_is_installed_under_its_name(machine):
    program = os.path.join(os.path.dirname(sys.executable), "opdoctor")
    assert machine.execute(program, "--version").stdout.startswith("opdoctor, version ")


@needs.compiler
@pytest.mark.parametrize(
    ("command", "healthy", "broken"),
    [
        ("report --op cpu_lion", 0, 0),
        ("check --op cpu_lion", 0, 1),
        ("check --op cpu_lion --ignore compiler-missing --ignore op-build-failed", 0, 0),
        ("build cpu_lion", 0, 1),
        ("fix --suggest --op cpu_lion", 0, 0),
        ("check --op no_such_op", 2, 2),
    ],
)
def test_exit_statuses_with_and_without_a_compiler(machine, command, healthy, broken):
    assert machine.run(*command.split()).returncode == healthy
    machine.env["CXX"] = "/gone/g++"
    assert machine.run(*command.split()).returncode == broken


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("explain logs/core--report-failing-cluster.log", 0),
        ("explain compiler-missing", 0),
        ("explain no.log", 2),
        ("diff reports/node-healthy.json reports/node-no-compiler.json", 0),
        ("diff reports/node-healthy.json no.json", 2),
        ("cluster", 2),
        ("no-such-command", 2),
    ],
)
def test_exit_statuses_of_the_commands_that_read_files(machine, command, status):
    machine.shell(f"cd {shlex.quote(str(SAMPLES))}")
    assert machine.execute(*OPDOCTOR, *command.split()).returncode == status


def test_a_bug_is_status_3_with_no_traceback(machine):
    start = "import json, runpy; json.dumps = None; runpy.run_module('opdoctor')"
    finished = machine.execute(sys.executable, "-c", start, "explain", "--list", "--format", "json")
    assert finished.returncode == 3
    assert finished.stderr.startswith("opdoctor: this is a bug in opdoctor")
    assert len(finished.stderr.splitlines()) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_is_status_128_and_its_number(machine, number):
    started = machine.folder / "started"
    machine.env["CXX"] = machine.script("slow-c++", f"touch {started}; sleep 600")
    with machine.start("report", "--quick") as report:
        eventually(started.exists)
        report.send_signal(number)
        assert report.wait() == 128 + number
