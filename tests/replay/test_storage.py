import numpy as np
import pytest
import torch

from lit_rl import DQN, EnvConfig
from lit_rl.envs.interface import Interface
from lit_rl.envs.vector import Outcome
from lit_rl.errors import UserError
from lit_rl.replay.frames import FrameStore
from lit_rl.replay.storage import Storage
from tests.driving import train


def stored(steps, kwargs=None, **settings):
    agent = DQN(EnvConfig("tests.toys:Counter-v0", kwargs or {}), **settings)
    storage = train(agent, steps).storage
    return storage.gather(np.arange(len(storage)))


def test_no_transition_crosses_a_reset():
    batch = stored(6)
    assert batch.obs.flatten().tolist() == [0, 1, 2, 0, 1, 2]
    assert batch.next_obs.flatten().tolist() == [1, 2, 3, 1, 2, 3]


def test_a_full_ring_keeps_pairs_together():
    batch = stored(13, {"max_episode_steps": 100}, replay_size=5)
    assert sorted(batch.obs.flatten().tolist()) == [8, 9, 10, 11, 12]
    assert (batch.next_obs == batch.obs + 1).all()


def test_a_million_frames_are_stored_once_as_bytes(monkeypatch):
    monkeypatch.setattr("lit_rl.replay.storage._check_memory", lambda *_: None)  # never touched
    atari = Interface((4, 84, 84), "uint8", stacked=True, choices=[0, 1])
    assert round(Storage(10**6, 4, atari, 0.99).frames.frames.nbytes / 1e9, 2) == 7.11


def test_episodes_as_short_as_ataris_never_make_the_frames_grow():
    store, frame = FrameStore(2000, 1, (1,), "uint8"), np.ones((1, 1), np.uint8)
    size = len(store.frames)
    for step in range(6000):
        if step % 130 == 0:
            store.add_first(frame[0])
        store.add(frame)
    assert len(store.frames) == size


def test_replay_larger_than_memory_is_refused():
    atari = Interface((4, 84, 84), "uint8", stacked=True, choices=[0, 1])
    with pytest.raises(UserError, match=r"replay_size 900,000,000 needs 6,\d\d\d\.\d GB"):
        Storage(900_000_000, 4, atari, 0.99)


@pytest.mark.parametrize("seed", range(40))
def test_storage_agrees_with_a_plain_list_of_everything(seed):
    rng = np.random.default_rng(seed)
    envs, depth, n_step = rng.integers(1, 5, 3).tolist()
    rows, end_chance = int(rng.integers(n_step, 12)), rng.choice([0.02, 0.3, 1])
    interface = Interface((depth, 1, 1), stacked=True, choices=[0, 1])
    storage = Storage(rows * envs, envs, interface, 0.5, n_step, plan_steps=n_step)
    frames = iter(range(1, 10**6))

    def first():
        return [0] * (depth - 1) + [next(frames)]

    def as_array(stacks):
        return np.float32(stacks).reshape(envs, depth, 1, 1)

    stacks, history, where = [first() for _ in range(envs)], [], {}
    storage.begin(as_array(stacks))
    for tick in range(60):
        after = [[*stack[1:], next(frames)] for stack in stacks]
        reward, ended = rng.integers(-2, 3, envs), rng.random(envs) < end_chance
        terminal = rng.random(envs) < 0.15  # without an end, it is a lost life
        history.append((stacks, after, reward, terminal, ended))
        stacks = [first() if end else stack for stack, end in zip(after, ended, strict=True)]
        outcome = Outcome(as_array(after), reward, terminal, ended, as_array(stacks))
        for env, slot in enumerate(storage.add(10 * tick + np.arange(envs), outcome)):
            where[slot] = tick, env
        storage.begin(outcome.obs, ended)
        if tick == 30:  # saving and loading changes nothing
            state, storage = (
                storage.state_dict(),
                Storage(rows * envs, envs, interface, 0.5, n_step, plan_steps=n_step),
            )
            storage.load_state_dict(state)

        batch = storage.gather(np.arange(len(storage)))
        for slot, (start, env) in where.items():
            total, discount, plan = 0.0, 1.0, []
            for step in history[start : start + n_step]:
                _, last, rewards, terminals, ends = step
                plan.append(10 * (start + len(plan)) + env)
                total += discount * rewards[env]
                discount *= 0 if terminals[env] else 0.5
                if terminals[env] or ends[env]:
                    break
            assert batch.obs[slot].flatten().tolist() == history[start][0][env]
            assert batch.next_obs[slot].flatten().tolist() == last[env]
            assert batch.next_frame[slot].item() == history[start][1][env][-1]
            assert (batch.reward[slot], batch.discount[slot]) == (total, discount)
            assert batch.plan[slot].tolist() == plan + [-1] * (n_step - len(plan))
    assert len(storage.frames.frames) < 2.5 * (rows + depth + 3) * envs  # it stops growing


@pytest.mark.parametrize("n_step", [1, 2, 5])
def test_filling_at_once_stores_what_adding_step_by_step_does(n_step):
    rng = np.random.default_rng(n_step)
    terminal = rng.random(200) < 0.1
    first = np.r_[True, terminal[:-1] | (rng.random(199) < 0.1)]
    after = rng.integers(3, size=(200, 1)).astype(
        np.float32
    )  # so an episode may start as one ended
    obs = np.where(first[:, None], np.float32(1), np.roll(after, 1, 0))
    actions, rewards = rng.integers(2, size=200), rng.normal(size=200).astype(np.float32)
    form = 200, 1, Interface((1,), choices=[0, 1]), 0.9, n_step
    filled, added = (Storage(*form, plan_steps=n_step) for _ in "ab")
    filled.fill(first, obs, actions, Outcome(after, rewards, terminal, None, None))
    for row in np.arange(200)[:, None]:
        if first[row].all():
            added.begin(obs[row])
        added.add(actions[row], Outcome(after[row], rewards[row], terminal[row], None, None))
    torch.testing.assert_close(*(own.gather(np.arange(200))[:-1] for own in (filled, added)))
