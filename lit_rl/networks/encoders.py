"""From a raw observation to features."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_rl.accelerate.kernels import takes_planes
from lit_rl.errors import require
from lit_rl.memory import require_memory
from lit_rl.networks.layers import Convolution, Linear
from lit_rl.networks.mlp import BYTES_PER_WEIGHT, MLP
from lit_rl.networks.scaler import Scaler, VectorScaler
from lit_rl.plugins import Plugin, make_plugin

NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # channels, kernel, stride
NATURE_LEAST_SIDE = 36
WAVES = 3
DIM = 64  # bytes that stay below this are counts or flags, and not shades
READING_FEATURES = 128  # beside an image's
PIXEL_FLOOR = 8 / 255  # of the range: keeps a pixel that has hardly moved from being blown up


class VectorEncoder(nn.Module):
    def __init__(
        self, size: int, hidden: Sequence[int], layer_norm: bool, columns: np.ndarray | None = None
    ) -> None:
        super().__init__()
        self.scaler = VectorScaler((size,), columns)
        self.layers = MLP([size, *hidden], layer_norm)
        self.size = hidden[-1]

    def fit(self, obs: Tensor) -> None:
        self.scaler.fit(obs)

    def forward(self, obs: Tensor) -> Tensor:
        return self.layers(self.scaler(obs))


class RowScanner(nn.Module):
    """Reads each row whole and slides along the height, so a lesson at one height holds at all.

    Each filter's answers are summed with a few cosines of the height, which keep roughly where.
    """

    waves: Tensor

    def __init__(self, rows: int, row_size: int, code: int, filters: int, kernel: int) -> None:
        super().__init__()
        self.read = Linear(row_size, code, bias=False)
        self.slide = nn.Conv2d(code, filters, (1, kernel), padding=(0, kernel // 2), bias=False)
        heights = (torch.arange(rows) + 0.5) / rows
        waves = torch.cos(torch.pi * torch.arange(WAVES).outer(heights))
        self.register_buffer("waves", waves, persistent=False)
        self.size = WAVES * filters

    def forward(self, maps: Tensor) -> Tensor:
        rows = maps.flatten(2)
        codes = self.read(rows.flatten(0, 1)).relu().unflatten(0, rows.shape[:2])
        # Laid out as a wide image, which oneDNN does a third faster than a tall one.
        found = self.slide(codes.unsqueeze(1).permute(0, 3, 1, 2)).relu()
        return self.waves @ found.permute(0, 2, 3, 1).squeeze(1)


def shifted(images: Tensor, most: int) -> Tensor:
    """Channels last. What leaves at one side comes in at the other, so each is one plain copy."""
    count, _, width, channels = images.shape
    size, margin = images[0].numel(), most * (width + 1) * channels
    padded = F.pad(images.flatten(1), (margin, margin))
    down, along = torch.randint(2 * most + 1, (2, count), device=images.device)
    starts = torch.arange(count, device=images.device) * padded.shape[1]
    starts = starts + (down * width + along) * channels
    return padded.flatten().unfold(0, size, 1).index_select(0, starts).view(images.shape)


class ImageEncoder(nn.Module):
    """Convolutions on an image with channels first, last or absent. Runs channels-last."""

    def __init__(
        self,
        shape: tuple[int, ...],
        is_bytes: bool,
        convolutions: Sequence[Sequence[int]] | None,
        subtract_background: bool,
        scan_rows: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.channels_first = len(shape) == 3 and shape[0] <= shape[2]
        self.subtract_background = subtract_background
        self.is_bytes = is_bytes
        image = self._channels_last(torch.zeros(1, *shape))[0]
        height, width, channels = image.shape
        side = min(height, width)
        if convolutions is None:
            convolutions = NATURE if side >= NATURE_LEAST_SIDE else [(16, min(3, side), 1)]
        layers: dict[str, nn.Conv2d] = {}
        for layer in convolutions:
            fits = len(layer) == 3 and min(layer) > 0 and layer[1] <= min(height, width)
            expected = f"[channels, kernel, stride] layers that fit a {shape} image"
            require(fits, "model.convolutions", convolutions, expected)
            filters, kernel, stride = layer
            size = BYTES_PER_WEIGHT * filters * channels * kernel**2
            require_memory(size, f"model.convolutions {convolutions}")
            # With no bias the background gives no features, so an update touches few weights.
            convolution = Convolution(
                channels, filters, kernel, stride, bias=not subtract_background
            )
            layers[str(2 * len(layers))] = convolution  # its name in checkpoints
            height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
            channels = filters
        self.layers: Any = nn.ModuleDict(layers)
        first = next(iter(layers.values()), None)
        self.interleaves = self.channels_first and not (first and takes_planes(first, shape[2]))
        self.scaler = Scaler(image.shape, scale=1 / 255)
        if not self.interleaves:  # laid out in memory as the pixels are
            for name, values in self.scaler.named_buffers():
                setattr(self.scaler, name, torch.empty_like(image).copy_(values))
        self.scanner = None
        if scan_rows is not None:
            fits = len(scan_rows) == 3 and min(scan_rows) > 0 and scan_rows[2] % 2 == 1
            require(fits, "model.scan_rows", scan_rows, "[code size, filters, an odd kernel]")
            size = BYTES_PER_WEIGHT * scan_rows[0] * (width * channels + math.prod(scan_rows[1:]))
            require_memory(size, f"model.scan_rows {scan_rows}")
            self.scanner = RowScanner(height, width * channels, *scan_rows)
        self.size = self.scanner.size if self.scanner else height * width * channels
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def fit(self, obs: Tensor) -> None:
        if not self.is_bytes:
            extent = float(obs.max() - obs.min())
        else:
            extent = brightest if 0 < (brightest := float(obs.max())) < DIM else 255
        if self.is_bytes and not self.subtract_background:
            self.scaler.scale.fill_(1 / extent)
            return
        pixels = self._channels_last(obs)
        self.scaler.fit(pixels, floor=PIXEL_FLOOR * extent)
        self.scaler.shift.copy_(pixels.cpu().median(0).values)  # CUDA's is not deterministic

    def forward(self, obs: Tensor, shift: int = 0) -> Tensor:
        """Each image is first moved at random, by up to `shift` pixels each way."""
        # Stacking is faster than a permuted copy.
        pixels = torch.stack(obs.unbind(1), -1) if self.interleaves else self._channels_last(obs)
        pixels = self.scaler(pixels)
        maps = (shifted(pixels, shift) if shift else pixels).movedim(3, 1)
        for layer in self.layers.values():
            maps = layer(maps).relu()
        maps = maps.movedim(1, 3)
        return (self.scanner(maps) if self.scanner else maps).flatten(1)

    def _channels_last(self, obs: Tensor) -> Tensor:
        if self.channels_first:
            return obs.movedim(1, 3)
        return obs if obs.ndim == 4 else obs.unsqueeze(-1)


class MixedEncoder(nn.Module):
    """For a vector with images inside: convolutions on each, and a layer on the readings."""

    columns: Tensor

    def __init__(
        self,
        size: int,
        images: Sequence[tuple[int, tuple[int, ...], bool]],
        make_encoder: Callable[[tuple[int, ...], bool], ImageEncoder],
        layer_norm: bool,
    ) -> None:
        super().__init__()
        self.places = [(slice(at, at + math.prod(shape)), shape) for at, shape, _ in images]
        encoders: list[Any] = [make_encoder(shape, is_bytes) for _, shape, is_bytes in images]
        every = np.arange(size)
        columns = np.delete(every, np.hstack([every[place] for place, _ in self.places]))
        if columns.size:
            encoders.append(VectorEncoder(len(columns), [READING_FEATURES], layer_norm, columns))
        self.register_buffer("columns", torch.from_numpy(columns), persistent=False)
        self.encoders: Any = nn.ModuleList(encoders)
        self.size = sum(encoder.size for encoder in encoders)

    def fit(self, obs: Tensor) -> None:
        for encoder, part in self._parts(obs):
            encoder.fit(part)

    def forward(self, obs: Tensor) -> Tensor:
        return torch.cat([encoder(part) for encoder, part in self._parts(obs)], 1)

    def _parts(self, obs: Tensor) -> zip:
        images = [obs[:, place].unflatten(1, shape) for place, shape in self.places]
        return zip(self.encoders, [*images, obs.index_select(1, self.columns)], strict=False)


def users_network(plugin: Plugin, shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """The network that `model.encoder` names, and the number of features that it gives."""
    network = make_plugin("model.encoder", plugin, nn.Module, shape=shape)
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        features = deepcopy(network)(torch.zeros(2, *shape))
    given = f"a network that gives [batch, features], not {list(features.shape)}"
    require(features.ndim == 2, "model.encoder", plugin, given)
    return network, features.shape[1]


class UsersEncoder(nn.Module):
    """Readings reach the user's network standardized, and bytes from 0 to 1."""

    def __init__(self, plugin: Plugin, shape: tuple[int, ...], is_bytes: bool) -> None:
        super().__init__()
        self.is_bytes = is_bytes
        self.scaler = Scaler(shape, 1 / 255) if len(shape) > 1 else VectorScaler(shape)
        self.network, self.size = users_network(plugin, shape)

    def fit(self, obs: Tensor) -> None:
        if not self.is_bytes:
            self.scaler.fit(obs)

    def forward(self, obs: Tensor) -> Tensor:
        return self.network(self.scaler(obs))


type Encoder = VectorEncoder | ImageEncoder | MixedEncoder | UsersEncoder
