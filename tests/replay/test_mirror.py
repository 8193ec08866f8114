import numpy as np
import pytest
import torch

from lit_rl.replay.frames import FrameStore
from lit_rl.replay.mirror import Mirror
from tests.driving import DEVICES


@pytest.mark.parametrize("device", DEVICES)
def test_the_copy_follows_as_the_ring_wraps_grows_and_is_restored(device, monkeypatch):
    monkeypatch.setattr(Mirror, "where_it_pays", Mirror)
    rng = np.random.default_rng(0)
    plain, mirrored = (FrameStore(10, 2, (3, 3), "uint8") for _ in "ab")
    size, numbers = len(plain.frames), {0}
    for step in range(60):
        frames = rng.integers(256, size=(3, 3, 3), dtype=np.uint8)
        if step == 45:
            mirrored = FrameStore(10, 2, (3, 3), "uint8")
        if step in (3, 45):
            mirrored.serve(torch.device(device))
        if step == 45:
            mirrored.load_state_dict(plain.state_dict())
        for store in (plain, mirrored):
            numbers |= {*store.add(frames[:2]), store.add_first(frames[2])}
        if step % 4 == 3:
            given, expected = (own.take(np.array([*numbers]), (9,)) for own in (mirrored, plain))
            assert given.device.type == device
            assert torch.equal(given.cpu(), expected)
    assert mirrored.mirror
    assert len(plain.frames) > size
