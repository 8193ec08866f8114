"""Checks on a model: what each lever does in it, and how well it predicts far ahead."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lit_rl.logs import OperatorLog
from lit_rl.plant.forecast import Judges
from lit_rl.plant.model import Controller, Plant, obstacle
from lit_rl.plant.regression import Worlds
from lit_rl.plant.tape import Stretches, Tape

STARTS, STEPS = 16, 60
CLEAR = 4.0  # deviations, at the clearest of many steps and readings


@dataclass(frozen=True)
class Response:
    """How the readings differ from the log's, if a lever is moved by `size` and left there."""

    lever: str
    size: float
    mean: Tensor  # (steps, readings)
    deviation: Tensor

    @property
    def is_shown(self) -> bool:
        return bool((self.mean.abs() > CLEAR * self.deviation).any())

    @property
    def test(self) -> str:
        return (
            f"The log does not show what {self.lever} does: it was hardly moved, or only in answer "
            f"to the readings. To show it, move it up or down by {self.size:.3g} at some 30 times "
            f"chosen in advance, for up to {len(self.mean)} steps each, and log that."
        )


@torch.no_grad()
def step_responses(judges: Judges) -> list[Response]:
    tape, plant, worlds = judges.tape, judges.plant, judges.worlds
    rows = _whole_stretches(tape, plant)
    stretches, logged = Stretches(rows, torch.ones_like(rows)), tape.levers[rows]
    middle, responses = (tape.levers.amin(0) + tape.levers.amax(0)) / 2, []
    for i, name in enumerate(tape.lever_names):
        values = tape.task.rules.get(name, {}).get("values")
        size = float(tape.lever_spans[i]) / (len(values) - 1 if values else 10)
        # Towards the middle, so that it stays where the log has been.
        sign = torch.where(logged[0, :, i] > middle[i], -1.0, 1.0)
        moved = logged.repeat(1, len(worlds.member), 1)
        moved[:, :, i] += size * sign.repeat(len(worlds.member))
        controller = Controller(tape.past(0, 0), lambda _, step, moved=moved: moved[step])  # type: ignore[misc]
        after = plant.roll(controller, stretches, worlds).after
        effects = ((after - tape.after[rows][:, None]) * sign[:, None]).mean(2)
        mean = effects[:, worlds.size == 0].mean(1)
        rounding = 1e-4 * (plant.high - plant.low)
        deviation = (effects - mean[:, None]).square().mean(1).sqrt() + rounding
        responses.append(Response(name, size, mean, deviation))
    return responses


@torch.no_grad()
def predictions(log: OperatorLog, judges: Judges) -> tuple[Tensor, Tensor] | None:
    """Held-out readings, and what a model makes of the first of them and the levers alone."""
    train, held_out = log.split()
    if not len(held_out) or obstacle(fitted := Tape(train)) or not len(tape := Tape(held_out)):
        return None
    plant = Plant(fitted, judges.history, members=1, seed=0).on(tape)
    rows = _whole_stretches(tape, plant)
    operator = Controller(tape.past(0, 0), lambda _, step: tape.levers[rows[step]])
    as_fitted = Worlds(*(part[:1] for part in judges.worlds))
    after = plant.roll(operator, Stretches(rows, torch.ones_like(rows)), as_fitted, False).after
    first = tape.readings[rows[:1]]
    return torch.cat([first, tape.after[rows]]), torch.cat([first, after[:, 0]])


def _whole_stretches(tape: Tape, plant: Plant) -> Tensor:
    steps = min(tape.usual_length, max(STEPS, 2 * plant.past.earlier_levers))
    rows, going = tape.draw(np.random.default_rng(0), 4 * STARTS, steps)
    whole = rows[:, going[-1]][:, :STARTS]
    return whole.unique(dim=1)
