"""Reading `fit`'s settings: YAML configs and overrides, on top of those of a run being resumed."""

import argparse
import json
import os
import re
from typing import Any

import yaml
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from lit_rl import NAF, WeightedDQN  # noqa: F401  (imported so that `model` knows their names)
from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.pretraining import Pretraining
from lit_rl.callbacks.saving import Saver
from lit_rl.callbacks.stopping import Stop
from lit_rl.checkpoint import find_checkpoint, read_checkpoint
from lit_rl.envs.config import EnvConfig
from lit_rl.errors import UserError, require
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
}
TIME_LIMIT = "env.kwargs.max_episode_steps"
# Lines of jsonargparse's messages that speak of Python's types, and bury the cause.
TYPE_NOISE = re.compile(r"Union subtypes|^\s*(Subtypes|Errors|Given value)|class 'NoneType'")
PRECISIONS = ("32", "32-true", "16", "16-mixed", "bf16", "bf16-mixed")


class Settings(LightningCLI):
    """Parses and instantiates everything but the Trainer, which needs to know the agent first."""

    def __init__(self, args: list[str]) -> None:
        self.resumed: dict[str, Any] | None = None  # the checkpoint, without its replay
        super().__init__(
            OffPolicyAgent,
            args=args,
            run=False,
            subclass_mode_model=True,
            save_config_callback=None,
            seed_everything_default=0,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            trainer_defaults={"default_root_dir": "tb_logs", "max_epochs": -1},
            parser_kwargs={"prog": "lit-rl fit", "exit_on_error": False, "allow_abbrev": False},
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--name", type=str | None, help="Of the run. Default: the config's.")
        parser.add_argument(
            "--ckpt_path", type=str | None, help="A run, or its last.ckpt, to resume."
        )
        parser.add_argument(
            "--init_from", type=str | None, help="A run whose networks to start from."
        )
        parser.add_argument(
            "--threads", type=int | None, help="For torch. Default: what is fastest."
        )
        parser.add_argument("--folder", type=str | None, help="In place of the next version_N.")
        parser.add_class_arguments(EnvConfig, "env")
        parser.add_subclass_arguments(OffPolicyAgent, "model", skip={"env"}, fail_untyped=False)
        sections = {
            "pretrain": Pretraining,
            "stop": Stop,
            "evaluation": Evaluation,
            "saving": Saver,
        }
        for key, callback in sections.items():
            parser.add_class_arguments(callback, key)
        parser.add_lightning_class_args(self.trainer_class, "trainer")
        parser.set_defaults(
            {f"trainer.{key}": value for key, value in self.trainer_defaults.items()}
        )

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        first = argparse.ArgumentParser("lit-rl fit", add_help=False, allow_abbrev=False)
        first.add_argument("-c", "--config", action="append", default=[])
        first.add_argument("--ckpt_path")
        first.add_argument("--init_from")
        known, overrides = first.parse_known_args(args)
        files = [find_config(name) for name in known.config]
        given = [f"--config={file}" for file in files] + overrides
        given += [
            f"--{key}={getattr(known, key)}"
            for key in ("ckpt_path", "init_from")
            if getattr(known, key)
        ]
        self.config = self._parse(parser, self._base(known, bool(files)), given)
        if self.config.ckpt_path and not self.resumed:  # named inside a config
            self.config = self._parse(parser, self._base(self.config, True), given)
        if self.config.get("model") is None:
            raise UserError(f"No model is set. Give --config a file, or one of: {shipped_names()}.")
        if self.config.model.class_path.endswith(".OffPolicyAgent"):
            raise UserError("model.class_path is not set. Name DQN, WeightedDQN, NAF or your own.")
        seed = self.config.seed_everything
        require(0 <= seed < 2**32, "seed_everything", seed, f"from 0 to {2**32 - 1}")
        self.config.name = self.config.name or (files[-1].stem if files else "run")
        for key in ("init_from", "pretrain.log"):  # so that the run resumes from any folder
            if self.config[key] and os.path.exists(self.config[key]):
                self.config[key] = os.path.abspath(self.config[key])

    def _base(self, known: Any, has_config: bool) -> dict[str, Any]:
        if known.ckpt_path:
            self.resumed_path = find_checkpoint(known.ckpt_path, prefer=("last",))
            self.resumed = read_checkpoint(self.resumed_path)
            if not self.resumed.get("config"):
                raise UserError(
                    f"{self.resumed_path} holds a policy, not a run of `fit`. Resume from "
                    "last.ckpt, or start a new run from this one with --init_from."
                )
            del self.resumed["training"]
            return self.resumed["config"]
        if known.init_from and not has_config:
            source = read_checkpoint(find_checkpoint(known.init_from))
            model = {"class_path": source["agent"], "init_args": source["hyper_parameters"]}
            return {"model": model, "env": source["env"]}
        return {}

    @staticmethod
    def _parse(parser: LightningArgumentParser, base: dict[str, Any], args: list[str]) -> Any:
        try:
            return parser.parse_args([f"--config={json.dumps(base)}"] * bool(base) + args)
        except (argparse.ArgumentError, UnicodeError) as error:
            lines = [
                line.strip(" -") for line in str(error).splitlines() if not TYPE_NOISE.search(line)
            ]
            files = [arg.removeprefix("--config=") for arg in args if arg.startswith("--config=")]
            where = f" (reading {', '.join(files)} and the command line)" if files else ""
            raise UserError(" ".join(filter(None, lines)) + where) from error

    def before_instantiate_classes(self) -> None:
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
            # An endless environment stops a run, and asks for this.
            saved.setdefault(TIME_LIMIT, now.get(TIME_LIMIT))
            for key in (*saved, *(key for key in now if key.startswith("env.kwargs"))):
                if not {key, key.split(".")[0]} & FREE_ON_RESUME and saved.get(key) != now.get(key):
                    raise UserError(
                        f"{key.replace('init_args.', '')} is {now.get(key)!r}, but the run being "
                        f"resumed has {saved.get(key)!r}. "
                        "To change it, start a new run with --init_from."
                    )

    def instantiate_classes(self) -> None:
        try:
            self.config_init = self.parser.instantiate(self.config)
        except ValueError as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, UserError):  # jsonargparse wraps ours in its own
                cause = cause.__cause__
            raise UserError(str(cause or error)) from error
        self.model = self.config_init.model
        self.model.env = self.config_init.env
