"""When a trace is turned into machine code."""

from torch import Tensor

from lit_rl.accelerate.compiled import Compiler
from lit_rl.accelerate.recording import Function

# Compiled results differ by rounding, so for a run to repeat they must begin at a fixed update.
# These take about as long as compiling does, which goes on beside them.
LONG_RUN = 40_000
HEAD_START = 0.025  # of those, by which a run has shown that it goes on
PATIENCE = 3  # changes of a setting, after which it is not compiled again for each value


class CompileChoice:
    """True insists on compiling, False never does, and None does once a run is long."""

    def __init__(self, compile: bool | None, compiler: Compiler) -> None:
        self.insists, self.compiler = bool(compile), compiler
        self.patience = PATIENCE * (compile is None)
        self.prepares = self.compiles = False

    @property
    def is_due(self) -> bool:
        return self.insists or (self.compiles and self.patience > 0)

    def setting_changed(self) -> None:
        self.patience -= 1

    def changes_at(self, done: float, planned: float, extendable: bool) -> bool:
        """So many updates of one kind have been made, of so many."""
        before = self.prepares, self.compiles
        if not extendable and planned < 2 * LONG_RUN:  # it would end soon after compiling
            done = 0
        if self.patience > 0:
            self.prepares = planned > LONG_RUN > done >= LONG_RUN * HEAD_START
            self.compiles = done >= LONG_RUN
        return before != (self.prepares, self.compiles)

    def code(self, function: Function, examples: list[Tensor], is_ours: bool) -> Function | None:
        if self.insists:
            return self.compiler.compiled(function, examples)
        # Machine code cannot be proven bit for bit, so a user's own is never compiled unasked.
        if self.patience > 0 and is_ours:
            try:
                if self.compiles:
                    return self.compiler.compiled(function, examples)
                if self.prepares:
                    self.compiler.prepare(function, examples)
            except Exception:  # as without a C++ compiler
                self.patience = 0
        return None
