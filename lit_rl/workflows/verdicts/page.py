"""One page on which an engineer can check a forecast against what they know of the plant."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from lit_rl.files import replacing
from lit_rl.logs import OperatorLog
from lit_rl.plant.forecast import DEVIATIONS, Judges, Trial
from lit_rl.plant.responses import Response, predictions

SIGNATURE = b'<meta name="generator" content="lit_rl">'
MOST_READINGS, MOST_LEVERS = 8, 6
STEPS_SHOWN = 400
OPERATOR, MODEL, POLICY, LIMIT = "#333333", "#1f6fb2", "#d9730d", "#b00020"


def write_page(
    path: Path,
    log: OperatorLog,
    verdict: dict[str, Any],
    judges: Judges,
    trial: Trial | None,
    responses: list[Response],
) -> None:
    tape, parts = judges.tape, dict[str, Any]()
    if responses:
        shown = _readings_to_show(judges)
        parts["responses"] = _image(_draw_responses(judges, responses[:MOST_LEVERS], shown))
        parts["left_out"] = [name for i, name in enumerate(tape.names) if i not in shown]
        parts["left_out"] += tape.lever_names[MOST_LEVERS:]
        parts["depths"] = judges.plant.past.depths
        if ahead := predictions(log, judges):
            logged, predicted = (part[:, :, shown] for part in ahead)
            names = [tape.names[i] for i in shown]
            errors = [
                (guess - logged)[1:].square().mean((0, 1)).sqrt()
                for guess in (predicted, logged[:1])
            ]
            parts["errors"] = list(zip(names, *(own.tolist() for own in errors), strict=True))
            parts["steps"], parts["stretches"] = len(logged) - 1, logged.shape[1]
            parts["ahead"] = _image(_draw_predictions(names, logged, predicted))
        if trial:
            parts["beside"] = _image(_draw_trial(judges, trial, shown))
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("lit_rl.workflows", "verdicts"), autoescape=True
    )
    pages.filters["number"] = "{:.4g}".format
    text = pages.get_template("page.html").render(log=Path(log.source).name, **verdict, **parts)
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def _readings_to_show(judges: Judges) -> list[int]:
    """Those that the reward or a limit names come first, and those that nothing moves last."""
    tape, named = judges.tape, judges.tape.task.named
    order = sorted(
        range(len(tape.names)),
        key=lambda i: (bool(judges.plant.given[i]), tape.names[i] not in named),
    )
    return order[:MOST_READINGS]


def _panels(rows: int, columns: int, sharey: Any = False) -> tuple[Figure, Any]:
    figure = Figure(
        figsize=(min(11, 2 + 4.5 * columns) if columns > 1 else 11, 0.7 + 1.6 * rows),
        layout="constrained",
    )
    panels = figure.subplots(rows, columns, sharex=True, sharey=sharey, squeeze=False)
    for panel in panels.flat:
        panel.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Steps", fontsize=10)
    return figure, panels


def _title(panel: Axes, text: str) -> None:
    panel.set_title(text, loc="left", fontsize=10, parse_math=False, wrap=True)


def _legend(figure: Figure, panel: Axes) -> None:
    figure.legend(
        *panel.get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False
    )


def _draw_trial(judges: Judges, trial: Trial, shown: list[int]) -> Figure:
    tape, operator, longest = judges.tape, judges.operator, int(judges.lengths.argmax())
    start = int(judges.lengths[:longest].sum())
    rows = slice(start, start + min(STEPS_SHOWN, judges.lengths[longest]))
    series = [(tape.names[i], operator.after[0, rows, i], trial.after[:, rows, i]) for i in shown]
    for i, name in enumerate(tape.lever_names[:MOST_LEVERS]):
        series.append((name, operator.levers[0, rows, i], trial.levers[:, rows, i]))
    figure, panels = _panels(len(series), 1)
    for (name, logged, tried), panel in zip(series, panels[:, 0], strict=True):
        is_lever = name in tape.lever_names
        style: Any = {"linewidth": 1, "drawstyle": "steps-post" if is_lever else "default"}
        panel.plot(logged, color=OPERATOR, label="operator, as logged", **style)
        panel.plot(tried[0], color=POLICY, label="policy, in the model", **style)
        if not is_lever:
            band = tried.quantile(torch.tensor([0.05, 0.95]), 0)
            panel.fill_between(range(len(logged)), *band, color=POLICY, alpha=0.2, linewidth=0)
        for limit in filter(np.isfinite, tape.task.limits.get(name, ())):
            panel.axhline(limit, color=LIMIT, linewidth=1, linestyle="--")
        _title(panel, f"{name} (lever)" if is_lever else name)
    _legend(figure, panels[0, 0])
    return figure


def _draw_predictions(names: list[str], logged: Tensor, predicted: Tensor) -> Figure:
    figure, panels = _panels(len(names), min(3, logged.shape[1]), sharey="row")
    for (i, stretch), panel in np.ndenumerate(panels):
        panel.plot(logged[:, stretch, i], color=OPERATOR, linewidth=1, label="logged")
        panel.plot(predicted[:, stretch, i], color=MODEL, linewidth=1.3, label="model")
        _title(panel, names[i] if not stretch else "")
    _legend(figure, panels[0, 0])
    return figure


def _draw_responses(judges: Judges, responses: list[Response], shown: list[int]) -> Figure:
    shown = [i for i in shown if not judges.plant.given[i]] or shown
    figure, panels = _panels(len(shown), len(responses), sharey="row")
    for (row, column), panel in np.ndenumerate(panels):
        response, i = responses[column], shown[row]
        mean, reach = response.mean[:, i], DEVIATIONS * response.deviation[:, i]
        steps = range(1, len(mean) + 1)
        panel.axhline(0, color="0.7", linewidth=0.8)
        panel.plot(steps, mean, color=MODEL)
        panel.fill_between(steps, mean - reach, mean + reach, color=MODEL, alpha=0.2, linewidth=0)
        _title(panel, f"{response.lever} +{response.size:.3g} → {judges.tape.names[i]}")
    return figure


def _image(figure: Figure) -> str:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return base64.b64encode(buffer.getvalue()).decode()
