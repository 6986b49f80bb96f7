"""Parsers, on recorded text and on anything at all."""

import contextlib
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opdoctor.children.tasks import Deadline
from opdoctor.cuda import tables
from opdoctor.cuda.driver import NVIDIA_PCI_VENDOR, has_display_device, visible_positions
from opdoctor.cuda.toolkits import host_compiler_limits
from opdoctor.flows import survey
from opdoctor.model import versions
from opdoctor.model.arch import Arch, arch_list
from opdoctor.model.facts import State, known
from opdoctor.probes import cgroup
from opdoctor.probes.cpu import parse_cpuinfo
from opdoctor.probes.host import probe_host
from opdoctor.probes.python_literals import assigned_literals
from opdoctor.probes.toolchain import identify

GIB = 1 << 30
FSF = "\nCopyright (C) 2021 Free Software Foundation, Inc."
archs = st.builds(
    Arch, st.integers(1, 99), st.integers(0, 9), st.sampled_from(["", "a", "f"]), st.booleans()
)


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


@pytest.mark.parametrize(
    ("banner", "identity"),
    [
        ("c++ (Ubuntu 11.4.0-1ubuntu1~22.04) 11.4.0" + FSF, ("gcc", "11.4.0")),
        ("g++ (GCC) 4.8.5 20150623 (Red Hat 4.8.5-44)" + FSF, ("gcc", "4.8.5")),
        (
            "x86_64-conda_cos6-linux-gnu-c++ (crosstool-NG 1.23.0.449-a04d0) 7.3.0" + FSF,
            ("gcc", "7.3.0"),
        ),
        ("Debian clang version 14.0.6\nTarget: x86_64-pc-linux-gnu", ("clang", "14.0.6")),
        ("Intel(R) oneAPI DPC++/C++ Compiler 2024.0.2 (2024.0.2.20231213)", ("other", "2024.0.2")),
    ],
)
def test_compiler_banners(banner, identity):
    assert identify(banner) == identity


def test_cpuinfo_of_x86_and_arm():
    xeon = parse_cpuinfo("vendor_id\t: GenuineIntel\nflags\t\t: fpu avx f16c avx2 avx512f avx512bw")
    assert (xeon.vendor, xeon.features) == ("Intel", ("AVX", "AVX2", "AVX-512", "F16C"))
    grace = parse_cpuinfo("processor\t: 0\nFeatures\t: fp asimd sve\nCPU implementer\t: 0x41")
    assert (grace.vendor, grace.features) == ("Arm", ("NEON", "SVE"))
    assert parse_cpuinfo("cpu\t\t: POWER9") is None


def test_cgroup_v2_takes_the_tightest_ancestor_and_frees_the_page_cache(tmp_path):
    root = tree(
        tmp_path,
        {
            "proc/self/cgroup": "0::/slurm/job_7/step_0",
            "proc/self/mountinfo": "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw",
            "sys/fs/cgroup/slurm/job_7/step_0/memory.max": "max",
            "sys/fs/cgroup/slurm/job_7/step_0/cpu.max": "max 100000",
            "sys/fs/cgroup/slurm/job_7/memory.max": 8 * GIB,
            "sys/fs/cgroup/slurm/job_7/memory.current": 5 * GIB,
            "sys/fs/cgroup/slurm/job_7/memory.stat": f"anon 1\ninactive_file {2 * GIB}",
            "sys/fs/cgroup/slurm/job_7/cpu.max": "250000 100000",
            "sys/fs/cgroup/slurm/memory.max": 64 * GIB,
        },
    )
    assert cgroup.memory_limit(root) == (8 * GIB, 5 * GIB)
    assert cgroup.core_limit(root) == 3


@pytest.mark.parametrize(("limit", "found"), [(4 * GIB, (4 * GIB, 3 * GIB)), (2**63 - 4096, None)])
def test_cgroup_v1_inside_a_container(tmp_path, limit, found):
    root = tree(
        tmp_path,
        {
            "proc/self/cgroup": "9:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc",
            "proc/self/mountinfo": "1 0 0:1 /docker/abc /sys/fs/cgroup/memory ro - cgroup c rw,memory\n"
            "2 0 0:2 /docker/abc /sys/fs/cgroup/cpu ro - cgroup c rw,cpu,cpuacct",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": limit,
            "sys/fs/cgroup/memory/memory.usage_in_bytes": GIB,
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": -1,
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100000,
        },
    )
    assert cgroup.memory_limit(root) == found
    assert cgroup.core_limit(root) is None


