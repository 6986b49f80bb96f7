"""The optimizer with parameters on a real GPU."""

import pytest

torch = pytest.importorskip("torch")

from tests.optim.twins import DTYPES, LAYOUTS, Twins, every_layout
from tests.support import needs

pytestmark = [
    pytest.mark.gpu,
    needs.gpu,
    needs.nvcc,
    needs.compiler,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA build of torch"),
    # With torch's copy in its place, the copy-back kernel would go untested.
    pytest.mark.filterwarnings("error:.*torch will copy the weights back"),
]


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("optim-cache")))
        yield


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_on_a_gpu_behind_slow_work_on_changing_streams(dtype):
    twins = Twins("adamw", every_layout(dtype, (2500, 2001), "cuda"), lr=0.1, eps=1e-2)
    grads = [torch.randn_like(param) for param in twins.params]
    for grad, copy in zip(grads, twins.copies, strict=True):
        copy.grad = grad.float().cpu()
    torch.cuda.synchronize()
    # Nothing here waits for the GPU, so only the optimizer's own ordering keeps the steps right.
    for layout in LAYOUTS.values():
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**8)
            for param, grad in zip(twins.params, grads, strict=True):
                param.grad = layout(grad.neg_())
            twins.ours.step()
        for copy in twins.copies:
            copy.grad.neg_()
        twins.theirs.step()
    torch.cuda.synchronize()
    twins.assert_same()
    assert all(kept.is_cpu for each in twins.ours.state.values() for kept in each.values())
