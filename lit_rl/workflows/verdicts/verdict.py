"""`evaluate --log`: the forecast, and beside it how like the operator the policy is."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lit_rl.logs import OperatorLog
from lit_rl.plant.forecast import CANNOT_TELL, Judgement, Judges, Trial
from lit_rl.plant.model import Controller, obstacle
from lit_rl.plant.responses import Response, step_responses
from lit_rl.policy.loading import Policy
from lit_rl.workflows.verdicts import imitation
from lit_rl.workflows.verdicts.page import write_page


@dataclass(frozen=True)
class Verdict:
    judgement: Judgement
    imitation: imitation.Verdict
    tests: list[str]  # on the plant, for levers whose effect the log does not show
    page: str

    def as_dict(self) -> dict[str, Any]:
        verdict, reason, forecast, past_limits = self.judgement
        return self.imitation.as_dict() | {
            "verdict": verdict,
            "reason": reason,
            "forecast": forecast and asdict(forecast),
            "past_limits": past_limits,
            "tests": self.tests,
            "imitation": self.imitation.verdict,
            "imitation_reason": self.imitation.reason,
            "page": self.page,
        }

    def __str__(self) -> str:
        verdict, reason, forecast, past_limits = self.judgement
        lines = [f"Verdict: {verdict}. {reason}"]
        if forecast:
            lines.append(
                f"Reward for each step: the operator {forecast.operator:.4g}, the policy "
                f"{forecast.policy:.4g} ({forecast.low:.4g} to {forecast.high:.4g})."
            )
        if past_limits:
            shares = "Time past a limit: the operator {operator:.2%}, the policy {policy:.2%}."
            lines.append(shares.format(**past_limits))
        return "\n".join([*lines, *self.tests, f"Page: {self.page}", "", str(self.imitation)])


def judge(policy: Policy, log: OperatorLog, plot: Path, page: Path) -> Verdict:
    seen = policy.history.get("fingerprints", [])
    likeness = imitation.judge(policy.act, log, seen, plot)
    judges = Judges(log, log.unseen(seen))
    trial: Trial | None = None
    if judges.obstacle:
        judgement = Judgement(CANNOT_TELL, judges.obstacle)
    else:
        judgement = judges.judge(trial := judges.try_out(Controller.of(policy)))
    responses: list[Response] = [] if obstacle(judges.tape) else step_responses(judges)
    verdict = Verdict(judgement, likeness, [x.test for x in responses if not x.is_shown], str(page))
    write_page(page, log, verdict.as_dict(), judges, trial, responses)
    return verdict
