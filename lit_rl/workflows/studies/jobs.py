"""One command of a study, in a folder that is named after all that decides its result."""

import hashlib
import json
import re
import uuid
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from lit_rl.errors import UserError
from lit_rl.users_code import modules_named
from lit_rl.workflows.config_files import as_option, dotted, find_config
from lit_rl.workflows.run_folder import OUTPUT, contents, run_lock, run_status
from lit_rl.workflows.studies.code import code_digest
from lit_rl.workflows.studies.processes import run_command

LOG_NAME = "log.parquet"


@dataclass
class Job:
    command: str  # fit or collect
    arguments: list[str]
    folder: Path

    @property
    def product(self) -> Path:
        return self.folder / LOG_NAME if self.command == "collect" else self.folder

    def is_done(self) -> bool:
        if self.command == "collect":
            return self.product.exists()
        return run_status(self.folder) == "finished"

    def run(self, cwd: Path) -> str | None:
        """Start or resume it, on one core. Returns what went wrong, if anything did."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with run_lock(self.folder):  # a worker of a study that was killed may still be at it
            if self.is_done():
                return None
        if self.command == "collect":
            arguments = [*self.arguments, f"--out={self.product}"]
        elif (self.folder / "checkpoints" / "last.ckpt").exists():
            arguments = [f"--ckpt_path={self.folder}"]
        else:
            if contents(self.folder):  # it cannot resume, and `fit` writes over nothing
                self.folder.rename(f"{self.folder}.unfinished-{uuid.uuid4().hex[:4]}")
                self.folder.mkdir()
            arguments = [
                *self.arguments,
                f"--folder={self.folder}",
                "--trainer.enable_progress_bar=false",
            ]
        output = self.folder / OUTPUT
        code = run_command([self.command, *arguments], cwd, output)
        if code == 0:
            return None
        text = output.read_text(errors="replace").strip()
        _, said, message = text.rpartition(f"lit-rl {self.command}: ")
        return message if said else f"Exit code {code}. {text.rpartition(chr(10))[2]}"


def make_job(
    command: str,
    options: dict[str, Any],
    label: str,
    parent: Path,
    made: dict[str, Path],
    home: Path,
) -> Job:
    """`$name` stands for what an earlier step `made`. Other paths may be relative to `home`."""
    options, identity = dict(options), dict(options)
    for key, value in options.items():
        if isinstance(value, str) and value.startswith("$"):
            if value[1:] not in made:
                raise UserError(
                    f"{key} is {value}, but no earlier step under `first` has that name."
                )
            options[key], identity[key] = (
                str(made[value[1:]]),
                made[value[1:]].relative_to(parent.parent).as_posix(),
            )
        elif key in ("pretrain.log", "init_from", "run") and value:
            options[key] = str((home / value).absolute()) if (home / value).exists() else value
            identity[key] = _contents(key, options[key])
    if "config" in options:
        options["config"] = find_config(str(options["config"]), beside=home).absolute()
        identity["config"] = _config_identity(options["config"], options)
    identity["code"] = code_digest(frozenset(modules_named(identity)))
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()
    # The config first, and then the class, since each resets what was given before it.
    keys = sorted(options, key=lambda key: (key != "config", key != "model"))
    arguments = [options[k] if k == "run" else f"--{k}={as_option(options[k])}" for k in keys]
    readable = re.sub(r"[^\w.=-]+", "_", label)[:80].lstrip(".-")
    return Job(command, arguments, parent / f"{readable}-{digest[:10]}")


def _config_identity(path: Path, options: dict[str, Any]) -> Any:
    try:
        config = dotted(yaml.safe_load(path.read_bytes()))
    except (yaml.YAMLError, AttributeError) as error:
        raise UserError(f"{path} is not a config: {error}") from error
    for key in ("pretrain.log", "init_from"):
        if config.get(key) and key not in options:
            config[key] = _contents(key, config[key])
    return config


def _contents(key: str, path: str) -> str:
    """A file that has changed makes another experiment, even under the same name."""
    if key == "pretrain.log":
        return _log_digest(path)
    from lit_rl.checkpoint import find_checkpoint

    with find_checkpoint(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache
def _log_digest(path: str) -> str:
    from lit_rl.logs import read_log

    return read_log(path).digest()


def forget_digests() -> None:
    code_digest.cache_clear()
    _log_digest.cache_clear()
