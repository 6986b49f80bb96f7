"""The bundled ops on machines that are really broken."""

import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support import faults, needs
from tests.support.machine import OPDOCTOR, Report

pytestmark = needs.compiler


def test_no_compiler_is_one_finding_that_blocks_every_op(machine):
    machine.drop_from_path("c++")
    report = machine.report()
    assert report.errors == ["compiler-missing"]
    for op in ("cpu_adam", "cpu_adagrad", "cpu_lion", "async_io"):
        assert report.state(op) == ("no", False, "none")
        assert report.op(op)["findings"] == ["compiler-missing"]
    machine.apply(report.findings[0]["remedies"][0])
    assert machine.report("--op", "cpu_adam").op("cpu_adam")["compatible"]


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("exit 1", id="always-fails"),
        pytest.param("exit 0", id="does-nothing"),
        pytest.param('exec g++ -nostdinc++ "$@"', id="no-standard-library"),
        pytest.param(
            '[ "$1" = --version ] && exec g++ "$@"; echo "bad licence"; exit 1', id="licence"
        ),
    ],
)
def test_an_unusable_compiler(machine, body):
    machine.env["CXX"] = machine.script("cxx", body)
    report = machine.report("--op", "cpu_adam")
    assert report.errors == ["compiler-missing"]
    assert report.op("cpu_adam")["compatible"] is False


def test_a_compiler_too_old_for_the_flags(machine):
    machine.env["CXX"] = machine.script(
        "cxx",
        'case "$*" in *-std=c++14*) echo "c++: error: unrecognized command line option '
        '\'-std=c++14\'"; exit 1;; esac; exec g++ "$@"',
    )
    assert machine.report("--op", "cpu_adam").errors == ["host-compiler-too-old"]


@needs.mounts
def test_no_openmp(machine):
    machine.hide(machine.execute("g++", "-print-file-name=include/omp.h").stdout.strip())
    report = machine.report()
    assert report.errors == ["openmp-missing"]
    assert report.op("async_io")["findings"] == ([] if needs.HAS_LIBAIO else ["libaio-missing"])


@needs.mounts
@needs.libaio
def test_no_libaio_is_an_error_only_when_async_io_is_needed(machine):
    machine.hide("/usr/include/libaio.h")
    report = machine.report()
    assert report.alarms == []
    assert report.state("async_io") == ("no", False, "none")
    assert any("libaio" in command for command in report.commands_for("libaio-missing"))
    assert machine.report("--op", "async_io").errors == ["libaio-missing"]


@needs.mounts
@needs.libaio
def test_libaio_with_headers_and_no_library(machine):
    library = Path(machine.execute("g++", "-print-file-name=libaio.so").stdout.strip())
    folder = library.parent.resolve()
    machine.hide(folder / "libaio.so")
    machine.shell(f"rm -f {folder}/libaio.a")
    report = machine.report("--op", "async_io")
    assert report.errors == ["libaio-missing"]
    assert "-laio" in report.text_of("libaio-missing")


@needs.libaio
def test_a_kernel_that_refuses_asynchronous_io(machine):
    machine.compile_with("#include <libaio.h>\n#define io_setup(depth, context) -38\n")
    report = machine.report("--op", "async_io")
    assert report.errors == ["aio-unavailable"]
    assert report.state("async_io") == ("no", False, "loaded")


@pytest.mark.parametrize(
    ("fault", "cause", "words"),
    [
        (faults.SEGFAULT, "op-segfault", "SIGSEGV while loading"),
        (faults.on_load("raise(SIGILL)"), "illegal-instruction", "SIGILL while loading"),
        (faults.on_load("raise(SIGBUS)"), "op-bus-error", "SIGBUS while loading"),
        (faults.on_load("raise(SIGKILL)"), "op-killed", "SIGKILL while loading"),
        (faults.on_load('fputs("giving up", stderr); abort()'), "op-load-failed", "giving up"),
        (faults.on_load("exit(0)"), "op-load-failed", "exit status 0"),
        (faults.on_load("extern int nowhere; nowhere = 1"), "op-underlinked", "undefined symbol"),
    ],
    ids=["segv", "ill", "bus", "kill", "abort", "exit-0", "undefined-symbol"],
)
def test_each_way_to_die_on_load_is_its_own_finding(machine, fault, cause, words):
    machine.compile_with(fault)
    report = machine.report("--op", "cpu_adam", "--op", "cpu_lion")
    assert report.errors == [cause]
    assert report.state("cpu_adam") == report.state("cpu_lion") == ("no", False, "built")
    assert words in report.text_of(cause)
    assert "stage: load\ncommand: " in report.text_of(cause)
    assert list(machine.folder.glob("core*")) == []


