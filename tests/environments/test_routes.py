"""Remedies that install something, carried out for real."""

import os

import pytest

from tests.support import needs

pytestmark = [needs.compiler, pytest.mark.slow]

FOR_CUDA = ("--accelerator", "cuda", "--arch", "8.0", "--no-device")
conda = needs.program("micromamba")


def remedy_with(text, report, cause):
    return next(r for r in report.finding(cause)["remedies"] if text in " ".join(r["commands"]))


@pytest.fixture
def without_toolkit(stack):
    broken = stack("cuda")
    broken.allow_installs()
    broken.drop_from_path("nvcc")
    if os.path.exists("/usr/local/cuda"):
        broken.mount("-t", "tmpfs", "tmpfs", os.path.realpath("/usr/local/cuda"))
    return broken


@pytest.mark.parametrize("route", ["cuda-toolkit[", pytest.param("conda-forge", marks=conda)])
def test_a_toolkit_can_be_had_without_root(without_toolkit, route):
    plan = without_toolkit.plan("--op", "fused_adam", *FOR_CUDA)
    without_toolkit.carry_out(plan.steps[0]["remedy"])
    without_toolkit.carry_out(remedy_with(route, plan, "cuda-home-missing"))
    status, output = without_toolkit.job("fused_adam")
    assert status == 0, output
    every_op = without_toolkit.report("--provider", "deepspeed", "--no-device")
    stopped = {op for f in every_op.findings if f["id"].startswith("cuda-") for op in f["blocks"]}
    assert stopped <= {"deepspeed/gds"}  # which links the driver's own library


def test_an_nvcc_from_pip_is_found_and_its_libraries_linked(without_toolkit):
    plan = without_toolkit.plan("--op", "fused_adam", *FOR_CUDA)
    install = remedy_with("cuda-toolkit[", plan, "cuda-home-missing")["commands"][0]
    without_toolkit.carry_out({"commands": [install], "variables": []})
    plan = without_toolkit.plan("--op", "fused_adam", *FOR_CUDA)
    assert [
        (s["findings"], s["remedy"]["scope"], s["remedy"]["verified_to"]) for s in plan.steps
    ] == [
        ([], "shell", "loaded"),
        (["cuda-home-missing"], "shell", "loaded"),
        (["cuda-library-missing"], "user", "loaded"),
    ]
    assert not (without_toolkit.folder / "upper/lib/cuda-links").exists()


@conda
def test_a_compiler_can_be_had_without_root(stack):
    broken = stack()
    broken.allow_installs()
    broken.drop_from_path("*++*")
    broken.carry_out(remedy_with("conda-forge", broken.check(), "compiler-missing"))
    status, output = broken.job()
    assert status == 0, output


@conda
@needs.libaio
def test_libaio_can_be_had_without_root(stack):
    broken = stack()
    broken.allow_installs()
    broken.hide("/usr/include/libaio.h")
    broken.carry_out(remedy_with("conda-forge", broken.check("--op", "async_io"), "libaio-missing"))
    status, output = broken.job("async_io")
    assert status == 0, output


def test_a_reinstall_with_the_op_prebuilt_needs_no_cache(stack):
    broken = stack("cuda")
    broken.allow_installs()
    os.truncate(broken.warm() / "cpu_adam.so", 10)
    broken.carry_out(remedy_with("DS_BUILD_CPU_ADAM=1", broken.check(), "stale-build-cache"))
    assert broken.check().state("cpu_adam", "deepspeed") == ("prebuilt", True, "ran")
    assert broken.job()[0] == 0


def test_a_toolkit_of_only_nvcc_and_cudart_is_mended_with_variables_alone(stack):
    broken = stack("cuda")
    broken.for_cuda(archs=None, wheel_headers=False)
    del broken.env["DS_ACCELERATOR"]
    script = broken.source_fixes("--op", "fused_adam", *FOR_CUDA)
    assert "fused_adam was built and loaded" in script
    status, output = broken.job("fused_adam")
    assert status == 0, output
