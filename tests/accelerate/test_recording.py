import pytest
import torch

from lit_rl.accelerate.reads import Untraceable
from lit_rl.accelerate.traced import traced


def test_a_held_tensor_is_seen_live_and_one_made_inside_starts_afresh():
    held = torch.tensor([1.0, 2.0])

    def function(x):
        low, high = (x * held).aminmax()
        return [torch.tensor(10.0).add_(high - low), held]

    quick = traced(function, [torch.ones(2)])
    assert quick(torch.tensor([3.0, 4.0]))[0] == 10 + 8 - 3
    held[0] = 0
    total, same = quick(torch.tensor([3.0, 4.0]))
    assert (total, same.tolist()) == (18, [0, 2])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: [x * x.sum().item()], "reads a tensor's value"),
        (lambda x: [x if x.sum() > 0 else -x], "reads a tensor's value"),
        (lambda x: [x if torch.equal(x, -x) else -x], "reads a tensor's value"),
        (lambda x: [x[x > 0]], "shape depends on the data"),
        (lambda x: [x.nonzero()], "shape depends on the data"),
    ],
)
def test_what_would_not_repeat_is_refused(function, cause):
    with pytest.raises(Untraceable, match=cause):
        traced(function, [torch.ones(2)])