def test_a_crash_in_one_variant_names_it(machine):
    machine.compile_with("#define __builtin_sqrtf(x) (__builtin_trap(), x)\n")
    report = machine.report("--op", "cpu_adam", "--op", "cpu_lion")
    assert "stage: run (the scalar variant)" in report.text_of(report.errors[0])
    assert report.state("cpu_adam") == ("no", False, "loaded")
    assert report.state("cpu_lion") == ("no", True, "ran")


def test_a_crash_at_exit_is_no_pass(machine):
    machine.compile_with(faults.on_load("atexit([] { raise(SIGSEGV); })"))
    report = machine.report("--op", "cpu_lion")
    assert report.op("cpu_lion")["compatible"] is False
    assert "as the process exited" in report.text_of("op-segfault")


def test_wrong_numbers(machine):
    machine.compile_with("#define __builtin_sqrtf(x) (1.001f * __builtin_sqrtf(x))\n")
    report = machine.report("--op", "cpu_adam")
    assert report.errors == ["op-wrong-result"]
    assert report.state("cpu_adam") == ("no", False, "loaded")
    assert "weights[0] is " in report.text_of("op-wrong-result")


@pytest.mark.ci
def test_a_hang_on_load(machine):
    machine.compile_with(faults.HANG)
    report = machine.report("--op", "cpu_lion", "--timeout", "20")
    assert report.errors == ["op-hang"]
    assert "hung while loading" in report.text_of("op-hang")


def test_a_compiler_that_hangs(machine):
    machine.env["CXX"] = machine.script("cxx", '[ "$1" = --version ] && exec g++ "$@"; sleep 999')
    report = machine.report("--op", "cpu_lion", "--timeout", "5")
    assert report.errors == ["op-hang"]
    assert "hung while compiling" in report.text_of("op-hang")


def test_a_compiler_that_runs_out_of_memory(machine):
    machine.env["CXX"] = machine.script(
        "cxx", 'case "$*" in *AVX2*|*NEON*) ulimit -d 30000;; esac; exec g++ "$@"'
    )
    assert machine.report("--op", "cpu_lion").errors == ["build-out-of-memory"]


def test_an_unknown_compile_error_is_quoted_with_its_command(machine):
    machine.compile_with("#ifdef OD_VARIANT_SCALAR\n#error site policy forbids this\n#endif\n")
    report = machine.report("--op", "cpu_lion")
    assert report.errors == ["op-build-failed"]
    assert "site policy forbids this" in report.findings[0]["evidence"][0]
    assert f"command: {machine.env['CXX']} -std=" in report.text_of("op-build-failed")


def test_a_disk_that_fills_during_one_probe_is_no_missing_library(machine):
    full = "echo 'Fatal error: cannot write /tmp/cc1.o: No space left on device'; exit 1"
    machine.env["CXX"] = machine.script(
        "cxx", f'case "$*" in *-fopenmp*) {full};; esac; exec g++ "$@"'
    )
    assert machine.report("--op", "cpu_lion").errors == ["disk-full"]


@needs.mounts
def test_a_full_temporary_folder(machine):
    machine.mount("-t", "tmpfs", "-o", "size=8k", "tmpfs", machine.temp)
    assert machine.report("--op", "cpu_lion").errors == ["disk-full"]


@needs.mounts
@pytest.mark.parametrize(
    ("size", "used", "alarms"),
    [("64m", "1", ["shm-too-small"]), ("600m", "590M", ["shm-too-small"]), ("1g", "1", [])],
)
def test_dev_shm(machine, size, used, alarms):
    machine.mount("-t", "tmpfs", "-o", f"size={size}", "tmpfs", "/dev/shm")
    machine.shell(f"fallocate -l {used} /dev/shm/left-behind")
    assert machine.report("--quick").alarms == alarms


