"""Logs that others recorded. They are not part of the project, so these tests may skip."""

from pathlib import Path

import numpy as np
import pytest

from lit_rl.logs import inspect_log, read_log
from lit_rl.workflows.verdicts.imitation import BETTER, judge

LOGS = Path(__file__).parents[3] / "shared/logs"
pytestmark = pytest.mark.skipif(not LOGS.is_dir(), reason=f"needs {LOGS}")

STEP = "columns: [t, q, kelvin]\ntime: t\nobservations: kelvin\nactions: {q: [0, 255]}"
SPECS = {
    "coffee_roasts.csv": "time: seconds\nepisode: roast\nobservations: [bean_temp, air_temp]\n"
    "actions: {heater: [0, 100], fan: [0, 100]}\nhold: [heater, fan]\nmissing: [-1]",
    "heater_two_inputs.txt": "time: Time (sec)\nobservations: [Temperature 1, Temperature 2]\n"
    "actions: {Heater 1: [0, 100], Heater 2: [0, 100]}",
    "heater_step.csv": STEP,
    "heater_step.xlsx": STEP,
    "air_handler.csv": 'time: Date\nobservations: "AHU: Supply Air Temperature"\nactions:\n'
    '  "AHU: Cooling Coil Valve Control Signal": [0, 1]\n'
    '  "AHU: Heating Coil Valve Control Signal": [0, 1]',
}


@pytest.fixture
def real(save):
    return lambda name: (
        save(f"files: {LOGS / name}\n{SPECS[name]}", "s.yaml") if name in SPECS else LOGS / name
    )


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("pendulum_expert.npz", (20_000, 100, 19_900)),
        ("heater_two_inputs.txt", (201, 1, 200)),
        ("heater_step.csv", (571, 1, 570)),
        ("heater_step.xlsx", (571, 1, 570)),
        ("air_handler.csv", (500, 1, 499)),
    ],
)
def test_rows_episodes_and_transitions(real, name, counts):
    found = inspect_log(real(name))
    assert (found.rows, found.episodes, found.transitions) == counts


def test_pendulum_return(real):
    assert inspect_log(real("pendulum_expert.npz")).mean_return == pytest.approx(-149.87, abs=0.005)


def test_roaster_dead_sensor_and_spikes(real):
    found = inspect_log(real("coffee_roasts.csv"))
    assert (found.rows, found.episodes, found.episodes_without_transitions) == (32_892, 51, 12)
    assert [column.missing for column in found.columns[:2]] == [178, 6_037]
    assert any('"air_temp"' in problem and "far outside" in problem for problem in found.problems)


def test_air_handler_heating_valve_never_moves(real):
    (problem,) = inspect_log(real("air_handler.csv")).problems
    assert 'Heating Coil Valve Control Signal" never moves' in problem


@pytest.mark.parametrize("name", ["pendulum_expert.npz", *SPECS])
def test_random_linear_maps_never_pass(real, name):
    log = read_log(real(name))
    seen, random = [log.split()[0].fingerprint()], np.random.default_rng(0)
    center, spread = log.observations.mean(0), log.observations.std(0)
    for scale in np.linspace(0, 1, 10):
        weights = scale * random.normal(size=(len(center), len(log.action_names)))

        def policy(states, weights=weights):
            return log.actions.mean(0) + log.actions.std(0) * ((states - center) / spread @ weights)

        assert judge(policy, log, seen, None).verdict != BETTER


@pytest.mark.parametrize(
    ("name", "transitions", "episodes"),
    [
        *((f"{name}.yaml", 39, 1) for name in ("clock-cells", "compact-time", "gzip", "hour-24")),
        *((f"{name}.yaml", 39, 1) for name in ("hash-header", "repeated-header", "totalizer")),
        *((f"{name}.yaml", 39, 1) for name in ("units-in-cells", "zone-name")),
        *((f"{name}.npz", 40, 4) for name in ("dones", "no-timeouts", "short-names")),
        ("date-and-time.yaml", 38, 2),
        ("epoch-ms.yaml", 19, 1),
        ("held-outage.yaml", 18, 1),
        ("text-cell.yaml", 37, 1),
    ],
)
def test_small_files_with_known_traps(name, transitions, episodes):
    found = inspect_log(LOGS.parent / "cases" / name)
    assert (found.transitions, found.episodes) == (transitions, episodes)
