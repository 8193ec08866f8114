"""A straight line with small networks for what it misses, and versions of it that fit as well."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

BATCH = 256
CHECK_EVERY = 100  # updates
PATIENCE = 4  # checks without a gain
DRAWS = 48
# Ridges, in units of each input's variance. A lever whose own movement is under the root of its
# ridge, a hundredth of all its movement, shows nothing.
READING_RIDGE, LEVER_RIDGE = 1e-7, 1e-4
UNIT_RIDGES = (1e-6, 1e-4, 1e-2, 1.0, 100.0)
# On the levers. Networks then bend in them only if they must, and so err less between and beyond
# the settings that a state has been seen with.
GENTLE = 0.1
OUTLIER = 5.0  # deviations
BIAS_SHARE = 1 / 30  # of the members' squared disagreement, taken to lie along any one direction


class Worlds(NamedTuple):
    """Versions of a fit. Each is one member, moved by a multiple of one draw from its doubt."""

    member: Tensor
    draw: Tensor
    size: Tensor

    @staticmethod
    def every(members: int, draws: int) -> Worlds:
        """Each member as it was fitted, and then with so many draws."""
        member = torch.arange(members).repeat_interleave(draws + 1)
        sizes = torch.arange(draws + 1).clamp(max=1).float().repeat(members)
        return Worlds(member, torch.arange(len(member)) % DRAWS, sizes)


AS_FITTED = Worlds.every(members=1, draws=0)


class Versions(NamedTuple):
    """One function for each world, from (worlds, rows, inputs) to (worlds, rows, outputs)."""

    middle: Tensor
    first: Tensor  # the first hidden layer, and beside it the straight line
    first_bias: Tensor
    second: Tensor
    second_bias: Tensor
    last: Tensor

    def __call__(self, inputs: Tensor) -> Tensor:
        both = torch.baddbmm(self.first_bias, inputs - self.middle, self.first)
        hidden, line = both.split_with_sizes(self.last.shape[1:], 2)
        hidden = F.silu(torch.baddbmm(self.second_bias, F.silu(hidden), self.second))
        return torch.baddbmm(line, hidden, self.last)

    def on_shared(self, inputs: Tensor) -> Tensor:
        """Where neighbouring worlds share their rows, without a copy of those for each."""
        worlds = range(len(self.last))
        each = (Versions(self.middle, *(part[i, None] for part in self[1:])) for i in worlds)
        rows = (inputs[i * len(inputs) // len(worlds), None] for i in worlds)
        return torch.cat([one(own) for one, own in zip(each, rows, strict=True)])


class Units:
    """Several networks of two hidden layers, trained side by side."""

    def __init__(
        self, members: int, sizes: tuple[int, int, int], rng: torch.Generator, thrift: float = 0.0
    ) -> None:
        """`thrift` is a price on the use of each input, so that it does without those it can."""
        self.thrift = thrift
        inputs, width, outputs = sizes

        def layer(rows: int, columns: int, size: float) -> list[Tensor]:
            weight = torch.randn(members, rows, columns, generator=rng) * size / rows**0.5
            return [weight, torch.randn(members, 1, columns, generator=rng) * size / 2]

        self.weights = layer(inputs, width, 1) + layer(width, width, 1.4) + layer(width, outputs, 0)

    def hidden(self, x: Tensor) -> Tensor:
        first, first_bias, second, second_bias, *_ = self.weights
        x = F.silu(torch.baddbmm(first_bias, x.expand(len(first), -1, -1), first))
        return F.silu(torch.baddbmm(second_bias, x, second))

    def error(self, x: Tensor, y: Tensor) -> Tensor:
        guess = torch.baddbmm(self.weights[5], self.hidden(x), self.weights[4])
        error = F.smooth_l1_loss(guess, y.expand_as(guess))
        return error + self.thrift * self.use().sum() if self.thrift else error

    def use(self) -> Tensor:
        """Of each input."""
        return self.weights[0].norm(dim=2).mean(0)

    def train(
        self, x: Tensor, y: Tensor, checked: Tensor, updates: int, rng: torch.Generator
    ) -> None:
        """The rate falls when the checked rows stop gaining, and the best weights are kept."""
        updates = min(updates, max(3 * CHECK_EVERY, len(x) // 2))  # a small log is soon learned
        rows, judges = (~checked).nonzero()[:, 0], checked.nonzero()[:, 0]
        judges = judges[:: 1 + len(judges) // 3000]
        best, kept, stalled, rate = self.error(x[judges], y[judges]), self.weights, 0, 1e-2
        self.weights = [weight.clone().requires_grad_() for weight in self.weights]
        optimizer = torch.optim.Adam(self.weights, betas=(0.9, 0.99), fused=True)
        for done in range(0, updates, CHECK_EVERY):
            optimizer.param_groups[0]["lr"] = rate * min(1, 2 * (1 - done / updates)) ** 2
            shape = CHECK_EVERY, len(kept[0]), BATCH
            picks = rows[torch.randint(len(rows), shape, generator=rng)]
            with torch.enable_grad():
                for inputs, targets in zip(x[picks], y[picks], strict=True):
                    optimizer.zero_grad()
                    self.error(inputs, targets).backward()
                    optimizer.step()
            error = self.error(x[judges], y[judges])
            stalled, rate = (0, rate) if error < 0.997 * best else (stalled + 1, rate * 0.6)
            if error < best:
                best, kept = error, [weight.detach().clone() for weight in self.weights]
            if stalled == PATIENCE:
                break
        self.weights = kept


def standardise(inputs: Tensor, floor: Tensor | float = 0.0) -> tuple[Tensor, Tensor, Tensor]:
    """With a last column of ones. Also the mean, and the factor, which is 0 where nothing moves."""
    mean = inputs.double().mean(0).float()
    deviation = (inputs - mean).double().square().mean(0).sqrt().float().clamp(min=floor)
    factor = torch.where(deviation > 1e-7 * mean.abs() + 1e-30, 1 / deviation, 0)
    return F.pad((inputs - mean) * factor, (0, 1), value=1.0), mean, factor


def moments(x: Tensor, y: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The weighted means of x xᵀ and x yᵀ."""
    products = torch.zeros(x.shape[1], x.shape[1] + y.shape[1], dtype=torch.float64)
    for part, target, own in zip(x.split(4096), y.split(4096), weights.split(4096), strict=True):
        both = torch.cat([part, target], 1).double()
        products.addmm_((part * own.double()[:, None]).T, both)
    return (products / weights.sum()).split([x.shape[1], y.shape[1]], 1)  # type: ignore[return-value]


