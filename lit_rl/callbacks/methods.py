"""The pretraining methods, each a list of phases."""

from lit_rl.agents.continuous import ContinuousAgent
from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.agents.td3 import TD3
from lit_rl.callbacks.phases import (
    AnchoredQ,
    Clone,
    CloseClone,
    Improve,
    OfflineQ,
    Phase,
    SoberClone,
    TetheredQ,
)
from lit_rl.callbacks.rehearse import Rehearse
from lit_rl.logs import OperatorLog
from lit_rl.policy.kinds import GreedyPolicy

METHODS = ("none", "A", "B", "C", "D", "E", "F")


def default_method(log: OperatorLog, agent: OffPolicyAgent) -> str:
    if log.rewards is None:
        return "A"
    return "F" if isinstance(agent, ContinuousAgent) else "E"


def phases_of(method: str, agent: OffPolicyAgent) -> list[Phase]:
    clone = CloseClone() if isinstance(agent, TD3) else SoberClone() if method == "F" else Clone()
    methods: dict[str, list[Phase]] = {
        "A": [clone],
        "B": [OfflineQ()],
        "C": [clone, OfflineQ()],
        "D": [clone, OfflineQ(freeze_policy=True)],
        "E": [clone, _last_phase(agent, False)],
        "F": [clone, Rehearse(), _last_phase(agent, True)],
    }
    return methods[method]


def _last_phase(agent: OffPolicyAgent, freeze_policy: bool) -> Phase:
    if isinstance(agent, GreedyPolicy):  # its policy cannot be improved apart from its values
        return AnchoredQ()
    if isinstance(agent, TD3):
        return TetheredQ(freeze_policy=freeze_policy)
    return Improve(freeze_policy=freeze_policy)
