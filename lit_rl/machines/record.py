"""A row for each step, written so that the machine's spec reads the file as a log."""

import csv
import math
import os
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic

from lit_rl.logs.spec.spec import Spec
from lit_rl.machines.window import Row

SYNC_SECONDS = 1.0


class Record:
    """Each row goes to the system at once, and to the disk about once a second."""

    def __init__(self, path: Path, spec: Spec, overwrite: bool) -> None:
        self.spec, layout, self.synced = spec, spec.layout, -math.inf
        self.file = path.open("w" if overwrite else "x", 1, layout.encoding or "utf-8", newline="")
        separator = layout.separator or (";" if layout.decimal == "," else ",")
        self.rows = csv.writer(self.file, delimiter=separator, lineterminator="\n")
        self.clock = [spec.time] if isinstance(spec.time, str) else spec.time or []
        self.names = [name for name in spec.numbers if name not in (*self.clock, spec.episode)]
        self.episode = [f"{datetime.now(UTC):run %Y%m%d %H%M%S}"] * bool(spec.episode)
        self.words = {
            name: {x: word for word, x in spec.numbers[name].words.items()} for name in self.names
        }
        own = [*(f"policy's {name}" for name in spec.actions), "in charge"]
        self.rows.writerow([*self.clock, *[spec.episode] * bool(spec.episode), *self.names, *own])

    def add(self, time: float, row: Row, wish: Row, in_charge: str) -> None:
        cells = [self._cell(name, row[name]) for name in self.names]
        cells += [self._cell(name, wish.get(name, math.nan)) for name in self.spec.actions]
        self.rows.writerow([*self._time(time, row), *self.episode, *cells, in_charge])
        if (now := monotonic()) > self.synced + SYNC_SECONDS:
            self.synced = now
            os.fsync(self.file.fileno())

    def close(self) -> None:
        self.file.close()

    def _time(self, time: float, row: Row) -> list[str]:
        spec, moment = self.spec, datetime.fromtimestamp(time, UTC)
        if not self.clock:
            return []
        if self.clock[0] in row:  # a formula uses the machine's own
            return [self._number(row[self.clock[0]])]
        if spec.time_unit:
            return [self._number(round(time / spec.time_unit, 6))]
        text = moment.strftime(spec.time_format or "%Y-%m-%d %H:%M:%S.%f")
        return text.split(" ", len(self.clock) - 1)

    def _cell(self, name: str, value: float) -> str:
        column = self.spec.numbers[name]
        if math.isnan(value):
            return "inf" if name in self.spec.hold else ""  # a blank would be held
        if value == column.other_words:
            return "other"
        return self.words.get(name, {}).get(value) or self._number(value)

    def _number(self, value: float) -> str:
        return repr(value).replace(".", self.spec.layout.decimal or ".")
