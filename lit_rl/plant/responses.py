"""Checks on a model: what each lever does in it, and how well it predicts far ahead."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lit_rl.logs import OperatorLog
from lit_rl.plant.forecast import Judges
from lit_rl.plant.model import Controller, Plant, obstacle
from lit_rl.plant.regression import AS_FITTED
from lit_rl.plant.tape import Stretches, Tape

STEPS, LONGEST = 60, 300
SLIGHT = 0.1  # of a reading's deviation in the log
CLEAR = 4.0  # deviations, at the clearest of many steps and readings


@dataclass(frozen=True)
class Response:
    """How the readings differ from the log's, if a lever is moved by `size` and left there."""

    lever: str
    size: float
    mean: Tensor  # (steps, readings)
    deviation: Tensor
    is_shown: bool  # clearly something, or clearly next to nothing

    @property
    def test(self) -> str:
        return (
            f"The log does not show what {self.lever} does: it was hardly moved, or only in answer "
            f"to the readings. To show it, move it up or down by {self.size:.3g} at some 30 times "
            f"chosen in advance, for up to {len(self.mean)} steps each, and log that."
        )


def step_responses(judges: Judges) -> list[Response]:
    tape, plant, responses = judges.tape, judges.plant, []
    steps = min(LONGEST, max(STEPS // 2, 2 * response_time(plant, LONGEST)))
    for i, name in enumerate(tape.lever_names):
        values = tape.task.rules.get(name, {}).get("values")
        size = float(tape.lever_spans[i]) / (len(values) - 1 if values else 10)
        mean, deviation = plant.response(i, size, steps)
        is_slight = (deviation <= SLIGHT * tape.after.std(0)).all()
        is_shown = bool((mean.abs() > CLEAR * deviation).any() or is_slight)
        responses.append(Response(name, size, mean, deviation, is_shown))
    return responses


def response_time(plant: Plant, longest: int) -> int:
    """Steps until a firm move of a lever has shifted a reading by its usual spread, or by most of
    what it ever will. For the slowest reading, with the lever that moves it most."""
    tape = plant.tape
    sizes = (tape.levers.amax(0) - tape.levers.amin(0)) / 4
    each = [plant.effects(AS_FITTED, i, float(size), longest) for i, size in enumerate(sizes)]
    effects = torch.cat(each, 1).abs().median(2).values.amax(1) / tape.after.std(0).clamp(min=1e-30)
    most = effects.amax(0)
    times = (effects >= (0.63 * most).clamp(max=1)).int().argmax(0) + 1
    return int((times * (most > 0.3)).max())


@torch.no_grad()
def predictions(log: OperatorLog, judges: Judges) -> tuple[Tensor, Tensor] | None:
    """Held-out readings, and what a model makes of the first of them and the levers alone."""
    train, held_out = log.split()
    if not len(held_out) or obstacle(fitted := Tape(train)) or not len(tape := Tape(held_out)):
        return None
    plant = Plant(fitted, judges.history, members=1, seed=0).on(tape)
    rows = tape.whole_stretches(max(STEPS, 2 * plant.past.earlier_levers))
    operator = Controller(tape.past(0, 0), lambda _, step: tape.levers[rows[step]])
    after = plant.roll(operator, Stretches(rows, torch.ones_like(rows)), AS_FITTED, False).after
    first = tape.readings[rows[:1]]
    return torch.cat([first, tape.after[rows]]), torch.cat([first, after[:, 0]])