@pytest.mark.parametrize(
    ("files", "variables", "expected"),
    [
        ({"etc/os-release": "ID=pop\nID_LIKE='ubuntu debian'"}, {}, {"package_manager": "apt"}),
        ({"etc/os-release": "ID=rocky\nID_LIKE='rhel centos'"}, {}, {"package_manager": "dnf"}),
        ({"etc/os-release": "ID=centos", "usr/bin/yum": ""}, {}, {"package_manager": "yum"}),
        ({"etc/os-release": "ID=opensuse-leap\nID_LIKE=suse"}, {}, {"package_manager": "zypper"}),
        ({"etc/os-release": "ID=nixos"}, {}, {"package_manager": None, "container": None}),
        ({".dockerenv": ""}, {}, {"container": "docker", "kubernetes": False}),
        ({}, {"KUBERNETES_SERVICE_HOST": "x"}, {"kubernetes": True}),
        ({".dockerenv": ""}, {"APPTAINER_CONTAINER": "x"}, {"container": "apptainer"}),
        ({"proc/sys/kernel/osrelease": "5.15.1-microsoft-standard-WSL2"}, {}, {"wsl": True}),
        ({"etc/slurm/slurm.conf": ""}, {}, {"slurm": "login"}),
        (
            {"dev/infiniband/uverbs0": ""},
            {"SLURM_JOB_ID": "1"},
            {"slurm": "job", "infiniband": True},
        ),
    ],
)
def test_where_we_are(tmp_path, monkeypatch, files, variables, expected):
    monkeypatch.setattr("platform.system", lambda: "Linux")
    host = probe_host(variables, tree(tmp_path, files)).value
    assert {name: getattr(host, name) for name in expected} == expected


@pytest.mark.parametrize(("kind", "is_gpu"), [("0x030200", True), ("0x068000", False)])
def test_the_pci_bus_tells_a_gpu_from_a_bridge(tmp_path, kind, is_gpu):
    slot = "sys/bus/pci/devices/0000:17:00.0"
    root = tree(tmp_path, {f"{slot}/vendor": "0x10de", f"{slot}/class": kind})
    assert has_display_device(NVIDIA_PCI_VENDOR, root) is is_gpu


@pytest.mark.parametrize(
    ("setting", "positions"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("NoDevFiles", []),
        ("2,0", [2, 0]),
        ("0,7,1", [0]),
        ("1,1", []),
        ("GPU-b", [1]),
        ("GPU-", []),
        ("MIG-1234", [0]),
    ],
)
def test_cuda_visible_devices(setting, positions):
    assert visible_positions(setting, ["GPU-aa", "GPU-bb", "GPU-cc"]) == positions


def test_host_config_limits_ignore_other_clangs():
    header = (
        "#error -- unsupported HOS clang version! The version must be must be less than 9 and\n"
        "#if __GNUC__ > 12\n#error -- unsupported GNU version!\n"
        "#error -- unsupported clang version! clang version must be less than 16 and greater\n"
    )
    assert host_compiler_limits(header) == (12, 15)


@given(st.lists(archs, min_size=1), st.booleans())
def test_arch_lists_round_trip(some, as_torch):
    assert tables.parse_arch_list(arch_list(some), as_torch=as_torch) == tuple(sorted(set(some)))


@pytest.mark.parametrize("text", ["8.0,9.0", "sm_80", "8.0;", "8.0  9.0"])
def test_torch_reads_fewer_spellings_than_the_option(text):
    assert tables.parse_arch_list(text)[0] == Arch(8, 0)
    with pytest.raises(ValueError, match="not a GPU architecture"):
        tables.parse_arch_list(text, as_torch=True)


@pytest.mark.parametrize(
    ("code", "gpu", "runs"),
    [
        ("8.6", "8.9", True),
        ("8.6", "8.0", False),
        ("9.0", "10.0", False),
        ("9.0+PTX", "12.0", True),
        ("9.0a+PTX", "10.0", False),
        ("10.0f", "10.3", True),
        ("10.0f+PTX", "12.0", False),
    ],
)
def test_which_code_runs_on_which_gpu(code, gpu, runs):
    assert Arch.parse(code).runs_on(Arch.parse(gpu)) is runs


def test_versions_as_vendors_write_them():
    assert versions.within("2.1.0a0+32f93b1.nv23_10", "2.1", "2.2")
    assert versions.within("2.13.0.dev20260101", since="2.13")
    assert versions.within("12", "12.0", "12.1")
    assert not versions.within("unknown")


def test_literals_are_read_and_code_is_not_run():
    source = "import os\nv: str = '2.1'\nx = os._exit(1)\nops = {'a': 1}\na.b = 3"
    assert assigned_literals(source) == {"v": "2.1", "ops": {"a": 1}}


@given(st.text(st.sampled_from(list("0123456789.;, +PTXsm_:\n()=²\0flags"))) | st.text())
def test_no_text_crashes_a_parser(text):
    assert identify(text)[0] == "other"
    assert host_compiler_limits(text) == (None, None)
    assert isinstance(assigned_literals(text), dict)
    assert set(visible_positions(text, ["GPU-a", "GPU-b"])) <= {0, 1}
    assert all(number >= 0 for number in versions.release(text))
    assert parse_cpuinfo(f"flags: avx\n{text}").features == ("AVX",)
    with contextlib.suppress(ValueError):
        assert tables.parse_arch_list(text)


def test_a_probe_that_fails_or_sticks_is_an_unknown_fact(monkeypatch):
    monkeypatch.setattr(survey, "_GRACE_SECONDS", 0)
    probes = {
        "cpu": threading.Event().wait,
        "host": lambda: 1 / 0,
        "shm": lambda: open("/no/file"),  # noqa: SIM115
        "ninja": lambda: known(1, "here"),
    }
    facts = survey.start_probes(probes, Deadline(1))()
    assert [getattr(facts, name).state for name in probes] == [State.UNKNOWN] * 3 + [State.KNOWN]
    assert "no answer" in facts.cpu.source
    assert "bug in opdoctor" in facts.host.source
    assert "bug" not in facts.shm.source
