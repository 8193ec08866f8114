import numpy as np
import pytest

from tests.driving import fit
from tests.oven import play, write_spec


@pytest.fixture(scope="session")
def table():
    random = np.random.default_rng(0)
    return play(lambda temp, target, _: 1.5 * target - 100 - 0.5 * temp + 5 * random.normal())


@pytest.fixture(scope="session")
def clone(table, tmp_path_factory):
    spec = write_spec(folder := tmp_path_factory.mktemp("clone"), table)
    quick = "--pretrain.method A --pretrain.updates 500"
    return fit(f"--config naf_offline --pretrain.log {spec} {quick} --folder {folder / 'run'}")
