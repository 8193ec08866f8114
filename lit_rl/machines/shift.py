"""Running a policy on a machine, once a period, from connecting until the levers are left safe."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

from tqdm.contrib.logging import logging_redirect_tqdm

from lit_rl.bars import make_bar
from lit_rl.endings import Endings, Stopped
from lit_rl.envs.failures import explain
from lit_rl.errors import UserError
from lit_rl.logs import read_log
from lit_rl.logs.spec.spec import Spec, read_spec
from lit_rl.logs.tables.table import name_key
from lit_rl.machines.connection import Connection, connect
from lit_rl.machines.controller import Controller, describe
from lit_rl.machines.guard import LATE_READ, Fault, Guard
from lit_rl.machines.record import Record
from lit_rl.machines.window import Window
from lit_rl.policy.loading import Policy


@dataclass
class Operated:
    mode: str
    steps: dict[str, int]  # by who had the levers
    mean_reward: dict[str, float]  # likewise, and in the log
    faults: dict[str, int]
    mean_distance: dict[str, float]  # of each lever, from where the policy wanted it
    record: str
    signal: int | None

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        def listed(title: str, values: Mapping[str, float], form: str) -> str:
            return f"{title}: {', '.join(f'{k} {v:{form}}' for k, v in values.items()) or 'none'}."

        lines = [
            listed("Steps", self.steps, ","),
            listed("Reward for each step", self.mean_reward, ".4g"),
            listed("Faults", self.faults, ","),
        ]
        if self.mode == "shadow":
            lines.append(listed("The policy would have differed by", self.mean_distance, ".3g"))
        return "\n".join([*lines, f"Record: {self.record}"])


class Shift:
    """Whatever does not fit is refused when it is made, before the machine is touched."""

    def __init__(self, policy: Policy, spec: str, controls: bool, speed: float) -> None:
        if Path(spec).suffix.lower() not in (".yaml", ".yml"):
            raise UserError(f"{spec} is not a YAML spec, which a machine needs.")
        self.policy, self.spec, self.controls = policy, read_spec(Path(spec)), controls
        self.period = _check(self.spec, policy, controls)
        self.wait = 0 if self.spec.clock else (self.period or 0) / speed
        self.log = read_log(self.spec)

    def run(
        self,
        record: Path,
        steps: int | None,
        overwrite: bool = False,
        after_step: Callable[[Controller, Endings], None] | None = None,
    ) -> Operated:
        """`after_step` is called once the levers are set, and has until the next reading."""
        guard, controller = Guard(Window(self.spec), self.log), None
        with ExitStack() as stack:
            endings = Endings()
            stack.callback(endings.release)
            endings.catch()
            connection = stack.enter_context(closing(connect(self.spec, self.wait or None)))
            with suppress(Stopped):
                with endings.waiting():
                    first = _read_first(connection, self.spec)
                kept = stack.enter_context(closing(Record(record, self.spec, overwrite)))
                controller = Controller(self.policy, guard, connection, kept, self.controls)
                stack.callback(controller.finish)
                for _ in self._steps(controller, first, endings, steps, stack):
                    if after_step:
                        after_step(controller, endings)
        if not controller:
            raise KeyboardInterrupt
        rewards = {who: controller.rewards[who] / n for who, n in controller.rewarded.items()}
        rewards |= {} if math.isnan(guard.usual.reward) else {"in the log": guard.usual.reward}
        distances = {x: total / controller.compared for x, total in controller.distances.items()}
        counts = dict(controller.steps), rewards, dict(controller.faults)
        mode = "control" if self.controls else "shadow"
        return Operated(mode, *counts, distances, str(record), endings.received)

    def _steps(
        self,
        controller: Controller,
        read: dict[str, Any],
        endings: Endings,
        steps: int | None,
        stack: ExitStack,
    ) -> Iterator[None]:
        began, began_at, tick, fault, wait = time.monotonic(), time.time(), 0, None, self.wait
        stack.enter_context(logging_redirect_tqdm())
        bar = stack.enter_context(make_bar("Operating", total=steps, unit=" steps"))
        follows = False
        for done in count(1):
            controller.step(began_at + tick * (self.period or 1), read, fault, follows)
            bar.set_postfix_str(controller.status(), refresh=False)
            bar.update()
            yield
            if done == steps:
                return
            # A tick that has been missed is left out, and not made up for in a rush.
            due = max(tick + 1, round((time.monotonic() - began) / wait) if wait else 0)
            tick, follows = due, due == tick + 1
            with endings.waiting():
                time.sleep(max(0, began + tick * wait - time.monotonic()))
                read, fault = _read(controller.connection, wait or math.inf)


def _check(spec: Spec, policy: Policy, controls: bool) -> float | None:
    """Returns the period in seconds, if the spec gives it."""
    for key in ("connect", *["limits", "fallback"] * controls):
        if not getattr(spec, key):
            raise UserError(
                f"{spec.path}: to {'control' if controls else 'watch'} a machine it needs `{key}:`."
            )
    if unset := [name for name in spec.actions if controls and name not in spec.fallback]:
        raise UserError(f'{spec.path}: `fallback:` lacks the lever "{unset[0]}".')
    if derived := spec.actions.keys() & spec.derived.keys():
        raise UserError(f'{spec.path}: the lever "{min(derived)}" is derived, so cannot be set.')
    for role, its, ours in (
        ("observations", policy.past.readings, spec.observations),
        ("actions", policy.past.levers, spec.actions),
    ):
        if set(its) != set(ours):
            raise UserError(f"{spec.path} has the {role} {list(ours)}, and the policy {list(its)}.")
    unit = spec.period and (spec.period.unit or spec.time_unit)
    if not (unit or spec.clock):
        raise UserError(f"{spec.path} needs a `period:` with its unit, as in `period: 1min`.")
    return spec.period.amount * unit if spec.period and unit else None


def _read_first(connection: Connection, spec: Spec) -> dict[str, Any]:
    """Nothing is written to a machine that does not answer as its spec says."""
    try:
        read = dict(connection.read())
    except Exception as error:
        raise UserError(f"{spec.path}: the machine cannot be read: {describe(error)}") from error
    given = {name_key(str(name)) for name in read}
    if lacking := [name for name in spec.numbers if name_key(name) not in given]:
        raise UserError(f"{spec.path}: the connection gives no {', '.join(lacking)}.")
    return read


def _read(connection: Connection, longest: float) -> tuple[dict[str, Any], Fault | None]:
    asked = time.monotonic()
    try:
        read = dict(connection.read())
    except Exception as error:
        return {}, Fault("a read failed", describe(error))
    except SystemExit as error:
        raise UserError(explain("The connection", error)) from error
    return read, Fault(LATE_READ) if time.monotonic() - asked > longest else None
