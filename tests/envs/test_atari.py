import numpy as np
import pytest

from lit_rl import DQN, EnvConfig
from lit_rl.envs import atari
from lit_rl.errors import UserError
from tests.driving import fit, rows, train


class ThreeLives(atari.AtariVectorEnv):
    """A real emulator, with its score and lives replaced: 10, 20 and 30 points, one a life."""

    steps = 0

    def reset(self, **options):
        obs, _ = super().reset(**options)
        return obs, {"lives": np.array([3])}

    def recv(self):
        obs, *_ = super().recv()
        self.steps += 1
        over = np.array([self.steps == 3])
        info = {"lives": np.array([3 - self.steps % 3]), "final_obs": obs}
        return obs, np.array([10 * self.steps]), over, np.array([False]), info


def test_a_game_of_three_lives_is_one_unclipped_episode(monkeypatch):
    monkeypatch.setattr(atari, "AtariVectorEnv", ThreeLives)
    agent = train(DQN(EnvConfig("ALE/Breakout-v5", life_loss_is_terminal=True), hidden=[8]), 3)
    assert agent.statistics.recent == [60]
    batch = agent.storage.gather(np.arange(3))
    assert (batch.reward.tolist(), batch.discount.tolist()) == ([1, 1, 1], [0, 0, 0])


def test_real_scores_are_of_whole_games_and_unclipped():
    run = fit(
        "--model DQN --model.learning_starts 9999 --env.id ALE/SpaceInvaders-v5 --stop.episodes 1"
    )
    (game,) = rows(run)
    assert game["return"] % 5 == 0 < game["return"]  # an invader is worth 5 to 30
    assert game["length"] > 250  # one life lasts about half that


def test_replay_rebuilds_exactly_what_the_agent_saw():
    seen = []

    class Watching(DQN):
        def explore(self, obs):
            seen.append(obs.copy())
            return super().explore(obs)

    short = {"max_num_frames_per_episode": 60, "noop_max": 5}
    env = EnvConfig("ALE/Pong-v5", short, num_envs=2, crop_rows=[10, 70])
    agent = train(Watching(env, hidden=[8]), 100)
    assert agent.statistics.count >= 4
    assert np.array_equal(agent.storage.observations(np.arange(100)), np.concatenate(seen))


def test_settings_that_would_falsify_scores_are_refused():
    with pytest.raises(UserError, match=r"env\.kwargs\.reward_clipping"):
        EnvConfig("ALE/Pong-v5", {"reward_clipping": True}).open()
