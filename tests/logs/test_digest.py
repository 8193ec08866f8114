import pytest

from lit_rl.logs import read_log

TABLE = "run,temp,heater\na,0.1,1\na,0.2,2\na,0.3,3\nb,0.3,4\nb,0.7,5\n"
KEYS = {"episode": "run", "reward": "temp * 3 - 0.3"}


@pytest.mark.parametrize(
    ("old", "new", "keys"),
    [
        ("0.7", "0.8", {"reward": "heater"}),  # only a next state
        ("0.7,5", "0.7,6", {"reward": "heater"}),  # only an episode's return
        ("", "", {"actions": "{heater: [0, 50]}"}),
        ("temp", "level", {"observations": "[level]", "reward": "level * 3 - 0.3"}),
    ],
)
def test_digest_covers_all_that_training_reads(raw, old, new, keys):
    before = raw(TABLE, **KEYS | ({"reward": "heater"} if "0.7" in old else {})).digest()
    assert raw(TABLE.replace(old, new), **KEYS | keys).digest() != before


def test_digest_covers_episodes(save):
    table = "episode,obs_0,action_0,next_obs_0\n0,1,0,2\n{},2,0,3\n".format
    assert read_log(save(table(0))).digest() != read_log(save(table(1))).digest()


def test_digest_survives_a_move_and_another_spelling(save, raw):
    stored = raw(TABLE, **KEYS).digest()
    save(TABLE.replace(",", ";"), "moved.txt")
    assert raw(files="moved.txt", **KEYS).has_digest(stored)
    assert not raw(files="moved.txt", **KEYS).head(2).has_digest(stored)


def test_digest_stored_by_0_3_0_is_recognised(raw):
    stored = "d3ed43573439b5ec43965bef6207e7db29bdb02f247e5e8defbc6fd5d21360a7"
    first_two = "2967520b393ff91b33934f7e9a2bf42f710a71f95c287dbb28b934a41bd03a73"
    assert raw(TABLE, **KEYS).has_digest(stored)
    assert raw(TABLE, **KEYS).head(2).has_digest(first_two)
    assert not raw(TABLE.replace("0.2", "0.25"), **KEYS).has_digest(stored)
