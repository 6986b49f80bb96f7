"""CUDA with the real nvcc and no GPU, then with doubles for the GPU."""

import re
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.hidden_gpu import NO_GPU

pytestmark = needs.compiler
CUDA = ("--accelerator", "cuda")


def parts(report, op):
    return {part["name"]: part for part in report.op(op)["parts"]}


@needs.nvcc
class TestRealNvcc:
    def test_build_keeps_both_parts_of_cpu_adam_with_no_device(self, machine):
        finished = machine.run("build", "cpu_adam", *CUDA)
        assert finished.returncode == 0
        assert "built, not run: no device" in finished.stdout
        assert re.search(r"Target archs +\S+\+PTX \(the default for this nvcc\)", finished.stdout)
        assert machine.report("--quick", *CUDA).state("cpu_adam") == ("cached", None, "none")

    def test_a_loaded_gpu_op_passes_only_under_no_device(self, machine):
        options = ("--op", "fused_adam", *CUDA, "--arch", "8.0")
        expecting_a_gpu = machine.report(*options)
        assert expecting_a_gpu.state("fused_adam") == ("no", None, "loaded")
        assert expecting_a_gpu.finding(NO_GPU)["severity"] == "warning"
        only_building = machine.report(*options, "--no-device")
        assert only_building.state("fused_adam") == ("no", True, "loaded")
        assert only_building.errors == []

    def test_the_option_beats_the_variable_and_the_cache_knows_the_archs(self, machine):
        machine.env["TORCH_CUDA_ARCH_LIST"] = "Hopper"
        built = machine.build("fused_adam", *CUDA, "--arch", "sm_80")
        library = Path(parts(built, "fused_adam")["kernel"]["artefact"]).read_bytes()
        assert b"sm_80" in library
        assert b"-arch sm_90" not in library

        def installed(*options):
            return machine.report("--quick", *CUDA, *options).op("fused_adam")["installed"]

        assert (installed("--arch", "8.6"), installed()) == ("cached", "no")

    def test_an_arch_that_nvcc_lacks(self, machine):
        machine.env["TORCH_CUDA_ARCH_LIST"] = "2.0;8.0"
        built = machine.build("fused_adam", *CUDA)
        assert (built.status, built.errors) == (1, ["arch-unsupported-by-nvcc"])
        assert "Unsupported gpu architecture" in built.text_of("arch-unsupported-by-nvcc")
        machine.apply(built.findings[0]["remedies"][0])
        assert machine.build("fused_adam", *CUDA).status == 0

    def test_a_host_compiler_that_nvcc_refuses(self, machine):
        machine.env["CC"] = machine.script("gcc", 'exec gcc -U__GNUC__ -D__GNUC__=99 -w "$@"')
        built = machine.build("fused_adam", *CUDA, "--arch", "8.0")
        assert built.errors == ["host-compiler-too-new"]
        machine.apply(built.findings[0]["remedies"][0])
        assert machine.build("fused_adam", *CUDA, "--arch", "8.0").status == 0

    def test_a_wrong_cuda_home_fails_the_build_and_the_remedy_finds_the_toolkit(self, machine):
        machine.env["CUDA_HOME"] = "/opt/no such cuda"
        built = machine.build("cpu_adam", *CUDA, "--arch", "8.0")
        assert (built.status, built.errors) == (1, ["cuda-home-missing"])
        assert built.state("cpu_adam") == ("no", False, "none")
        assert parts(built, "cpu_adam")["kernel"]["compatible"]
        machine.apply(built.findings[0]["remedies"][0])
        assert machine.build("cpu_adam", *CUDA, "--arch", "8.0").status == 0


def test_a_cuda_op_on_the_cpu_accelerator_points_to_the_option(machine):
    built = machine.build("fused_adam")
    assert (built.status, built.errors) == (1, ["accelerator-not-detected"])
    assert "--accelerator cuda" in built.commands_for("accelerator-not-detected")[0]


def test_a_slurm_login_node(machine):
    machine.env["PATH"] += f":{Path(machine.script('slurm/sbatch', '')).parent}"
    report = machine.report("--quick")
    assert "Slurm login node" in report.json["facts"]["accelerator"]["source"]
    commands = "\n".join(report.commands_for("accelerator-not-detected"))
    assert "--accelerator cuda" in commands
    assert "export DS_ACCELERATOR=cuda" in commands

    machine.env["SLURM_JOB_ID"] = "7"
    assert "accelerator-not-detected" not in repr(machine.report("--quick"))


