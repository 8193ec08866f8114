"""`init_from`: a new run that starts with a saved policy, and acts as that one did."""

from dataclasses import replace
from typing import Any

from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.agents.stage import Stage
from lit_rl.envs.interface import Interface
from lit_rl.errors import UserError, require

NETWORK_KEYS = (
    "hidden",
    "convolutions",
    "scan_rows",
    "layer_norm",
    "subtract_background",
    "dueling",
    "encoder",
    "atoms",
)
PREDICTOR_KEYS = ("predict", "predictor_hidden", "predictor_pool")
PREDICTOR_PARTS = ("predictor.", "outcome_scaler.")


def start_from(agent: OffPolicyAgent, state: dict[str, Any]) -> None:
    """Give a connected agent the networks and scaling of a saved one."""
    saved, settings = Interface(**state["interface"]), state["hyper_parameters"]
    _check_interface(saved, agent.interface)
    for key in NETWORK_KEYS:
        theirs, ours = settings.get(key), agent.hparams.get(key)
        require(ours == theirs, f"model.{key}", ours, f"{theirs}, as in init_from")
    # The A-network does not matter to the policy, so one that differs starts afresh.
    alike = all(settings.get(key) == agent.hparams.get(key) for key in PREDICTOR_KEYS)
    if settings.get("predict") == "future":  # it reads an action for each step
        alike = alike and settings["n_step"] == agent.hparams.n_step
    # Atoms lie where the discount puts them.
    gamma = agent.hparams.gamma
    fits = not settings.get("atoms") or gamma == settings["gamma"]
    require(fits, "model.gamma", gamma, f"{settings['gamma']}, as in init_from, which has atoms")
    own, given = agent.state_dict(), state["state_dict"]
    taken = {
        k: given[k] for k in own if k in given and (alike or not k.startswith(PREDICTOR_PARTS))
    }
    try:
        agent.load_policy_state(state | {"state_dict": own | taken})
    except RuntimeError as error:
        raise UserError(f"init_from does not fit this model: {error}") from error
    agent.enter(Stage(pretrained=agent.calibrated))
    agent.uncalibrated_parts = agent.calibrated and len(taken) < len(own)
    agent.rescale_values(agent.units.start_anew())
    agent.interface = replace(
        agent.interface,
        observation_names=saved.observation_names or agent.interface.observation_names,
        action_names=saved.action_names or agent.interface.action_names,
    )


def _check_interface(saved: Interface, ours: Interface) -> None:
    for what, measure in (
        ("observations of shape", lambda side: side.observation_shape),
        ("observations of type", lambda side: side.observation_dtype),
        ("actions", lambda side: side.choices or f"{len(side.action_low)} (continuous)"),
    ):
        if measure(saved) != measure(ours):
            raise UserError(
                f"init_from has {what} {measure(saved)}, and this run has {measure(ours)}."
            )
    for what, theirs, own in (  # which only a log or only an environment knows
        ("columns", saved.observation_names, ours.observation_names),
        ("columns", saved.action_names, ours.action_names),
        ("observation parts", _order(saved.layout), _order(ours.layout)),
    ):
        if theirs and own and theirs != own:
            raise UserError(f"init_from has the {what} {theirs}, and this run has {own}.")


def _order(layout: dict[str, Any] | None) -> list[Any]:
    return [name for key, part in (layout or {}).get("parts", ()) for name in (key, *_order(part))]
