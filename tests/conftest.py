import gc
import signal

import numpy as np
import pytest
import torch

from lit_rl.endings import ENDINGS
from lit_rl.logs import write_log


@pytest.fixture(scope="session", autouse=True)
def _trusting_only_what_the_tests_trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _not_looking_for_garbage_among_the_imports():
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    torch.set_flush_denormal(False)  # `fit` turns it on, and Hypothesis cannot work with it


@pytest.fixture
def heard_signals():
    """A run leaves alone a signal that is ignored, as some are when the tests are under nohup."""
    handlers = {kind: signal.signal(kind, signal.default_int_handler) for kind in ENDINGS}
    yield
    for kind, handler in handlers.items():
        signal.signal(kind, handler)


@pytest.fixture(scope="session")
def half_log(tmp_path_factory):
    """A noiseless operator of `Machine`, whose action is half the state: 100 episodes of 10."""
    states = np.random.default_rng(0).uniform(-1, 1, (100, 11, 1)).astype(np.float32)
    obs = states[:, :-1].reshape(-1, 1)
    path = tmp_path_factory.mktemp("logs") / "half.csv"
    write_log(
        path,
        episode=np.arange(1000) // 10,
        observations=obs,
        actions=0.5 * obs,
        rewards=-0.1 * abs(obs[:, 0]),
        terminated=np.zeros(1000, bool),
        truncated=np.arange(1000) % 10 == 9,
        next_observations=states[:, 1:].reshape(-1, 1),
    )
    return path
