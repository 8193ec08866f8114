"""One random log, in any shape and spelling, gives the transitions that were written.

A refusal must name a key, and the log must then be read rightly with that key.
"""

import json
import random
import re
import zipfile
from compression import bz2, gzip, lzma, zstd
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from lit_rl.errors import UserError
from lit_rl.logs import read_log

SIGNALS = {"temp": 2, "speed": 0, "valve": 1}  # and their decimals
PACKERS = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}
DATES = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d-%b-%Y"]
CLOCKS = ["%H:%M:%S", "%H:%M:%S.%f", "%I:%M:%S %p"]
BERLIN = ZoneInfo("Europe/Berlin")


def make_log(rng):
    """Rows of (time, values, is the temperature good), and their transitions."""
    step = timedelta(seconds=rng.choice([10, 60, 900]))
    # The clocks go forward in Berlin at 01:00 UTC on 29 March.
    now = datetime(2026, *rng.choice([(3, 2, 23), (3, 29, 0), (12, 31, 22)]), 58, tzinfo=UTC)
    rows, transitions = [], []
    for _ in range(rng.randint(1, 3)):
        speed, valve, before = rng.choice([5, 780, 990]), None, None
        for i in range(rng.choice([6, 25, 25, 230])):
            if valve is None or rng.random() < 0.3:
                valve = rng.randrange(1000) / 10
            temp = rng.randrange(-5000, 200_000) / 100
            good = i < 2 or rng.random() > 0.05
            rows.append((now, {"temp": temp, "speed": speed + i, "valve": valve}, good, i == 0))
            if good and before:
                transitions.append([*before, temp, speed + i])
            before = good and [temp, speed + i, valve]
            now += step
        now += step * rng.choice([10, 200])
    return rows, np.float32(transitions)


class Writer:
    """One choice of everything that a file's writer may choose."""

    def __init__(self, rng, folder):
        self.rng, self.folder = rng, folder
        self.suffix = rng.choice([*[".csv"] * 6, ".xlsx", ".parquet"])
        self.text = self.suffix == ".csv"
        self.suffix += rng.choice([*[""] * 10, *PACKERS, ".zip"]) if self.text else ""
        self.separator, self.decimal = rng.choice(
            [",.", ",.", ",,", ";,", ";.", "\t.", "\t,", "|."]
        )
        self.thousands = rng.choice(["", "", {".": ",", ",": "."}[self.decimal], " ", "'"])
        self.unit = rng.choice(["", "", "", " °C", "K", " m3/h"])
        self.date, self.clock = rng.choice(DATES), rng.choice(CLOCKS)
        kinds = ["text", "text", "split", "zone", "offset", "digits", "24", 1, 10**3, 10**6, 10**9]
        self.time = rng.choice(kinds if self.text else [*kinds, *["native"] * 5])
        self.time_names = ["date", "time"] if self.time == "split" else ["time"]
        self.settling = {"decimal": self.decimal, "separator": self.separator}
        clock = "%H:%M:%S" if self.time in ("24", "zone") else self.clock.replace(".%f", "%.f")
        self.settling["time_format"] = f"{self.date} {clock}"

    def times(self, time):
        local = time.astimezone(BERLIN)
        match self.time:
            case "split":
                return [time.strftime(self.date), time.strftime(self.clock)]
            case "zone":
                return [local.strftime(f"{self.date} %H:%M:%S %Z")]
            case "offset":
                return [local.isoformat()]
            case "digits":
                return [int(f"{time:%Y%m%d%H%M%S}")]
            case "24" if f"{time:%H%M%S}" == "000000":
                return [(time - timedelta(1)).strftime(f"{self.date} 24:00:00")]
            case "24":
                return [time.strftime(f"{self.date} %H:%M:%S")]
            case "native":
                return [time.replace(tzinfo=None)]
            case int(per_second):
                return [int(time.timestamp()) * per_second]
        return [time.strftime(f"{self.date} {self.clock}")]

    def number(self, name, value):
        if not self.text:
            return float(value)
        marks = str.maketrans({",": self.thousands, ".": self.decimal})
        return f"{value:,.{SIGNALS[name]}f}".translate(marks) + self.unit * (name == "temp")

    def save(self, stem, header, rows):
        rng, path = self.rng, self.folder / (stem + self.suffix)
        header = list(map(rng.choice([str, str.upper, str.title]), header))
        if self.suffix == ".parquet":
            table = pl.DataFrame(rows, header, orient="row", infer_schema_length=None)
            return table.write_parquet(path)
        top = [*rng.choice([[], [], [["Line 4 export"], []]]), header]
        if self.suffix == ".xlsx":
            with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
                sheet = book.add_worksheet()
                for i, row in enumerate([*top, *rows]):
                    sheet.write_row(i, 0, row)
            return None
        cut, quoted = rng.randrange(1, len(rows) + 1), rng.random() < 0.2
        rows = [*top, *rows[:cut], *rng.choice([[], [], [[]], top]), *rows[cut:]]
        cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
        lines = [
            self.separator.join(f'"{x}"' if quoted or self.separator in x else x for x in row)
            for row in cells
        ]
        content = rng.choice(["\n", "\r\n"]).join([*lines, ""])
        content = content.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))
        if path.suffix == ".zip":
            with zipfile.ZipFile(path, "w") as archive:
                return archive.writestr("export.csv", content)
        packer = PACKERS.get(path.suffix)
        return path.write_bytes(packer.compress(content) if packer else content)


