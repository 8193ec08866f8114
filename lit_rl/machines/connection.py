"""What a connection to a machine gives, and making the one that a spec names."""

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable

from lit_rl.errors import UserError
from lit_rl.logs.spec.spec import Spec
from lit_rl.plugins import make_plugin

OURS = {"OpcUa": ("opcua", "asyncua"), "Modbus": ("modbus", "pymodbus")}
TIMEOUT_SHARE = 0.3  # of a period, in which a read, a write and the fallback's write may all fail
LONGEST_TIMEOUT = 10.0  # seconds
HEARTBEATS = 30_000  # fits a signed 16-bit register


@runtime_checkable
class Connection(Protocol):
    def read(self) -> dict[str, float]:
        """The readings, and where the levers really are. NaN for one that is not to be trusted."""

    def write(self, levers: dict[str, float]) -> None:
        """Raises if any of them was not set."""

    def close(self) -> None: ...


def connect(spec: Spec, period: float | None) -> Connection:
    plugin = dict(spec.connect or {})
    if ours := OURS.get(name := plugin.get("class_path", "")):
        plugin["class_path"] = f"{__package__}.{ours[0]}.{name}"
    offered: dict[str, Any] = {
        "timeout": min(TIMEOUT_SHARE * (period or LONGEST_TIMEOUT), LONGEST_TIMEOUT),
        "folder": spec.path.parent,
        "levers": list(spec.actions),
    }
    try:
        return make_plugin(f"{spec.path}, `connect:`", plugin, Connection, **offered)
    except UserError as error:
        if ours and isinstance(error.__cause__, ImportError):
            raise UserError(f"{name} needs {ours[1]}: install the `{ours[0]}` extra.") from error
        raise


def require_tags(tags: dict[str, Any], levers: Iterable[str]) -> None:
    if lacking := [name for name in levers if name not in tags]:
        raise ValueError(f"`tags` lacks the lever {lacking[0]}")
