"""Marks that skip a test, with the reason, on a machine that lacks what it uses."""

import functools
import importlib.util
import os
import platform
import shutil
import subprocess

import pytest


def program(*names):
    missing = [name for name in names if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def module(name):
    return pytest.mark.skipif(not importlib.util.find_spec(name), reason=f"needs {name}")


def _succeeds(*command):
    return (
        bool(shutil.which(command[0]))
        and not subprocess.run(command, capture_output=True).returncode
    )


def command_that_works(*command):
    return pytest.mark.skipif(
        not _succeeds(*command), reason=f"needs `{' '.join(command)}` to work"
    )


def _clang_has_openmp():
    command = ("clang++", "-fopenmp", "-shared", "-include", "omp.h", "-xc++", os.devnull)
    return _succeeds(*command, "-o", os.devnull)


@functools.cache
def unshare_command():
    for flags in ("-m", "-rm"):
        if _succeeds("unshare", flags, "mount", "-t", "tmpfs", "tmpfs", "/mnt"):
            return ("unshare", flags)
    return None


HAS_LIBAIO = os.path.exists("/usr/include/libaio.h")
HAS_GPU = _succeeds("nvidia-smi", "-i", "0")

compiler = pytest.mark.skipif(
    platform.system() != "Linux" or not shutil.which("g++"), reason="needs Linux and g++"
)
nvcc = program("nvcc")
x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")
libaio = pytest.mark.skipif(not HAS_LIBAIO, reason="needs libaio's headers")
mounts = pytest.mark.skipif(not unshare_command(), reason="needs private mount namespaces")
gpu = pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU")
clang_openmp = pytest.mark.skipif(not _clang_has_openmp(), reason="needs clang and its OpenMP")
