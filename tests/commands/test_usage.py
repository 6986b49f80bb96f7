"""Bad input, and where output goes."""

import json
import os
import pty
import subprocess
import sys

import pytest

from opdoctor.cli.main import opdoctor
from tests.support import needs
from tests.support.machine import OPDOCTOR


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["report", "--op", "cpu_adm"], "Did you mean cpu_adam"),
        (["build", "adam"], "Did you mean cpu_adam or fused_adam"),
        (["build", "\x1b[2Jzzz"], "cpu_adam, cpu_adagrad"),
        (["build"], "name the ops"),
        (["build", "cpu_adam", "--all"], "name the ops"),
        (["report", "--arch", "eight"], "'eight' is not a GPU architecture"),
        (["report", "--arch", ""], "names no GPU architecture"),
        (["report", "--python", "/no/python"], "no such file"),
        (["report", "--python", ""], "no such file"),
        (["report", "--python", "/etc/passwd"], "not executable"),
        (["report", "--python", "/etc"], "no Python environment"),
        (["report", "--python", "true"], "not a working Python"),
        (["report", "--python", "false"], "not a working Python"),
        (["report", "--timeout", "0"], "above 0"),
        (["report", "--timeout", "nan"], "above 0"),
        (["report", "--quick", "--deep"], "not both"),
        (["report", "--accelerator", "gpu"], "'cuda'"),
        (["report", "-o", "/no/folder/report.txt"], "there is no folder"),
        (["report", "-o", "."], "is a folder"),
        (["repor"], "No such command"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(machine, arguments, words):
    machine.env["VIRTUAL_ENV"] = os.path.dirname(os.path.dirname(machine.python))
    finished = machine.execute(*OPDOCTOR, *arguments)
    assert (finished.returncode, finished.stdout) == (2, "")
    (line,) = finished.stderr.splitlines()
    assert words in line
    assert line.isprintable()


def test_output_to_a_file(machine):
    finished = machine.run("report", "--quick", "--format", "json", "-o", "out.json")
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "", "")
    assert json.loads((machine.folder / "out.json").read_text())["ops"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_report_that_cannot_be_saved_is_printed(machine):
    finished = machine.run("report", "--quick", "-o", "/dev/full")
    assert finished.returncode == 2
    assert "No space left" in finished.stderr
    assert "Environment" in finished.stdout


def test_a_closed_pipe_is_no_error(machine):
    report = machine.start("report", "--quick")
    report.stdout.close()
    assert (report.stderr.read(), report.wait()) == ("", 0)


def on_a_terminal(machine, *arguments):
    ours, theirs = pty.openpty()
    command = machine.command(*OPDOCTOR, *arguments, "--python", machine.python)
    child = subprocess.Popen(command, env=machine.env, stdout=theirs, stderr=theirs)
    os.close(theirs)
    output = b""
    try:
        while chunk := os.read(ours, 65536):
            output += chunk
    except OSError:  # how Linux says that the other end has closed
        pass
    child.wait()
    return output.decode()


@needs.compiler
def test_a_terminal_gets_colour_and_progress_unless_no_color_is_set(machine):
    machine.env["TERM"] = "xterm"
    coloured = on_a_terminal(machine, "report", "--op", "cpu_lion")
    assert "cpu_lion: compiling" in coloured
    assert "\x1b[32m\x1b[1mOK" in coloured
    machine.env["NO_COLOR"] = "1"
    plain = on_a_terminal(machine, "report", "--op", "cpu_lion")
    assert plain.startswith("OK: cpu_lion ran")
    assert "\x1b" not in plain


def test_piped_text_fits_80_columns_except_for_whole_commands(machine):
    machine.env["CXX"] = "/no/such/" + "long/" * 30 + "\x1b[31m[bold]c++\udcff"
    commands = machine.report("--quick").commands_for("compiler-missing")
    lines = machine.run("report", "--quick").stdout.splitlines()
    assert lines[0].startswith("FAIL: cpu_adam ")
    assert all(f"      {command}" in lines for command in commands)
    assert all(len(line) <= 80 or line.startswith("      ") for line in lines)
    assert all(line.isprintable() for line in lines)


def test_markdown_has_no_names_or_secrets(machine):
    machine.env.update(USER="adam", HF_TOKEN="swordfish-1234", SLURMD_NODENAME="node17.lab.example")
    leak = "/home/eve/x node17 swordfish-1234 https://me:hunter2@x.example password=abc123"
    machine.env["CXX"] = machine.script("cxx", f"echo error: /scratch/adam_env {leak}; exit 1")
    markdown = machine.run("report", "--quick", "--format", "markdown").stdout
    for private in (
        "eve/",
        "node17",
        "swordfish",
        "hunter2",
        "abc123",
        "adam_env",
        str(machine.folder),
    ):
        assert private not in markdown
    assert "cpu_adam" in markdown

    as_json = repr(machine.report("--quick"))
    assert "/home/eve/x" in as_json
    assert "swordfish" not in as_json


@pytest.mark.parametrize("name", ["", *opdoctor.commands])
def test_each_commands_help_has_examples(machine, name):
    shown = machine.execute(*OPDOCTOR, *name.split(), "--help").stdout
    assert f"opdoctor {name}" in shown.partition("Examples:")[2]
    assert max(map(len, shown.splitlines())) <= 80


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("c", "check cluster completion"),
        ("build cpu_ada", "cpu_adam cpu_adagrad"),
        ("check --config /not/there --ignore shm", "shm-too-small"),
        ("explain nccl-", "nccl-on-mig nccl-p2p nccl-network"),
        ("cluster --master", "--master-addr --master-port"),
    ],
)
def test_bash_completes(machine, typed, offered):
    command = machine.script("opdoctor", f'exec {sys.executable} -m opdoctor "$@"')
    script = f"""eval "$({command} completion bash)"
        COMP_WORDS=(opdoctor {typed}); COMP_CWORD={len(typed.split())}
        _opdoctor_completion {command}; echo "${{COMPREPLY[@]}}" """
    assert machine.execute("bash", "-c", script).stdout.strip() == offered


def test_files_in_the_current_folder_do_not_hide_the_commands_own_libraries(machine):
    for name in ("click", "msgspec", "secrets", "tempfile", "typing_extensions"):
        (machine.folder / f"{name}.py").write_text("raise SystemExit('the command imported it')")
    assert machine.report("--quick").fact("python")
