"""Finding what a function's Python reads, so that a trace of it is used only while that stays.

One call is watched. In each frame, every attribute that the code names is followed from the
frame's own variables. That finds more than is really read, which at worst costs a trace.
"""

import dis
import operator
import sys
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, ValuesView
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cache, partial
from itertools import chain
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

LONGEST = 256  # items of a list or a dict
CONSTANTS = (type(None), int, float, complex, str, bytes, range, slice, frozenset, Enum, Tensor)
PURE_LIBRARIES = {"torch", "builtins", "math", "operator", "_operator", "functools", "itertools"}
PURE_LIBRARIES |= {"typing", "contextlib", "collections", "dataclasses"}
ESCAPES = {"numpy", "tolist", "item", "print", "breakpoint", "open"}  # a trace would not see them


class Untraceable(Exception):
    """A trace could give other numbers than the Python does. The message ends a sentence."""


class Reads:
    """`trusted` are the names of modules, besides torch's own, whose frames need no watching."""

    def __init__(self, tensors: Iterable[Tensor], trusted: tuple[str, ...] = ()) -> None:
        self.trusted = trusted
        self.libraries: set[str] = set()  # whose code was watched
        self.tensors = {id(tensor): tensor for tensor in tensors}  # which a call may change
        self._saved: dict[int, Tensor] | None = None
        self._noted: dict[int, tuple[Any, dict[Any, Any]]] = {}  # each owner, and what it held
        self._sized: dict[int, tuple[Any, Any]] = {}  # collections, and copies of them
        self._addresses: dict[int, tuple[Tensor, int]] = {}  # `tensor.data = …` moves one
        self._settle()

    def _settle(self) -> None:
        """Lay out the check, which runs at every call, as a few loops in C."""
        noted = [own for own in self._noted.values() if own[1]]
        self._getters = [partial(_getter(owner, *held), owner) for owner, held in noted]
        self._values = [x for _, held in noted for x in (*held.values(), next(iter(held.values())))]
        self._collections = [owner for owner, _ in self._sized.values()]
        self._placed = [tensor for tensor, _ in self._addresses.values()]
        self._numbers = [len(copy) for _, copy in self._sized.values()]
        self._numbers += [address for _, address in self._addresses.values()]

    def hold(self) -> bool:
        if [*map(len, self._collections), *map(Tensor.data_ptr, self._placed)] != self._numbers:
            return False
        try:
            now = chain.from_iterable(map(operator.call, self._getters))
            return all(map(operator.is_, now, self._values, strict=True))
        except KeyError, AttributeError:
            return False

    def changed(self) -> Any:
        """The name of something that does not hold."""
        for owner, held in self._noted.values():
            for key, value in held.items():
                with suppress(LookupError, AttributeError):
                    if _getter(owner, key)(owner)[0] is not value:
                        return key
        return "a collection or a tensor's data"

    @contextmanager
    def rehearsing(self, gpus: list[torch.device]) -> Iterator[None]:
        """Whatever is done inside to the tensors and to torch's generators is undone."""
        self._saved = {key: tensor.detach().clone() for key, tensor in self.tensors.items()}
        try:
            with torch.random.fork_rng(devices=gpus):
                yield
        finally:
            # Newest first: one that was met on the way may share its memory with an earlier one.
            for key, values in reversed(self._saved.items()):
                # An expanded tensor takes no copy, and cannot have been changed in place either.
                if not torch.equal(self.tensors[key], values):
                    self.tensors[key].detach().copy_(values)
            self._saved = None

    def watch(self, call: Callable[[], Any]) -> None:
        """Make the call, while `rehearsing`. If it sets anything, that is put back and refused."""
        profiler = sys.getprofile()
        sys.setprofile(self._on_event)
        try:
            call()
        finally:
            sys.setprofile(profiler)
            self._settle()
            if not self.hold():
                name = self.changed()
                self._put_back()
                raise Untraceable(f"sets {name}")

    def note(self, owner: Any, key: Any) -> Any:
        """Hold an item of a list or a mapping, or an attribute of a class."""
        value, _ = _getter(owner, key)(owner)
        self._noted.setdefault(id(owner), (owner, {}))[1].setdefault(key, value)
        return value

    def _note_size(self, owner: list | dict) -> None:
        if id(owner) not in self._sized:
            self._sized[id(owner)] = owner, owner.copy()

    def _put_back(self) -> None:
        for owner, copy in self._sized.values():
            owner.clear()
            (owner.extend if isinstance(owner, list) else owner.update)(copy)
        for owner, held in self._noted.values():
            for key, value in held.items():
                (setattr if isinstance(owner, type) else operator.setitem)(owner, key, value)

    def _on_event(self, frame: FrameType, event: str, value: Any) -> None:
        if event == "return" and frame.f_back and self._is_watched(frame.f_back):
            if not isinstance(value, Iterator):
                self._follow(value, _names(frame.f_back.f_code)[0], set())
        elif event == "call" and self._is_watched(frame):
            code, variables, seen = frame.f_code, frame.f_locals, set[int]()
            names, global_names = _names(code)
            self.libraries.add(frame.f_globals.get("__name__", "").partition(".")[0])
            for name in global_names & frame.f_globals.keys():
                self._follow_kept(self.note(frame.f_globals, name), names, seen)
            for name in set(code.co_freevars) - {"__class__"}:
                self._follow_kept(self.note(variables, name), names, seen)
            for name, own in variables.items():
                if name != ".0":  # the iterator of a generator expression
                    self._follow(own, names, seen)

    def _is_watched(self, frame: FrameType) -> bool:
        module = frame.f_globals.get("__name__", "")
        if (library := module.partition(".")[0]) == "torch":  # a layer's settings may be changed
            return module.startswith("torch.nn.modules.") and frame.f_code.co_name == "forward"
        ours = module.startswith((__package__, *self.trusted, "namedtuple_"))
        return not ours and library not in sys.stdlib_module_names

    def _follow_kept(self, value: Any, names: frozenset[str], seen: set[int]) -> None:
        if isinstance(value, Tensor) and not value.grad_fn:
            assert self._saved is not None
            self._addresses.setdefault(id(value), (value, value.data_ptr()))
            if id(value) not in self.tensors:
                self.tensors[id(value)], self._saved[id(value)] = value, value.detach().clone()
        self._follow(value, names, seen)

    def _follow(self, value: Any, names: frozenset[str], seen: set[int]) -> None:
        if isinstance(value, CONSTANTS) or id(value) in seen:
            return
        seen.add(id(value))
        for inner in self._parts(value, names):
            self._follow_kept(inner, names, seen)

    def _parts(self, value: Any, names: frozenset[str]) -> list[Any]:
        match value:
            case tuple() | ValuesView() | KeysView() | ItemsView():
                return list(value)
            case list() | dict() if len(value) <= LONGEST:
                self._note_size(value)
                keys = range(len(value)) if isinstance(value, list) else value
                return [self.note(value, key) for key in keys]
            case MethodType():
                return [value.__self__]
            case partial():
                return [value.func, *value.args, *value.keywords.values()]
            case ModuleType() if not _is_pure(value.__name__):
                return [self.note(vars(value), name) for name in names & vars(value).keys()]
            case FunctionType() if not _is_pure(value.__module__):
                return []  # its own frame is watched
            case type():
                return [] if _is_pure(value.__module__) else self._of_class(value, names)
            case ModuleType() | FunctionType():
                return []
            case BuiltinFunctionType() if value.__module__ and _is_pure(value.__module__):
                return []
        kind = type(value)
        if not isinstance(value, nn.Module) and _is_pure(kind.__module__):
            if kind.__module__.startswith("torch") and kind is not torch.Generator:
                return []
        elif kind.__new__ is object.__new__ and hasattr(value, "__dict__"):
            holders = [vars(value)]
            if isinstance(value, nn.Module):
                holders += [value._modules, value._parameters, value._buffers]
            self._note_size(holders[0])
            own = [self.note(holder, name) for holder in holders for name in names & holder.keys()]
            return own + self._of_class(kind, names - holders[0].keys())
        raise Untraceable(f"uses a {kind.__name__}, which may change unseen")

    def _of_class(self, kind: type, names: frozenset[str]) -> list[Any]:
        found = {
            name: own[name] for own in map(vars, kind.__mro__[::-1]) for name in names & own.keys()
        }
        return [self.note(kind, name) for name, own in found.items() if not hasattr(own, "__get__")]


def _getter(owner: Any, first: Any, *others: Any) -> Callable[[Any], tuple]:
    """The first is fetched again at the end, so that even one gives a tuple."""
    kind = operator.attrgetter if isinstance(owner, type) else operator.itemgetter
    return kind(first, *others, first)


def _is_pure(module: str | None) -> bool:
    """False for Python that can be watched. NumPy and most of the standard library are refused."""
    library = (module or "").partition(".")[0]
    if library not in PURE_LIBRARIES and (library == "numpy" or library in sys.stdlib_module_names):
        raise Untraceable(f"uses {library}")
    return library in PURE_LIBRARIES


@cache
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """What it may use as an attribute or a key, and as a global."""
    steps = list(dis.get_instructions(code))
    if escapes := ESCAPES.intersection(code.co_names):
        raise Untraceable(f"calls {min(escapes)}")
    if any(step.opname == "IMPORT_NAME" for step in steps):
        raise Untraceable("imports a module")
    texts = (own for own in code.co_consts if isinstance(own, str))
    global_names = (step.argval for step in steps if step.opname.endswith("_GLOBAL"))
    return frozenset([*code.co_names, *texts]), frozenset(global_names)
