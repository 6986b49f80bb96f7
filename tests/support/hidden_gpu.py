"""Hides this computer's GPUs behind a driver double that has none. It needs no privileges."""

import atexit
import functools
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.needs import HAS_GPU

DRIVER = Path(__file__).parents[1] / "doubles/driver.c"

# The finding for "there is no GPU to run on". A hidden GPU still leaves a driver, and a Slurm
# login node is not meant to have one.
NO_GPU = "accelerator-not-detected" if HAS_GPU or shutil.which("sbatch") else "driver-missing"


def build_driver_double(folder, *flags):
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        subprocess.run(["gcc", "-shared", "-fPIC", *flags, DRIVER, "-o", folder / name], check=True)
    return folder


@functools.cache
def folder():
    made = Path(tempfile.mkdtemp(prefix="no-gpu-"))
    atexit.register(shutil.rmtree, made, ignore_errors=True)
    return build_driver_double(made, "-DUSUAL_GPUS=0")


def line():
    """It goes last on the library path, so that a test's own driver double comes first."""
    return f'export LD_LIBRARY_PATH="${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}"{shlex.quote(str(folder()))}'
