"""How many threads a run takes."""

import pytest
import torch

from lit_rl.workflows import hardware


@pytest.mark.parametrize(
    ("side", "rows", "ranks", "threads"),
    [
        (64, 256, 1, 1),  # 1 million multiplications
        (256, 64, 1, 1),  # 4 million
        (256, 256, 1, 2),  # 17 million
        (256, 4096, 1, 8),
        (256, 4096, 2, 4),
        (256, 4096, 16, 1),
        (1000, 1, 1, 8),  # a large network takes all, whatever the batch
    ],
)
def test_threads_go_by_the_work_of_an_update(monkeypatch, side, rows, ranks, threads):
    monkeypatch.setattr(hardware, "usable_cores", lambda: 8)
    assert hardware.threads_for(torch.nn.Linear(side, side), rows, ranks) == threads
