"""DQN with experience weighting (Murakami, Moriyama, Mutoh, Matsui and Inuzuka)."""

from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor

from lit_rl.agents.dqn import DQN
from lit_rl.agents.losses import LossOutput
from lit_rl.envs.interface import Interface
from lit_rl.errors import require, require_fraction, require_positive
from lit_rl.networks.predictor import FuturePredictor, NextStatePredictor, contrast
from lit_rl.networks.scaler import Scaler, VectorScaler
from lit_rl.plugins import Plugin
from lit_rl.replay.batch import Batch


class WeightedDQN(DQN):
    """DQN that replays a transition in proportion to how badly its outcome was predicted.

    The paper's own rule is `predict="state", td_share=0, exponent=1, correction=0`.

    Args:
        sampler: What sets a transition's chance of being replayed.
        predict: The paper's next `state`, or the `change` over the transition's `n_step` steps,
            with each element in units of how much it usually changes, or the change in the
            Q-network's own `features`, or from the actions too the `future` features and reward.
        predictor_hidden: The width of the A-network's two hidden layers.
        predictor_pool: Predict an image as means over squares of this many pixels a side.
        trunk_gradient: The share of the A-network's gradient that reaches the Q-network.
        td_share: Mix in the TD error: the weight is W^(1 − td_share) × |TD error|^td_share.
        exponent: The chance is in proportion to this power of the weight.
        correction: Importance correction, from 0 (none) to 1 (full).
    """

    errors = (*DQN.errors, "prediction_error")

    def __init__(
        self,
        *args: Any,
        sampler: Plugin = "prediction_error",
        predict: Literal["state", "change", "features", "future"] = "features",
        predictor_hidden: int = 64,
        predictor_pool: int = 1,
        trunk_gradient: float = 0.0,
        td_share: float = 0.8,
        exponent: float = 0.75,
        correction: float = 0.4,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, sampler=sampler, exponent=exponent, correction=correction, **kwargs)
        require_positive("model", predictor_hidden=predictor_hidden, predictor_pool=predictor_pool)
        require_fraction("model", trunk_gradient=trunk_gradient, td_share=td_share)

    def build(self, interface: Interface) -> None:
        super().build(interface)
        settings = self.hparams
        self.reads_plans = settings.predict == "future"
        self.predictor: Any
        if self.reads_plans:
            sizes = self.q.last.in_features, settings.predictor_hidden, len(interface.choices)
            self.predictor = FuturePredictor(*sizes, settings.n_step)
            return
        shape, pool = interface.frame_shape, self.hparams.predictor_pool
        if self.hparams.predict == "features":
            shape = (self.q.encode.size,)
        fits = pool == 1 or (len(shape) == 2 and pool <= min(shape))
        require(fits, "model.predictor_pool", pool, "1, or at most the side of a grey image")
        self.predictor = NextStatePredictor(
            self.q.encode.size, self.hparams.predictor_hidden, shape, pool
        )
        size = (self.predictor.size,)
        self.outcome_scaler = Scaler(size, 1 / 255) if interface.is_image else VectorScaler(size)

    def calibrate(self, examples: Batch) -> None:
        super().calibrate(examples)
        self.calibrate_added(examples)

    def calibrate_added(self, examples: Batch) -> None:
        is_bytes = self.interface.observation_dtype == "uint8"
        predict = self.hparams.predict
        if predict == "change" or (predict == "state" and not is_bytes):
            self.outcome_scaler.fit(self.outcome(examples), floor=float(is_bytes))

    def loss(self, batch: Batch) -> LossOutput:
        features, after = self.encode(self.q, batch.obs), self.encode(self.target, batch.next_obs)
        hidden, ahead = self.q.hidden(features), self.target.hidden(after)
        td = self.value_loss(hidden, batch, ahead)
        if self.reads_plans:
            foreseen, reward = self.predictor(self._lent(hidden), batch.plan)
            surprise, earned = contrast(foreseen, ahead), batch.reward * self.units.factor
            loss = batch.mean(surprise + F.huber_loss(reward, earned, reduction="none"))
        else:
            surprise = self.next_state_error(features, batch, after)
            loss = surprise.mean()
        weight = surprise.detach()
        if share := self.hparams.td_share:
            weight = weight ** (1 - share) * td.priorities**share  # type: ignore[operator]
        prediction = LossOutput(loss, weight, {"loss/prediction": loss})
        return td + prediction if self.hparams.sampler == "td_error" else prediction + td

    def _lent(self, features: Tensor) -> Tensor:
        """The same, but passing back only a share of the gradient."""
        share = self.hparams.trunk_gradient
        return features.detach().lerp(features, share) if share else features.detach()

    def next_state_error(self, features: Tensor, batch: Batch, after: Tensor) -> Tensor:
        """The paper's W = Σ (s′ − ŝ)²."""
        seen = features.detach()
        if self.hparams.predict == "features":  # normalized, since their size drifts with training
            outcome = F.layer_norm(after, seen.shape[1:]) - F.layer_norm(seen, seen.shape[1:])
        else:
            outcome = self.outcome_scaler(self.outcome(batch))
        error = self.predictor(self._lent(features)) - outcome
        return (error * error).sum(1)

    def outcome(self, batch: Batch) -> Tensor:
        """What the A-network should have predicted."""
        if self.hparams.predict == "state":
            assert batch.next_frame is not None
            return self.predictor.coarsen(batch.next_frame)
        before, after = batch.obs, batch.next_obs
        if self.interface.stacked:
            before, after = before[:, -1], after[:, -1]
        return self.predictor.coarsen(after.float() - before.float())