def write_log(rng, folder, rows):
    """Returns the spec, and the keys that would settle a doubt."""
    writer, shape = Writer(rng, folder), rng.choice(["wide", "tags", "sensors", "named files"])
    spec = {"files": f"*{writer.suffix}", "observations": ["temp", "speed"]}
    spec |= {"actions": {"valve": [0, 100]}, "time": rng.choice([writer.time_names, "time"])}
    on_change = rng.random() < 0.5
    outage = rng.choice(["quality", "number", "word" if writer.text else "number"])
    spec |= {"hold": ["valve", "temp"][: rng.randint(1, 2)]} if on_change else {}
    spec |= {} if outage == "quality" else {"missing": [-9999, "I/O Timeout"]}
    late = timedelta(seconds=rng.choice([-2, 0, 2]) * (shape != "wide"))
    samples, valve = [], None  # (row, name, time, cell, quality)
    for row, (time, values, good, first) in enumerate(rows):
        for name, value in values.items():
            if name == "valve" and on_change and value == valve and not first:
                continue
            cell, bad = writer.number(name, value), name == "temp" and not good
            if bad and outage != "quality":
                cell = writer.number(name, -9999) if outage == "number" else "I/O Timeout"
            quality = ["Bad" if bad else "Good"] * (outage == "quality")
            samples.append(
                (row, name, writer.times(time + late * (name == "valve")), cell, quality)
            )
        valve = values["valve"]
    time, quality = writer.time_names, ["quality"] * (outage == "quality")
    if shape == "wide":
        table = {}
        for row, name, when, cell, word in samples:
            cells = table.setdefault(row, [*when, None, None, None, *word])
            cells[len(time) + list(SIGNALS).index(name)] = cell
        writer.save("log", [*time, *SIGNALS, *(f"temp {x}" for x in quality)], [*table.values()])
    elif shape == "tags":
        samples.sort(key=rng.choice([lambda x: x[0], lambda x: -x[0], lambda x: x[1]]))
        table = [[name, *when, cell, *word] for _, name, when, cell, word in samples]
        writer.save("log", ["tag", *time, "value", *quality], table)
        spec |= {"tag": "tag", "value": "value"}
    else:
        for name in SIGNALS:
            table = [[*when, cell, *word] for _, x, when, cell, word in samples if x == name]
            writer.save(name, [*time, name if shape == "sensors" else "value", *quality], table)
        spec |= {"join": "time"} if shape == "sensors" else {"value": "value"}
    return spec, writer.settling


def read_back(seed, folder):
    """Checks the transitions, and returns the keys that were asked for."""
    rng = random.Random(seed)
    rows, written = make_log(rng)
    spec, settling = write_log(rng, folder, rows)
    asked = []
    while True:
        (path := folder / "spec.yaml").write_text(json.dumps(spec))
        try:
            log = read_log(path)
            break
        except UserError as refusal:
            named = re.search(r"`(\w+):", str(refusal))
            if not named or named[1] not in settling:
                raise
            spec[named[1]] = settling.pop(named[1])
            asked.append(named[1])
    np.testing.assert_array_equal(
        np.c_[log.observations, log.actions, log.next_observations], written
    )
    return asked


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_any_shape_and_spelling_gives_the_transitions_written(tmp_path_factory, first_seed):
    seeds = range(first_seed, first_seed + 50)
    asked = [read_back(seed, tmp_path_factory.mktemp(f"seed{seed}-")) for seed in seeds]
    assert sum(map(bool, asked)) <= 15  # refusing everything would not do
