"""The `operate` command."""

import math
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

from tqdm.contrib.logging import logging_redirect_tqdm

from lit_rl.bars import make_bar
from lit_rl.checkpoint import find_checkpoint
from lit_rl.envs.failures import explain
from lit_rl.errors import UserError, require
from lit_rl.files import check_output
from lit_rl.logs import read_log
from lit_rl.logs.spec.spec import Spec, read_spec
from lit_rl.logs.tables.table import name_key
from lit_rl.machines.connection import Connection, connect
from lit_rl.machines.controller import Controller, describe
from lit_rl.machines.guard import Fault, Guard
from lit_rl.machines.record import Record
from lit_rl.machines.window import Window
from lit_rl.policy.loading import Policy, load_policy
from lit_rl.workflows.hardware import tune_process

ENDINGS = [getattr(signal, x) for x in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, x)]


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


class Stopped(BaseException):
    """Raised into a wait. A connection's own `except Exception` must not catch it."""


class Endings:
    """A signal breaks into a wait or a read, but never into a write."""

    def __init__(self, stack: ExitStack) -> None:
        self.received: int | None = None
        self._waiting = False
        for kind in ENDINGS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(kind) is not signal.SIG_IGN:  # as under nohup
                stack.callback(signal.signal, kind, signal.signal(kind, self._handle))

    def _handle(self, kind: int, _: Any) -> None:
        self.received = self.received or kind
        if self._waiting:
            self._waiting = False
            raise Stopped

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._waiting = True
        try:
            if self.received:
                raise Stopped
            yield
        finally:
            self._waiting = False


def operate(
    run: str,
    spec: str,
    record: str,
    mode: str = "shadow",
    steps: int | None = None,
    speed: float = 1.0,
    overwrite: bool = False,
    allow: tuple[str, ...] = (),
) -> Operated:
    require(mode in ("shadow", "control"), "--mode", mode, "shadow or control")
    require(steps is None or steps > 0, "--steps", steps, "above 0")
    require(0 < speed < math.inf, "--speed", speed, "above 0")
    require(Path(record).suffix.lower() == ".csv", "--record", record, "a .csv file")
    require(Path(spec).suffix.lower() in (".yaml", ".yml"), "--spec", spec, "a YAML spec")
    policy, keys = load_policy(run, allow), read_spec(Path(spec))
    period = _check(keys, policy, mode == "control")
    check_output(record, overwrite, [find_checkpoint(run), keys.path, *keys.files])
    guard = Guard(Window(keys), read_log(spec))
    tune_process(policy.network, threads=1)
    wait = 0 if keys.clock else period / speed
    with ExitStack() as stack:
        endings = Endings(stack)
        connection = stack.enter_context(closing(connect(keys, wait or None)))
        with suppress(Stopped):
            controller = None
            with endings.waiting():
                first = _read_first(connection, keys)
            kept = stack.enter_context(closing(Record(Path(record), keys, overwrite)))
            controller = Controller(policy, guard, connection, kept, mode == "control")
            stack.callback(controller.finish)
            _run(controller, first, endings, steps, period, wait)
    if not controller:
        raise KeyboardInterrupt
    rewards = {who: controller.rewards[who] / n for who, n in controller.rewarded.items()}
    rewards |= {} if math.isnan(guard.usual.reward) else {"in the log": guard.usual.reward}
    distances = {x: total / controller.compared for x, total in controller.distances.items()}
    counts = dict(controller.steps), rewards, dict(controller.faults)
    return Operated(mode, *counts, distances, record, endings.received)


def _check(spec: Spec, policy: Policy, controls: bool) -> float:
    """Returns the period in seconds."""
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
    return spec.period.amount * unit if spec.period and unit else 1.0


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


def _run(
    controller: Controller,
    read: dict[str, Any],
    endings: Endings,
    steps: int | None,
    period: float,
    wait: float,
) -> None:
    began, began_at, tick, fault = time.monotonic(), time.time(), 0, None
    with logging_redirect_tqdm(), make_bar("Operating", total=steps, unit=" steps") as bar:
        for done in count(1):
            controller.step(began_at + tick * period, read, fault)
            bar.set_postfix_str(controller.status(), refresh=False)
            bar.update()
            if done == steps:
                return
            # A tick that has been missed is left out, and not made up for in a rush.
            tick = max(tick + 1, round((time.monotonic() - began) / wait) if wait else 0)
            with endings.waiting():
                time.sleep(max(0, began + tick * wait - time.monotonic()))
                read, fault = _read(controller.connection, wait or math.inf)


def _read(connection: Connection, longest: float) -> tuple[dict[str, Any], Fault | None]:
    asked = time.monotonic()
    try:
        read = dict(connection.read())
    except Exception as error:
        return {}, Fault("a read failed", describe(error))
    except SystemExit as error:
        raise UserError(explain("The connection", error)) from error
    return read, Fault("a read came late") if time.monotonic() - asked > longest else None
