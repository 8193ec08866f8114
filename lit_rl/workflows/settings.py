"""Reading `fit`'s settings: YAML configs and overrides, on top of those of a run being resumed."""

import argparse
import json
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser
from lightning import Trainer, seed_everything

from lit_rl import NAF, TD3, WeightedDQN  # noqa: F401  (so that `model` knows their names)
from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.pretraining import Pretraining
from lit_rl.callbacks.saving import Saver
from lit_rl.callbacks.stopping import Stop
from lit_rl.checkpoint import find_checkpoint, read_checkpoint
from lit_rl.envs.config import EnvConfig
from lit_rl.errors import UserError, require
from lit_rl.users_code import (
    current_folder,
    import_for_run,
    importing_nothing_else,
    modules_named,
    remember,
)
from lit_rl.workflows.config_files import dotted, find_config, shipped_names

# What may differ from the run that is being resumed. A log may move; its contents are checked.
FREE_ON_RESUME = {
    "name",
    "ckpt_path",
    "threads",
    "stop",
    "evaluation",
    "saving",
    "trainer",
    "pretrain.log",
    "env.simulated",
    "env.window",
    "env.speed",
}
TIME_LIMIT = "env.kwargs.max_episode_steps"
# Lines of jsonargparse's messages that speak of Python's types, and bury the cause.
TYPE_NOISE = re.compile(r"Union subtypes|^\s*(Subtypes|Errors|Given value)|class 'NoneType'")
PRECISIONS = ("32", "32-true", "16", "16-mixed", "bf16", "bf16-mixed")
KEEPING = "--model:keep"  # jsonargparse would drop every model key on a change of class


@cache
def _make_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="lit-rl fit", exit_on_error=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", action="config", help="A file, or a shipped name.")
    parser.add_argument(
        "--seed_everything", type=bool | int, default=0, help="Of all that is random."
    )
    for key, kind, meaning in (
        ("name", str, "Of the run. Default: the config's."),
        ("ckpt_path", str, "A run, or a checkpoint, to resume. --allow MODULE lets it import one."),
        ("init_from", str, "A run whose networks to start from."),
        ("threads", int, "For torch. Default: what is fastest."),
        ("folder", str, "A new or empty one, in place of the next version_N."),
    ):
        parser.add_argument(f"--{key}", type=kind | None, help=meaning)
    parser.add_class_arguments(EnvConfig, "env")
    parser.add_subclass_arguments(OffPolicyAgent, "model", skip={"env"}, fail_untyped=False)
    sections = {"pretrain": Pretraining, "stop": Stop, "evaluation": Evaluation, "saving": Saver}
    for key, callback in sections.items():
        parser.add_class_arguments(callback, key)
    parser.add_class_arguments(
        Trainer, "trainer", fail_untyped=False, instantiate=False, sub_configs=True
    )
    parser.set_defaults({"trainer.default_root_dir": "tb_logs", "trainer.max_epochs": -1})
    return parser


def _keeping(config: Path) -> list[str]:
    """Names a config's class ahead of it, so that the keys given before are kept."""
    with suppress(yaml.YAMLError, LookupError, TypeError):  # the parser will say what is wrong
        return [f"{KEEPING}={yaml.safe_load(config.read_bytes())['model']['class_path']}"]
    return []