@pytest.mark.parametrize("name", ["xpu", "mps", "rocm"])
def test_other_accelerators_leave_device_ops_untested(machine, name):
    report = machine.report("--accelerator", name, "--op", "fused_adam")
    assert report.state("fused_adam") == ("no", None, "none")
    assert report.op("fused_adam")["findings"] == ["accelerator-untested"]


@needs.mounts
class TestGpuDouble:
    def test_a_healthy_node_runs_everything_quietly(self, gpu_double):
        gpu_double.env.update(DOUBLE_GPUS="4", CUDA_VISIBLE_DEVICES="1,2")
        report = gpu_double.report()
        assert report.state("cpu_adam") == report.state("fused_adam") == ("no", True, "ran")
        assert parts(report, "cpu_adam")["copy_back"]["reached"] == "ran"
        assert [gpu["index"] for gpu in report.fact("nvidia")["gpus"]] == [0, 1, None, None]
        assert report.fact("target_archs") == {"archs": ["8.0"], "origin": "the visible GPUs"}
        assert report.alarms == []

    @pytest.mark.parametrize("depth", [("--quick",), ("--op", "cpu_lion")])
    @pytest.mark.parametrize("setting", ["", "-1", "3"])
    def test_hidden_gpus(self, gpu_double, setting, depth):
        gpu_double.env["CUDA_VISIBLE_DEVICES"] = setting
        report = gpu_double.report(*depth)
        assert report.fact("accelerator")["name"] == "cpu"
        assert report.alarms == ["gpu-hidden"]

    def test_choosing_the_cpu_silences_the_gpu(self, gpu_double):
        gpu_double.env.update(CUDA_VISIBLE_DEVICES="", DS_ACCELERATOR="cpu")
        assert gpu_double.report("--quick").alarms == []

    def test_a_gpu_whose_libcuda_is_missing(self, gpu_double, driver_double):
        (gpu_double.folder / "libnvidia-ml.so.1").symlink_to(driver_double / "libnvidia-ml.so.1")
        (gpu_double.folder / "libcuda.so.1").touch()  # or the loader might go on to a real one
        gpu_double.env["LD_LIBRARY_PATH"] = str(gpu_double.folder)
        report = gpu_double.report("--quick")
        assert report.fact("nvidia")["state"] == "no-driver"
        assert report.alarms == ["driver-missing"]

    def test_a_driver_older_than_the_toolkit(self, gpu_double):
        gpu_double.env.update(DOUBLE_DRIVER_CUDA="12020", DOUBLE_CUDA_FAIL="cudaSetDevice:35")
        report = gpu_double.report("--op", "fused_adam")
        assert report.errors == ["driver-too-old"]
        assert "supports CUDA 12.2, but nvcc builds for CUDA 13.0" in report.text_of(
            "driver-too-old"
        )
        assert report.state("fused_adam") == ("no", False, "loaded")

    def test_a_run_that_passes_overrules_the_version_numbers(self, gpu_double):
        gpu_double.env["DOUBLE_DRIVER_CUDA"] = "12020"
        assert gpu_double.report("--quick").errors == ["driver-too-old"]
        assert gpu_double.report("--op", "fused_adam").alarms == []

    @pytest.mark.parametrize(
        ("error", "cause"),
        [
            ("802", "fabric-manager-down"),
            ("803", "driver-library-mismatch"),
            ("999", "gpu-unavailable"),
            ("-1", "gpu-unavailable"),
            ("-2", "gpu-unavailable"),
        ],
    )
    def test_a_driver_that_does_not_start(self, gpu_double, error, cause):
        gpu_double.env["DOUBLE_INIT_ERROR"] = error
        report = gpu_double.report("--op", "fused_adam", *CUDA, "--timeout", "15")
        assert report.errors == [cause]
        assert report.op("fused_adam")["compatible"] is False

    @pytest.mark.parametrize(
        ("failure", "cause", "step"),
        [
            ("launch:98", "kernel-arch-mismatch", "launching the copy-back kernel"),
            ("launch:222", "ptx-too-new", "launching the copy-back kernel"),
            ("cudaHostAlloc:2", "pinned-memory-failure", "pinning host memory"),
            ("cudaMalloc:2", "gpu-out-of-memory", "allocating device memory"),
        ],
    )
    def test_a_failing_copy_back(self, gpu_double, failure, cause, step):
        gpu_double.env["DOUBLE_CUDA_FAIL"] = failure
        report = gpu_double.report("--op", "cpu_adam")
        assert report.errors == [cause]
        assert step in report.text_of(cause)
        assert report.state("cpu_adam") == ("no", False, "loaded")
        assert parts(report, "cpu_adam")["kernel"]["compatible"]
