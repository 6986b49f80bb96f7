"""The variants on CPUs that the test machine is not."""

import itertools
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from opdoctor.providers.bundled import recipes
from opdoctor.providers.bundled.worker import abi
from opdoctor.resources import CSRC
from tests.kernels.arrays import assert_same, random_step
from tests.support import libraries, needs

pytestmark = [needs.compiler, needs.x86]
FORMATS = list(itertools.product(abi.RULES, abi.DTYPES, abi.DTYPES))


@needs.program("qemu-x86_64")
@pytest.mark.parametrize(
    ("cpu", "variants"),
    [
        ("Haswell", "avx2, scalar"),
        ("Haswell,-f16c", "scalar"),
        ("Haswell,-xsave", "scalar"),  # the CPU has AVX2, but the OS would not save its registers
        ("Nehalem", "scalar"),
    ],
)
def test_a_build_from_this_cpu_runs_on_an_older_one(machine, cpu, variants):
    emulated = f'exec qemu-x86_64 -cpu {cpu} {machine.python} "$@"'
    machine.python = machine.script("python", emulated)
    report = machine.report("--op", "cpu_adam")
    assert report.state("cpu_adam") == ("no", True, "ran")
    assert report.op("cpu_adam")["parts"][0]["note"] == variants


@needs.program("qemu-aarch64", "aarch64-linux-gnu-g++")
def test_neon_gives_the_same_bits_as_the_host(cpu_library, tmp_path):
    cross = "aarch64-linux-gnu-g++"
    library = libraries.built(
        recipes.cpu_optimizers(libraries.compiler(cross), "aarch64"), tmp_path
    )
    program, source = tmp_path / "one_step", Path(__file__).with_name("one_step.cpp")
    subprocess.run([cross, f"-I{CSRC}", source, library, "-fopenmp", "-o", program], check=True)

    for seed, (rule, *dtypes) in enumerate(FORMATS):
        step = random_step(seed, rule, 40003, *dtypes)
        job, state = step.job(abi.VARIANTS["scalar" if seed % 7 == 6 else "neon"], threads=2)
        output = subprocess.run(
            ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", program],
            input=b"".join(map(bytes, (job, *state, step.grads))),
            capture_output=True,
            check=True,
        ).stdout
        starts = itertools.accumulate((array.nbytes for array in state), initial=0)
        got = [
            np.frombuffer(output, a.dtype, len(a), at) for a, at in zip(state, starts, strict=False)
        ]
        assert_same(step, got, step.run(abi.Library(cpu_library), "scalar"))


def test_avx512_gives_the_same_bits_on_a_double_of_its_intrinsics(tmp_path):
    if subprocess.run(["g++", "-xc++", "-fsyntax-only", "-"], input=b"_Float16 x;").returncode:
        pytest.skip("the double needs a g++ that has _Float16")
    recipe = recipes.cpu_optimizers(libraries.compiler(), "x86_64")
    # The dispatcher would refuse this variant, so it is built in the scalar one's place.
    swaps = {"avx512.o": ("-Dkernel_avx512=kernel_scalar", f"-I{libraries.DOUBLES / 'avx512'}")}
    swaps["scalar.o"] = ("-Dkernel_scalar=kernel_avx512",)
    units = [
        replace(u, command=(*(w for w in u.command if w != "-mavx512f"), *swaps.get(u.output, ())))
        for u in recipe.units
    ]
    doubled = abi.Library(str(libraries.built(replace(recipe, name="d", units=units), tmp_path)))
    plain = abi.Library(str(libraries.built(recipe, tmp_path)))
    for seed, (rule, *dtypes) in enumerate(FORMATS):
        step = random_step(seed, rule, 40003, *dtypes)
        assert_same(step, step.run(doubled, "scalar", threads=2), step.run(plain, "scalar"))