class Settings:
    """Parses and instantiates everything but the Trainer, which needs to know the agent first."""

    def __init__(self, args: list[str]) -> None:
        self.resumed: dict[str, Any] | None = None  # the checkpoint, without its replay
        self.parser = _make_parser()
        self._read(args)
        self._check()
        remember(modules_named(self.plain))
        self._instantiate()

    def _read(self, args: list[str]) -> None:
        first = argparse.ArgumentParser("lit-rl fit", add_help=False, allow_abbrev=False)
        first.add_argument("-c", "--config", action="append", default=[])
        first.add_argument("--allow", action="append", default=[])
        first.add_argument("--ckpt_path")
        first.add_argument("--init_from")
        known, overrides = first.parse_known_args(args)
        self.allowed = known.allow
        files = [find_config(name) for name in known.config]
        given = [arg for file in files for arg in (*_keeping(file), f"--config={file}")]
        given += [re.sub(r"^--model(\.class_path)?(?==|$)", KEEPING, arg) for arg in overrides]
        given += [
            f"--{key}={getattr(known, key)}"
            for key in ("ckpt_path", "init_from")
            if getattr(known, key)
        ]
        self.config = self._parse(self._base(known, bool(files)), given)
        if self.config.ckpt_path and not self.resumed:  # named inside a config
            self.config = self._parse(self._base(self.config, True), given)
        if self.config.get("model") is None:
            raise UserError(f"No model is set. Give --config a file, or one of: {shipped_names()}.")
        if self.config.model.class_path.endswith(".OffPolicyAgent"):
            raise UserError(
                "model.class_path is not set. Name DQN, WeightedDQN, NAF, TD3 or your own."
            )
        if (seed := self.config.seed_everything) is not False:
            require(0 <= seed < 2**32, "seed_everything", seed, f"from 0 to {2**32 - 1}")
            self.config.seed_everything = seed_everything(None if seed is True else seed, True)
        self.config.name = self.config.name or (files[-1].stem if files else "run")
        for key in (
            "init_from",
            "pretrain.log",
            "env.spec",
        ):  # so that the run resumes from any folder
            if self.config[key] and os.path.exists(self.config[key]):
                self.config[key] = os.path.abspath(self.config[key])

    def _base(self, known: Any, has_config: bool) -> dict[str, Any]:
        """The settings that a stored run brings. Someone else may have written them."""
        if known.ckpt_path:
            self.resumed_path = path = find_checkpoint(known.ckpt_path, prefer=("last",))
            self.resumed = read_checkpoint(path)
            if not (base := self.resumed.get("config")):
                raise UserError(
                    f"{path} holds a policy, not a run of `fit`. Resume from "
                    "last.ckpt, or start a new run from this one with --init_from."
                )
            del self.resumed["training"]
        elif known.init_from and not has_config:
            source = read_checkpoint(path := find_checkpoint(known.init_from))
            model = {"class_path": source["agent"], "init_args": source["hyper_parameters"]}
            base = {"model": model, "env": source["env"]}
        else:
            return {}
        import_for_run(path, modules_named(base), self.allowed)
        with importing_nothing_else(path):
            self._parse(base, [])
        return base

    def _parse(self, base: dict[str, Any], args: list[str]) -> Any:
        try:
            with current_folder():
                return self.parser.parse_args([f"--config={json.dumps(base)}"] * bool(base) + args)
        except (argparse.ArgumentError, UnicodeError) as error:
            lines = [
                line.strip(" -") for line in str(error).splitlines() if not TYPE_NOISE.search(line)
            ]
            files = [arg.removeprefix("--config=") for arg in args if arg.startswith("--config=")]
            where = f" (reading {', '.join(files)} and the command line)" if files else ""
            raise UserError(" ".join(filter(None, lines)) + where) from error

    def _check(self) -> None:
        self.plain: dict[str, Any] = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        self.plain |= {"ckpt_path": None, "folder": None}  # repeating it starts a new run
        trainer = self.plain["trainer"]
        precision = trainer["precision"] or "32"
        require(str(precision) in PRECISIONS, "trainer.precision", precision, "32 or a mixed one")
        for key, unused, instead in (
            ("max_epochs", (None, -1), "stop.steps"),
            ("gradient_clip_val", (None, 0), "model.max_grad_norm"),
            ("accumulate_grad_batches", (1,), "model.batch_size"),
        ):
            require(
                trainer[key] in unused, f"trainer.{key}", trainer[key], f"left out: use {instead}"
            )
        copies = re.search("spawn|fork|notebook", str(trainer["strategy"]))  # envs cannot be copied
        require(not copies, "trainer.strategy", trainer["strategy"], "auto or ddp")
        if self.resumed:
            saved, now = dotted(self.resumed["config"]), dotted(self.plain)
            # A time limit may be added, but not changed.
            saved.setdefault(TIME_LIMIT, now.get(TIME_LIMIT))
            for key in (*saved, *(key for key in now if key.startswith("env.kwargs"))):
                if not {key, key.split(".")[0]} & FREE_ON_RESUME and saved.get(key) != now.get(key):
                    raise UserError(
                        f"{key.replace('init_args.', '')} is {now.get(key)!r}, but the run being "
                        f"resumed has {saved.get(key)!r}. "
                        "To change it, start a new run with --init_from."
                    )

    def _instantiate(self) -> None:
        try:
            self.config_init = self.parser.instantiate(self.config)
        except ValueError as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, UserError):  # jsonargparse wraps ours in its own
                cause = cause.__cause__
            raise UserError(str(cause or error)) from error
        self.model = self.config_init.model
        self.model.env = self.config_init.env
