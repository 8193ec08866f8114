"""The plant's model, and rollouts in it on the log's own disturbances."""

from collections.abc import Callable
from copy import copy
from typing import NamedTuple

import torch
from torch import Tensor

from lit_rl.past import Past
from lit_rl.plant.history import History, summary_of
from lit_rl.plant.regression import Regression, Worlds
from lit_rl.plant.rewards import find_reward
from lit_rl.plant.tape import Stretches, Tape
from lit_rl.policy.loading import Policy
from lit_rl.policy.memory import next_state

FEWEST_ROWS, SHORTEST_STRETCH, MOST_READINGS = 100, 10, 200
FIT_ROWS, FIT_VALUES = 200_000, 20_000_000
UPDATES = 2500
WORLDS = 24
UNMOVED, MOVED = 3.5, 5.0  # deviations, at the clearest step
FURTHEST = 2.0  # of a reading's range: a rollout that strays further has been lost anyway


class Controller(NamedTuple):
    past: Past  # that its states hold
    act: Callable[[Tensor, int], Tensor]  # from states, and the step's number

    @staticmethod
    def of(policy: Policy) -> Controller:
        network = policy.network
        return Controller(policy.past, lambda state, _: network(state).float().view(len(state), -1))


class Rollout(NamedTuple):
    """Each is (steps, worlds, stretches, …). `after` are the readings that the levers led to."""

    levers: Tensor
    after: Tensor
    rewards: Tensor


def obstacle(tape: Tape) -> str | None:
    """Why no model of this log could say what a policy would earn."""
    log = tape.log
    if tape.rewards is None:
        return "The log has no rewards."
    if len(tape) < FEWEST_ROWS:
        return f"A model of the plant takes {FEWEST_ROWS} transitions, and there are {len(tape)}."
    if tape.usual_length < SHORTEST_STRETCH:
        return (
            f"The log's unbroken stretches have about {tape.usual_length} steps, and a model of "
            f"the plant takes {SHORTEST_STRETCH}."
        )
    if len(tape.names) > MOST_READINGS:
        return f"A model of the plant takes up to {MOST_READINGS} readings, not {len(tape.names)}."
    lengths = torch.from_numpy(log.rows.episode).bincount()
    ended = lengths[torch.from_numpy(log.rows.episode[log.rows.terminated]).long()]
    if 2 * len(ended) > len(lengths) and ended.min() < ended.max():
        return "Most episodes end by what happens in them, which a model of the plant leaves out."
    return None