def trust(errors: Tensor) -> Tensor:
    """Less for a row that is far off in any output, as when a set point jumps."""
    weights = torch.ones(len(errors))
    for _ in range(3):
        spread = (weights @ errors.square() / weights.sum()).sqrt() + 1e-4
        weights = (OUTLIER / (errors.abs() / spread).amax(1)).clamp(max=1).square()
    return weights


def ridges(is_lever: Tensor) -> Tensor:
    return F.pad(torch.where(is_lever, LEVER_RIDGE, READING_RIDGE).double(), (0, 1), value=1e-12)


def off_the_line(x: Tensor, y: Tensor, is_lever: Tensor) -> Tensor:
    """What a robust straight line misses."""
    errors = torch.zeros_like(y)
    for _ in range(2):
        gram, products = moments(x, y, trust(errors))
        errors = y - x @ torch.linalg.solve(gram + ridges(is_lever).diag(), products).float()
    return errors


def checked_rows(count: int) -> Tensor:
    """An eighth of them, in blocks, since a row is much like its neighbours."""
    return torch.arange(count) // max(1, min(53, count // 64)) % 8 == 3


class Regression:
    """The networks give features. The last layer, over those and the inputs, is solved exactly.

    That also tells how far each of its weights could be moved, and the log still be fitted.
    """

    @torch.no_grad()
    def __init__(
        self,
        inputs: Tensor,
        targets: Tensor,
        lever_spans: Tensor,
        summary: Tensor,
        members: int,
        updates: int,
        rng: torch.Generator,
        width: int = 48,
        wary: bool = False,
    ) -> None:
        """`lever_spans` is 0 for an input that is no lever. The networks see `inputs @ summary`.

        What no row shows of a lever's effect counts as unknown. If it is `wary`, so does that of
        every input, which in a model that feeds on its own outputs would run away.
        """
        is_lever = lever_spans > 0
        self.is_open = is_lever | wary
        # A lever that never moved must count as one whose effect is unknown, and not as absent.
        x, self.middle, self.factor = standardise(inputs, 1e-3 * lever_spans)
        y, mean, factor = standardise(targets)
        y, self.mean, self.size = y[:, :-1], mean, torch.where(factor > 0, 1 / factor, 0)
        self.summary = summary * standardise(x[:, :-1] @ summary, 0.02)[2]
        self.summary[is_lever] *= GENTLE
        seen, checked = x[:, :-1] @ self.summary, checked_rows(len(x))
        rest = off_the_line(x, y, self.is_open)
        rest = rest / (trust(rest) @ rest.square() / len(rest)).sqrt().clamp(min=3e-3)
        self.units = Units(members, (seen.shape[1], width, y.shape[1]), rng)
        self.units.train(seen, rest, checked, updates, rng)
        features = [torch.cat([x, own], 1) for own in self.units.hidden(seen)]
        fits = [self._solve(own, y, checked) for own in features]
        self.last = torch.stack([last for last, *_ in fits])
        guesses = torch.stack([own @ last for own, last in zip(features, self.last, strict=True)])
        self.errors = y - guesses.mean(0)
        weights = trust(self.errors)
        noise = moments(self.errors, y[:, :0], weights)[0] / len(x)
        apart = (guesses - guesses.mean(0)).flatten(0, 1)
        bias = (
            moments(apart, apart[:, :0], weights.repeat(members))[0] * members / max(1, members - 1)
        )
        roots = _root(noise + BIAS_SHARE * bias), _root(moments(y, y[:, :0], weights)[0])
        self.doubt = torch.stack([self._draw(gram, ridge, *roots, rng) for _, gram, ridge in fits])

    def _solve(self, features: Tensor, y: Tensor, checked: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each output leans on the networks as far as the checked rows bear them out."""
        line = ridges(self.is_open)
        options = [F.pad(line, (0, features.shape[1] - len(line)), value=r) for r in UNIT_RIDGES]

        def solved(weights: Tensor) -> tuple[Tensor, Tensor]:
            gram, products = moments(features, y, weights)
            lasts = [torch.linalg.solve(gram + ridge.diag(), products) for ridge in options]
            return torch.stack(lasts).float(), gram

        lasts, _ = solved((~checked).float())
        weights = trust(y - features @ lasts[1])
        lasts, _ = solved(weights * ~checked)
        errors = weights[checked] @ (y[checked] - features[checked] @ lasts).square()
        # The stiffest that is as good as any, within the noise.
        good = errors <= errors.amin(0) * (1 + 4 / checked.sum())
        chosen = (good * torch.arange(len(options))[:, None]).amax(0)
        lasts, gram = solved(weights)
        last = lasts.gather(0, chosen.expand(1, *lasts.shape[1:]))[0]
        return last, gram, options[int(chosen.min())]

    def _draw(
        self, gram: Tensor, ridge: Tensor, noise: Tensor, effects: Tensor, rng: torch.Generator
    ) -> Tensor:
        """How the last layer would differ on other noise, and if levers did what no row shows."""
        shape = 2, DRAWS, len(gram), len(noise)
        chance, unseen = torch.randn(shape, generator=rng, dtype=torch.float64)
        unshown = ridge * F.pad(self.is_open, (0, len(ridge) - len(self.is_open)))
        pushes = _root(gram) @ chance @ noise + unshown[:, None] * unseen @ effects
        return (torch.linalg.inv(gram + ridge.diag()) @ pushes).float()

    def silence(self, outputs: Tensor) -> None:
        self.size, self.mean = self.size * ~outputs, self.mean * ~outputs

    def versions(self, worlds: Worlds) -> Versions:
        member, inputs = worlds.member, len(self.middle)
        moved = self.doubt[member, worlds.draw] * worlds.size[:, None, None]
        line, bias, last = ((self.last[member] + moved) * self.size).tensor_split(
            [inputs, inputs + 1], 1
        )
        first, first_bias, second, second_bias = (own[member] for own in self.units.weights[:4])
        return Versions(
            self.middle,
            torch.cat([self.summary @ first, line], 2) * self.factor[:, None],
            torch.cat([first_bias, bias + self.mean], 2),
            second,
            second_bias,
            last.contiguous(),
        )


def _root(covariance: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(covariance)
    return vectors * values.clamp(min=0).sqrt() @ vectors.T
