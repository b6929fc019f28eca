import pytest

from moetrace.analyses.prediction.costs.work import HostShare, Setup, Work, job_of


@pytest.mark.parametrize(
    ("lengths", "ubatch", "batch", "passes"),
    [
        ((1100,), 512, 2048, ((76, 1), (512, 2))),
        ((4096,), 1536, 2048, ((512, 2), (1536, 2))),
        ((20, 30, 32), 512, 2048, ((25, 2), (32, 1))),
    ],
)
def test_prompts_are_cut_into_batches_and_those_into_ubatches(lengths, ubatch, batch, passes):
    assert job_of(Setup(HostShare(1, 1), ubatch, batch), Work("prompt", lengths)).passes == passes
