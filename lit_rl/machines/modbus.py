"""Modbus TCP, through pymodbus."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pymodbus.client import ModbusTcpClient

from lit_rl.machines.connection import HEARTBEATS, LONGEST_TIMEOUT, require_tags

TABLES = {
    "holding": "read_holding_registers",
    "input": "read_input_registers",
    "coil": "read_coils",
    "discrete": "read_discrete_inputs",
}
TYPES = ("int16", "uint16", "int32", "uint32", "float32", "float64")


@dataclass(frozen=True)
class Register:
    """Its value is `scale * stored + offset`. Addresses count from 0."""

    address: int
    table: str = "holding"
    type: str | None = None
    scale: float = 1.0
    offset: float = 0.0
    word_order: Literal["big", "little"] | None = None

    @staticmethod
    def of(name: str, tag: Any, use: str) -> Register:
        """Nothing is assumed that could turn one number into another."""
        tag = tag.get(use, tag) if isinstance(tag, dict) else {"address": tag}
        own = Register(**tag)
        for holds, needs in (
            (own.address in range(2**16), "an `address` from 0 to 65535"),
            (own.table in TABLES, f"a `table` among {', '.join(TABLES)}"),
            (use == "read" or own.table in ("holding", "coil"), "a table that can be written"),
            (own.is_bit or own.type in TYPES, f"a `type` among {', '.join(TYPES)}"),
            (isinstance(own.scale, int | float) and own.scale, "a `scale` that is not 0"),
            (isinstance(own.offset, int | float), "an `offset` that is a number"),
        ):
            if not holds:
                raise ValueError(f"{name} needs {needs}")
        if own.count > 1 and own.word_order not in ("big", "little"):
            raise ValueError(
                f"{name} needs a `word_order`: big if the high word is first, or little"
            )
        return own

    @property
    def is_bit(self) -> bool:
        return self.table in ("coil", "discrete")

    @property
    def count(self) -> int:
        return 1 if self.is_bit else self.form[0].value[1]

    @property
    def form(self) -> tuple[Any, Literal["big", "little"]]:
        return ModbusTcpClient.DATATYPE[str(self.type).upper()], self.word_order or "big"


class Modbus:
    """A tag is a `Register`'s keys or, for a lever with its own sensor, {read: …, write: …}."""

    def __init__(
        self,
        host: str,
        tags: dict[str, Any],
        port: int = 502,
        device: int = 1,
        heartbeat: int | None = None,
        timeout: float = LONGEST_TIMEOUT,
        levers: Sequence[str] = (),
    ) -> None:
        require_tags(tags, levers)
        self.sensors = {name: Register.of(name, tag, "read") for name, tag in tags.items()}
        self.targets = {name: Register.of(name, tags[name], "write") for name in levers}
        pulse = {"address": heartbeat, "type": "uint16"}
        self.heartbeat = None if heartbeat is None else Register.of("heartbeat", pulse, "write")
        self.device, self.beat = device, 0
        logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # each failure is raised too
        self.client = ModbusTcpClient(host, port=port, timeout=timeout, retries=0)

    def read(self) -> dict[str, float]:
        return {name: self._read(register) for name, register in self.sensors.items()}

    def write(self, levers: dict[str, float]) -> None:
        refused = None
        for name, value in levers.items():
            try:
                self._write(name, self.targets[name], value)
            except ValueError as error:  # the others may be what makes the plant safe
                refused = error
        if refused:
            raise refused
        if self.heartbeat:
            self.beat = self.beat % HEARTBEATS + 1
            self._write("the heartbeat", self.heartbeat, self.beat)

    def close(self) -> None:
        self.client.close()

    def _read(self, register: Register) -> float:
        answer = self._ask(TABLES[register.table], register.address, count=register.count)
        if answer.isError():
            return float("nan")
        if register.is_bit:
            return float(answer.bits[0])
        stored: Any = self.client.convert_from_registers(answer.registers, *register.form)
        return register.scale * stored + register.offset

    def _write(self, name: str, register: Register, value: float) -> None:
        if register.is_bit:
            answer = self._ask("write_coil", register.address, bool(value))
        else:
            stored = (value - register.offset) / register.scale
            stored = stored if "float" in str(register.type) else round(stored)
            try:
                words = self.client.convert_to_registers(stored, *register.form)
            except Exception as error:
                raise ValueError(f"{value:g} does not fit the {register.type} of {name}") from error
            answer = self._ask("write_registers", register.address, words)
        if answer.isError():
            raise ValueError(f"{name} was refused with Modbus exception {answer.exception_code}")

    def _ask(self, request: str, *arguments: Any, **options: Any) -> Any:
        try:
            return getattr(self.client, request)(*arguments, **options, device_id=self.device)
        except BaseException:
            self.client.close()  # a late answer must not be taken for the next one's
            raise
