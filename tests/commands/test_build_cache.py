"""What `opdoctor build` keeps, and how that survives abuse."""

import signal
from pathlib import Path

import pytest

from tests.support import faults, needs, processes

pytestmark = needs.compiler


def kept(machine):
    return sorted(path for path in machine.cache.rglob("*") if path.is_file())


def installed(machine, op="cpu_lion"):
    return machine.report("--quick").op(op)["installed"]


def test_only_the_op_that_was_built_is_installed(machine):
    built = machine.build("cpu_adam")
    assert (built.status, built.state("cpu_adam")) == (0, ("cached", True, "ran"))
    report = machine.report()
    assert report.state("cpu_adam") == ("cached", True, "ran")
    assert report.state("cpu_lion") == ("no", True, "ran")


@needs.libaio
def test_all_builds_what_this_accelerator_can_have(machine):
    built = machine.build("--all")
    assert built.status == 0
    assert [op["name"] for op in built.json["ops"] if op["installed"] == "no"] == ["fused_adam"]


def test_a_build_that_fails_its_trial_is_not_kept(machine):
    machine.compile_with(faults.SEGFAULT)
    assert machine.build("cpu_lion").status == 1
    assert kept(machine) == []


def test_the_key_covers_the_toolchain_and_its_flags(machine):
    machine.env["CXX"] = machine.script("cxx", 'exec g++ "$@"')
    machine.build("cpu_lion")
    assert installed(machine) == "cached"
    machine.env["CXX"] += " -g"
    assert installed(machine) == "no"
    machine.env["CXX"] = machine.script("cxx", 'exec g++ -Os "$@"')
    assert installed(machine) == "no"


def test_a_cached_build_does_not_hide_a_compiler_that_has_since_broken(machine):
    machine.compile_with("")
    assert machine.build("cpu_lion").status == 0
    (machine.folder / "injected.h").write_text("#error broken since\n")
    report = machine.report("--op", "cpu_lion")
    assert report.state("cpu_lion") == ("cached", False, "none")
    assert report.errors == ["compiler-missing"]
    assert machine.build("cpu_lion").status == 1


def test_a_cached_build_that_no_longer_loads_is_not_installed(machine):
    flag = machine.folder / "crash"
    machine.compile_with(faults.on_load(f'if (!access("{flag}", 0)) raise(SIGSEGV)'))
    machine.build("cpu_lion")
    flag.touch()
    (machine.folder / "injected.h").write_text("")
    report = machine.report("--op", "cpu_lion")
    assert report.state("cpu_lion") == ("no", True, "ran")
    assert "SIGSEGV" in report.text_of("stale-build-cache")


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[5000] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:4000]),
        lambda path: path.write_bytes(b""),
        flip_a_bit,
        lambda path: (path.unlink(), path.mkdir()),
    ],
    ids=["truncated", "empty", "bit-flip", "folder"],
)
def test_a_damaged_entry_is_reported_and_then_replaced(machine, damage):
    machine.build("cpu_lion")
    damage(*kept(machine))
    report = machine.report("--op", "cpu_lion")
    assert report.state("cpu_lion") == ("no", True, "ran")
    assert report.finding("stale-build-cache")["severity"] == "warning"
    rebuilt = machine.build("cpu_lion")
    assert (rebuilt.status, rebuilt.op("cpu_lion")["findings"]) == (0, [])
    assert installed(machine) == "cached"


@needs.mounts
@pytest.mark.parametrize(
    ("options", "cause"), [("ro", "cache-not-writable"), ("size=4k", "disk-full")]
)
def test_an_unwritable_cache_fails_the_build_and_not_the_report(machine, options, cause):
    machine.cache.mkdir()
    machine.mount("-t", "tmpfs", "-o", options, "tmpfs", machine.cache)
    built = machine.build("cpu_lion")
    assert (built.status, built.errors) == (1, [cause])
    assert built.state("cpu_lion") == ("no", True, "ran")
    assert machine.report("--op", "cpu_lion").alarms == []


def test_a_cache_that_is_a_file(machine):
    machine.cache.write_text("precious")
    assert machine.build("cpu_lion").errors == ["cache-not-writable"]
    assert machine.cache.read_text() == "precious"


@pytest.mark.ci
def test_sixteen_builds_at_once_leave_one_good_entry(machine):
    builds = [machine.start("build", "cpu_lion") for _ in range(16)]
    outputs = [build.communicate() for build in builds]
    assert [build.returncode for build in builds] == [0] * 16, outputs
    assert len(kept(machine)) == 1
    assert machine.report("--op", "cpu_lion").state("cpu_lion") == ("cached", True, "ran")


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
@pytest.mark.parametrize("stuck_in", ["compiler", "worker"])
def test_nothing_outlives_an_interrupted_build(machine, sign, stuck_in):
    stuck = machine.folder / "stuck"
    if stuck_in == "worker":
        machine.compile_with(faults.on_load(f'fopen("{stuck}", "w"); for (;;) pause()'))
    else:  # in a process group of its own, as under ninja
        stall = f"bash -mc \"trap '' TERM INT; sleep 999 & touch {stuck}; wait\""
        machine.env["CXX"] = machine.script(
            "cxx", f'[ "$1" = --version ] || {stall}; exec g++ "$@"'
        )
    build = machine.start("build", "cpu_lion")
    processes.eventually(stuck.exists)
    build.send_signal(sign)
    _, errors = build.communicate()

    assert "Traceback" not in errors
    assert build.returncode == (-sign if sign == signal.SIGKILL else 128 + sign)
    if sign == signal.SIGKILL:  # then the reaper does the work, a moment later
        processes.eventually(lambda: not processes.started_by(machine))
    assert processes.started_by(machine) == []
    assert list(Path(machine.temp).iterdir()) == kept(machine) == []


def test_a_build_under_nohup_survives_a_hangup(machine):
    waiting, go_on = machine.folder / "waiting", machine.folder / "go-on"
    stall = f"touch {waiting}; until [ -e {go_on} ]; do sleep 0.1; done"
    machine.env["CXX"] = machine.script("cxx", f'{stall}; exec g++ "$@"')
    build = machine.start("build", "cpu_lion", hangup=signal.SIG_IGN)
    processes.eventually(waiting.exists)
    build.send_signal(signal.SIGHUP)
    go_on.touch()
    _, errors = build.communicate()

    assert build.returncode == 0, errors
    assert len(kept(machine)) == 1