@needs.mounts
def test_a_low_limit_on_open_files_and_its_remedy(machine):
    machine.shell("ulimit -Sn 256")
    report = machine.report("--quick")
    assert report.alarms == ["open-files-limit"]
    machine.apply(report.findings[0]["remedies"][0])
    assert machine.report("--quick").alarms == []


@needs.module("torch")
@needs.mounts
def test_no_python_headers_and_no_ninja_concern_only_torch(machine):
    machine.hide(Path(sysconfig.get_path("include"), "Python.h"))
    machine.drop_from_path("ninja")
    assert machine.report("--quick").alarms == []
    machine.python = sys.executable
    report = machine.report("--quick", "--provider", "bundled")
    assert report.alarms == ["ninja-missing", "python-headers-missing"]
    machine.apply(report.findings[0]["remedies"][0])
    assert machine.report("--quick", "--provider", "bundled").alarms == ["python-headers-missing"]


@pytest.mark.skipif(sys.prefix == sys.base_prefix, reason="needs opdoctor in a venv")
def test_opdoctors_own_ninja_does_not_hide_a_missing_one(machine):
    machine.drop_from_path("ninja")
    machine.env["PATH"] = f"{Path(sys.executable).parent}:{machine.env['PATH']}"
    assert shutil.which("ninja", path=machine.env["PATH"])
    as_a_tool = "import sys; sys.modules['torch'] = None; import opdoctor.__main__"
    arguments = ("report", "--quick", "--format", "json", "--python", machine.python)
    report = Report(machine.execute(sys.executable, "-c", as_a_tool, *arguments))
    assert report.json["facts"]["ninja"]["state"] == "absent"


@needs.module("torch")
@pytest.mark.parametrize(
    ("shadow", "cause"),
    [
        ("", "python-dependency-mismatch"),
        ("import os; os.kill(os.getpid(), 11)", "torch-import-failed"),
        ("import ctypes; ctypes.CDLL('libcudnn.so.1')", "cuda-runtime-library-missing"),
    ],
    ids=["old-dependency", "crash", "missing-library"],
)
def test_a_torch_that_does_not_import(machine, shadow, cause):
    (machine.folder / "typing_extensions.py").write_text(shadow)
    machine.python = machine.script("python", f'PYTHONPATH=. exec {sys.executable} "$@"')
    report = machine.report("--op", "cpu_lion", "--provider", "bundled")
    assert report.errors == [cause]
    assert report.json["facts"]["torch_import"]["state"] == "absent"
    assert report.state("cpu_lion") == ("no", True, "ran")


def test_an_active_environment_whose_python_is_gone(machine):
    (machine.folder / "env/bin").mkdir(parents=True)
    (machine.folder / "env/bin/python").symlink_to("/removed/python3.9")
    machine.env["VIRTUAL_ENV"] = str(machine.folder / "env")
    report = Report(machine.execute(*OPDOCTOR, "report", "--format", "json"))
    assert report.errors == ["python-unusable"]
    assert report.fact("compiler")


def test_a_probe_that_hangs_costs_only_its_own_row(machine):
    machine.env["CUDA_HOME"] = str(machine.folder / "cuda")
    machine.script("cuda/bin/nvcc", "sleep 999")
    report = machine.report("--quick", "--timeout", "3")
    assert "no answer within 3 s" in report.fact("toolkits")[0]["problem"]
    assert report.fact("compiler")


@needs.module("torch")
@needs.mounts
def test_the_canary_tells_without_deepspeed_whether_torch_extensions_build(machine):
    machine.python = sys.executable
    options = ("--op", "cpu_lion", "--provider", "bundled")
    assert machine.report(*options).fact("torch_extensions") is True
    machine.hide(Path(sysconfig.get_path("include"), "object.h"))
    report = machine.report(*options)
    assert report.json["facts"]["torch_extensions"]["state"] == "absent"
    assert (report.errors, len(report.alarms)) == ([], 1)
    assert "object.h" in report.text_of(report.alarms[0])
