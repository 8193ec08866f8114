import pytest

from lit_rl.logs import read_log

SPEC = {"files": "log.csv", "observations": "[temp]", "actions": "{heater: [0, 100]}"}


@pytest.fixture
def save(tmp_path):
    def save(content, name="log.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(content.encode(encoding))
        return tmp_path / name

    return save


@pytest.fixture
def spec(save):
    """Writes a spec for the columns temp and heater, with these keys added or changed."""

    def spec(table=None, **keys):
        if table is not None:
            save(table)
        return save("".join(f"{key}: {value}\n" for key, value in (SPEC | keys).items()), "s.yaml")

    return spec


@pytest.fixture
def raw(spec):
    return lambda table=None, **keys: read_log(spec(table, **keys))


@pytest.fixture
def steps():
    """Each transition as (state, next state), for a log with one observation."""
    return lambda log: list(zip(log.observations[:, 0], log.next_observations[:, 0], strict=True))
