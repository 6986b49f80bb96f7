"""Fresh processes, with real compilers and caches."""

import subprocess
import sys

import pytest

from tests.support import faults, needs
from tests.support.machine import Machine

STEP = """
import torch
from opdoctor.optim import CPUAdam
param = torch.zeros(100_003)
param.grad = torch.ones_like(param)
optimizer = CPUAdam([param], lr=0.5)
optimizer.step()
assert (param + 0.5).abs().max() < 1e-6
"""


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path, sys.executable)


def run(machine, code=STEP):
    return machine.execute(machine.python, "-c", code)


def assert_steps(machine, code=STEP):
    finished = run(machine, code)
    assert finished.returncode == 0, finished.stderr
    return finished


@pytest.mark.ci
def test_ranks_that_start_together_build_once_and_later_ones_need_no_compiler(machine):
    calls = machine.folder / "calls"
    machine.env["CXX"] = machine.script("g++", f'echo "$@" >> {calls}; exec g++ "$@"')
    command = machine.command(machine.python, "-c", STEP)
    ranks = [subprocess.Popen(command, env=machine.env) for _ in range(4)]
    assert [rank.wait() for rank in ranks] == [0] * 4
    assert calls.read_text().count("-shared") == 1
    assert "openmp" not in calls.read_text()

    (kept,) = machine.cache.rglob("*.so")
    kept.write_bytes(kept.read_bytes()[:9000])
    assert_steps(machine)
    machine.env["CXX"] = "/nowhere"
    assert_steps(machine)


@needs.mounts
def test_what_build_kept_serves_from_a_noexec_cache(machine):
    assert machine.build("cpu_adam", "--provider", "bundled").status == 0
    machine.mount("--bind", machine.cache, machine.cache)
    machine.mount("-o", "remount,bind,noexec,ro", machine.cache)
    machine.env["CXX"] = "/nowhere"
    assert_steps(machine)


def test_a_cache_that_cannot_be_written_costs_only_a_warning(machine):
    machine.env["XDG_CACHE_HOME"] = "/dev/null"
    assert "cannot keep its kernel" in assert_steps(machine).stderr


def test_with_no_compiler_the_error_is_the_diagnosis(machine):
    machine.drop_from_path("c++")
    finished = run(machine)
    assert finished.returncode == 1
    error = finished.stderr.partition("KernelError: ")[2]
    assert "compiler-missing: " in error
    assert "export CXX=" in error


@pytest.mark.parametrize(
    ("source", "cause"),
    [(faults.SEGFAULT, "op-segfault"), ("#define __builtin_pow(a, b) 0.5", "op-wrong-result")],
    ids=["crashes", "miscounts"],
)
def test_a_bad_build_never_gets_into_the_process(machine, source, cause):
    machine.compile_with(source)
    finished = run(machine)
    assert finished.returncode == 1
    assert f"\n{cause}: " in finished.stderr
    assert not list(machine.cache.rglob("*.so"))


@needs.clang_openmp
def test_it_runs_on_torchs_threads_even_with_another_compilers_openmp(machine):
    machine.env["CXX"] = "clang++"
    assert machine.build("cpu_adam", "--provider", "bundled").status == 0
    counting = """
import psutil
def busy():
    before = {t.id: t.user_time for t in psutil.Process().threads()}
    for _ in range(30):
        optimizer.step()
    after = psutil.Process().threads()
    assert {t.id for t in after} == set(before), "a thread was started"
    return sum(t.user_time > before[t.id] + 0.02 for t in after)

param.data, param.grad = torch.zeros(1 << 24), None
param.grad = torch.ones_like(param)
optimizer.state.clear()
for threads in (1, 3):
    torch.set_num_threads(threads)
    param.add_(1).add_(1)
    print(busy())
"""
    assert assert_steps(machine, STEP + counting).stdout.split() == ["1", "3"]


def test_a_variant_that_the_cpu_lacks_is_refused(monkeypatch):
    from opdoctor.optim import KernelError
    from opdoctor.optim.kernel import Kernel, kernel

    library = kernel().library
    monkeypatch.setenv("OPDOCTOR_CPU_VARIANT", "scalar")
    assert Kernel(library).variant == "scalar"
    monkeypatch.setenv("OPDOCTOR_CPU_VARIANT", "neon" if "avx2" in library.variants() else "avx2")
    with pytest.raises(KernelError, match=r"Unset it, or choose: .*scalar"):
        Kernel(library)
