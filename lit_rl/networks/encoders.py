"""From a raw observation to features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lit_rl.errors import require
from lit_rl.networks.mlp import MLP
from lit_rl.networks.scaler import Scaler, VectorScaler

NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # channels, kernel, stride
NATURE_LEAST_SIDE = 36
PIXEL_FLOOR = 8 / 255  # of the range: keeps a pixel that has hardly moved from being blown up


class VectorEncoder(nn.Module):
    def __init__(self, size: int, hidden: Sequence[int], layer_norm: bool) -> None:
        super().__init__()
        self.scaler = VectorScaler((size,))
        self.layers = MLP([size, *hidden], layer_norm)
        self.size = hidden[-1]

    def fit(self, obs: Tensor) -> None:
        self.scaler.fit(obs)

    def forward(self, obs: Tensor) -> Tensor:
        return self.layers(self.scaler(obs))


class ImageEncoder(nn.Module):
    """Convolutions on an image with channels first, last or absent. Runs channels-last."""

    def __init__(
        self,
        shape: tuple[int, ...],
        is_bytes: bool,
        convolutions: Sequence[Sequence[int]] | None,
        subtract_background: bool,
    ) -> None:
        super().__init__()
        self.channels_first = len(shape) == 3 and shape[0] <= shape[2]
        self.subtract_background = subtract_background
        self.is_bytes = is_bytes
        height, width, channels = self._channels_last(torch.zeros(1, *shape)).shape[1:]
        self.scaler = Scaler((height, width, channels), scale=1 / 255)
        side = min(height, width)
        if convolutions is None:
            convolutions = NATURE if side >= NATURE_LEAST_SIDE else [(16, min(3, side), 1)]
        layers: list[nn.Module] = []
        for layer in convolutions:
            fits = len(layer) == 3 and min(layer) > 0 and layer[1] <= min(height, width)
            expected = f"[channels, kernel, stride] layers that fit a {shape} image"
            require(fits, "model.convolutions", convolutions, expected)
            filters, kernel, stride = layer
            # With no bias the background gives no features, so an update touches few weights.
            convolution = nn.Conv2d(channels, filters, kernel, stride, bias=not subtract_background)
            layers += [convolution, nn.ReLU(True)]
            height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
            channels = filters
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.size = height * width * channels

    def fit(self, obs: Tensor) -> None:
        """Bytes are otherwise divided by 255."""
        if self.subtract_background or not self.is_bytes:
            pixels = self._channels_last(obs)
            extent = 255 if self.is_bytes else float(obs.max() - obs.min())
            self.scaler.fit(pixels, floor=PIXEL_FLOOR * extent)
            self.scaler.shift.copy_(pixels.median(0).values)

    def forward(self, obs: Tensor) -> Tensor:
        pixels = self.scaler(self._channels_last(obs))
        return self.layers(pixels.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)

    def _channels_last(self, obs: Tensor) -> Tensor:
        if self.channels_first:
            return torch.stack(obs.unbind(1), -1)  # faster than a permuted copy
        return obs if obs.ndim == 4 else obs.unsqueeze(-1)
