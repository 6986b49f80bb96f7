"""The CPU trial must fail for a kernel that is only slightly wrong."""

import shutil

import pytest

from opdoctor.providers.bundled import recipes
from opdoctor.providers.bundled.worker import abi
from opdoctor.providers.bundled.worker import cpu as cpu_checks
from opdoctor.resources import CSRC
from opdoctor.workers.channel import WrongResult
from tests.support import libraries, needs

pytestmark = [needs.compiler, needs.x86]

MUTATIONS = {
    "no-tail": ("cpu/kernel.cpp", "if (rest) sweep_tail", "if (false) sweep_tail"),
    "tail-overrun": ("cpu/kernel.cpp", ".to(tail.weights, bytes)", ".to(tail.weights, bytes + 4)"),
    "shares-overlap": ("cpu/dispatch.cpp", "(&taken, share,", "(&taken, share - 64,"),
    "no-bias-correction": ("common/prepare.h", "hyper.lr / bias1", "hyper.lr"),
    "eps-doubled": ("common/prepare.h", "float(hyper.eps *", "float(2 * hyper.eps *"),
    "adamw-is-adam": ("common/prepare.h", "decoupled = hyper.rule == OD_ADAMW ||", "decoupled ="),
    "bf16-truncated": ("common/scalar.h", "shift_rounding(bits, 16)", "bits >> 16"),
    "master-not-kept": ("common/scalar.h", "a == b ? then : b", "b"),
    "lion-sign-of-zero": ("common/scalar.h", "float(value > 0)", "float(value >= 0)"),
}


@pytest.mark.parametrize("mutation", MUTATIONS)
def test_mutant_is_caught(mutation, tmp_path, monkeypatch):
    name, old, new = MUTATIONS[mutation]
    sources = shutil.copytree(CSRC, tmp_path / "csrc")
    text = (sources / name).read_text()
    assert text.count(old) == 1
    (sources / name).write_text(text.replace(old, new))
    monkeypatch.setattr(recipes, "CSRC", sources)
    library = libraries.built(recipes.cpu_optimizers(libraries.compiler(), "x86_64"), tmp_path)
    with pytest.raises(WrongResult):
        cpu_checks.optimizer(libraries.SilentChannel(), str(library), list(abi.RULES))