class Plant:
    """Predicts each reading's change, in several versions that all fit the log."""

    def __init__(self, tape: Tape, history: History, members: int, seed: int) -> None:
        self.tape, self.past, self.members = tape, history.past, members
        self.given, rng = history.given, torch.Generator().manual_seed(seed)
        rows = tape.sample(min(FIT_ROWS, FIT_VALUES // len(self.past.names)))
        changes = (tape.after - tape.readings)[rows] * ~history.given
        spans = tape.lever_spans.repeat(self.past.earlier_levers + 1)
        spans = torch.cat([torch.zeros(self.past.levers_start), spans])
        inputs, summary = tape.inputs(rows, self.past), summary_of(self.past)
        self.change = Regression(inputs, changes, spans, summary, members, UPDATES, rng)
        self.reward = find_reward(tape, members, UPDATES, rng)
        self.low, self.high = tape.after.aminmax(dim=0)
        self.given = self.given | self._find_disturbances()
        self.change.silence(self.given)

    def _find_disturbances(self) -> Tensor:
        """Readings that no lever moves, though each clearly moves another, and the task ignores.

        Left in the model, a lever's chance effect on one would add up along a rollout.
        """
        tape, steps = self.tape, 30 + self.past.earlier_levers
        if not tape.task.reward:
            return self.given
        responses = [
            self.response(i, float(x) / 100, steps) for i, x in enumerate(tape.lever_spans)
        ]
        clarity = torch.stack([(mean.abs() / deviation).amax(0) for mean, deviation in responses])
        unnamed = torch.tensor([name not in tape.task.named for name in tape.names])
        return unnamed & (clarity < UNMOVED).all(0) & (clarity.amax(1) > MOVED).all()

    def response(self, lever: int, size: float, steps: int) -> tuple[Tensor, Tensor]:
        """The mean of `effects` by step and reading, and how far the log leaves it open."""
        worlds = Worlds.every(self.members, WORLDS // self.members)
        effects = self.effects(worlds, lever, size, steps).mean(2)
        mean = effects[:, worlds.size == 0].mean(1)
        rounding = 1e-5 * (self.high - self.low + self.high.abs()) + 1e-30
        return mean, (effects - mean[:, None]).square().mean(1).sqrt() + rounding

    @torch.no_grad()
    def effects(self, worlds: Worlds, lever: int, size: float, steps: int) -> Tensor:
        """By step, world, start and reading, of setting one lever higher than the operator did."""
        tape, count = self.tape, len(worlds.member)
        rows = tape.whole_stretches(steps)
        logged, used = tape.levers[rows], tape.levers[:, lever]
        # Towards the middle, so that it stays where the log has been.
        sign = torch.where(logged[0, :, lever] > (used.min() + used.max()) / 2, -1.0, 1.0)
        moved = logged.repeat(1, count, 1)
        moved[:, :, lever] += size * sign.repeat(count)
        controller = Controller(tape.past(0, 0), lambda _, step: moved[step])
        after = self.roll(controller, Stretches(rows, torch.ones_like(rows)), worlds).after
        return (after - tape.after[rows][:, None]) * sign[:, None]

    def on(self, tape: Tape) -> Plant:
        """The same model, following another tape."""
        other = copy(self)
        other.tape = tape
        return other

    def roll(
        self, controller: Controller, stretches: Stretches, worlds: Worlds, replay: bool = True
    ) -> Rollout:
        """`stretches` are the same in each world or, with a middle axis, each world's own.

        With `replay`, each step also gets what the model missed in the log at that row. So
        the operator's actions would give the log back, and all policies meet the same disturbances.
        """
        tape, change, count = self.tape, self.change.versions(worlds), len(worlds.member)
        past = self.past.at_least(*controller.past.depths)
        seen, known = _picker(controller.past, past), _picker(self.past, past)
        rows = stretches.rows if stretches.rows.ndim == 3 else stretches.rows[:, None]

        def spread(logged: Tensor) -> Tensor:
            """Neighbouring worlds share their rows."""
            return logged.repeat_interleave(count // logged.shape[1], 1)

        logged = [spread(part[rows]) for part in (tape.readings, tape.levers, tape.after)]
        state = spread(tape.states(rows[:1], past))[0]
        missed = (logged[2] - logged[0]) * self.given
        if replay:
            inputs = tape.inputs(rows.transpose(0, 1), self.past).flatten(1, 2)
            foreseen = change.on_shared(inputs).unflatten(1, (len(rows), -1)).transpose(0, 1)
            missed = logged[2] - logged[0] - foreseen
        reach = FURTHEST * (self.high - self.low)
        low, high = self.low - reach, self.high + reach
        readings, levers = [logged[0][0]], []
        for step, disturbance in enumerate(missed):
            action = controller.act(seen(state).flatten(0, 1), step).view(*state.shape[:2], -1)
            moved = change(torch.cat([known(state), action], 2))
            readings.append((readings[-1] + disturbance + moved).clamp(low, high))
            state = next_state(past, state, action, readings[-1])
            levers.append(action)
        series, settings = torch.stack(readings), torch.stack(levers)
        # Sums of changes drift by rounding, and a formula may compare these for equality.
        after = torch.where(self.given, logged[2], series[1:])
        rewards = self.reward(torch.cat([series[:1], after[:-1]]), settings, after, worlds)
        assert tape.rewards is not None
        unexplained = spread(tape.rewards[rows]) - self.reward(
            logged[0], logged[1], logged[2], worlds
        )
        return Rollout(settings, after, rewards + unexplained)


def _picker(own: Past, whole: Past) -> Callable[[Tensor], Tensor]:
    places = own.places_in(whole)
    if len(places) == len(whole.names):
        return lambda state: state
    if places == list(range(len(places))):
        return lambda state: state.narrow(2, 0, len(places))
    chosen = torch.tensor(places)
    return lambda state: state.flatten(0, 1).index_select(1, chosen).unflatten(0, state.shape[:2])
