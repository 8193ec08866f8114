"""Where each reading and lever stands in a state that holds their past."""

from dataclasses import dataclass, replace
from functools import cached_property


@dataclass(frozen=True)
class Past:
    """A state is the readings, newest first, and then the levers' earlier positions likewise."""

    readings: tuple[str, ...]
    levers: tuple[str, ...]
    earlier_readings: int = 0
    earlier_levers: int = 0

    @staticmethod
    def of(names: list[str], levers: list[str]) -> Past:
        """The past that a state with these columns holds."""
        known = set(names)
        now = tuple(name for name in names if not name.endswith("]") or not _age(name).isdigit())
        past = Past(now, tuple(levers), _depth(now, known), _depth(tuple(levers), known))
        return past if past.names == names else Past(tuple(names), tuple(levers))

    @cached_property
    def names(self) -> list[str]:
        ages = range(1, self.earlier_readings + 1), range(1, self.earlier_levers + 1)
        groups = zip((self.readings, self.levers), ages, strict=True)
        earlier = [f"{name}[-{age}]" for names, own in groups for age in own for name in names]
        return [*self.readings, *earlier]

    @property
    def depths(self) -> tuple[int, int]:
        return self.earlier_readings, self.earlier_levers

    @property
    def levers_start(self) -> int:
        return len(self.readings) * (self.earlier_readings + 1)

    def at_least(self, readings: int, levers: int) -> Past:
        readings, levers = max(readings, self.earlier_readings), max(levers, self.earlier_levers)
        return replace(self, earlier_readings=readings, earlier_levers=levers)

    def places_in(self, wider: Past) -> list[int]:
        """Of its columns, in a state that reaches further back, or has more readings after its."""
        width, own = len(wider.readings), range(len(self.readings))
        readings = [age * width + i for age in range(self.earlier_readings + 1) for i in own]
        start = wider.levers_start
        return [*readings, *range(start, start + len(self.levers) * self.earlier_levers)]


def _age(name: str) -> str:
    return name[:-1].rpartition("[-")[2] if "[-" in name else ""


def _depth(columns: tuple[str, ...], known: set[str]) -> int:
    depth = 0
    while columns and f"{columns[0]}[-{depth + 1}]" in known:
        depth += 1
    return depth
