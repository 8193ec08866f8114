"""The pretraining methods, each a list of phases."""

from lit_rl.agents.naf import NAF
from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.callbacks.phases import AnchoredQ, Clone, Improve, OfflineQ, Phase
from lit_rl.callbacks.rehearse import Rehearse
from lit_rl.logs import OperatorLog
from lit_rl.policy.kinds import GreedyPolicy

METHODS = ("none", "A", "B", "C", "D", "E", "F")


def default_method(log: OperatorLog, agent: OffPolicyAgent) -> str:
    if log.rewards is None:
        return "A"
    return "F" if isinstance(agent, NAF) else "E"


def phases_of(method: str, agent: OffPolicyAgent) -> list[Phase]:
    # A policy that is read off the values cannot be improved apart from them.
    improve = AnchoredQ() if isinstance(agent, GreedyPolicy) else Improve()
    methods: dict[str, list[Phase]] = {
        "A": [Clone()],
        "B": [OfflineQ()],
        "C": [Clone(), OfflineQ()],
        "D": [Clone(), OfflineQ(freeze_policy=True)],
        "E": [Clone(), improve],
        "F": [Clone(), Rehearse(), Improve(freeze_policy=True)],
    }
    return methods[method]
