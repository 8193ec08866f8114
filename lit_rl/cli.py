"""The commands. Each imports its workflow only when it runs, so the light ones answer at once."""

import argparse
import atexit
import gc
import json
import logging
import os
import sys
import time
from contextlib import nullcontext, redirect_stdout
from importlib import import_module
from typing import Any

from lit_rl.errors import UserError

RUN = "a run folder, or a checkpoint"
LOG = "a table (CSV, Parquet, xlsx), an .npz, a Minari dataset or a YAML spec"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("lit-rl", description="Off-policy RL on PyTorch Lightning.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, does: str, **options: Any) -> Any:
        sub = commands.add_parser(
            name,
            help=does,
            description=does,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
            **options,
        )
        sub.add_argument(
            "--json", action="store_true", help="print one JSON object and nothing else"
        )
        return sub.add_argument

    def opens_a_run(add: Any) -> None:
        add("run", help=RUN)
        add("--allow", action="append", metavar="MODULE", help="let the run import this module")

    def writes(add: Any, option: str, meaning: str, **options: Any) -> None:
        add(option, help=meaning, **options)
        add("--overwrite", action="store_true", help="replace a file that is there already")

    command("fit", "Train: fit --config NAME [--key value ...]", add_help=False)

    add = command("evaluate", "Play without exploration, or forecast from a log")
    opens_a_run(add)
    add("--episodes", type=int, help="how many to play (10)")
    add("--seed", type=int, help="the first reset seed (10000)")
    add("--epsilon", type=float, help="the chance of a random action (0.001 on Atari, else 0)")
    writes(add, "--video", "film the first episode to this .mp4 or .gif")
    add("--log", dest="log_path", metavar="LOG", help=f"judge without a simulator, on {LOG}")
    add("--plot", help="with --log: where the plot goes (verdict.png in the run folder)")
    add("--page", help="with --log: where the page goes (forecast.html in the run folder)")

    add = command("collect", "Write a log of a policy's good episodes")
    opens_a_run(add)
    add("--records", type=int, required=True, help="transitions to write")
    add("--min_return", type=float, help="leave out episodes below this")
    add("--seed", type=int, help="the first reset seed (1000000)")
    writes(add, "--out", "a .csv, .parquet or .npz file", required=True)

    add = command("inspect", "Say what a log holds, and what is wrong with it")
    add("path", metavar="LOG", help=LOG)
    writes(add, "--plot", "draw each column over time to this .png")

    add = command("export", "Write a policy as one ONNX file")
    opens_a_run(add)
    writes(add, "--out", "an .onnx file", required=True)

    add = command("operate", "Run a policy on a machine, behind a guard")
    opens_a_run(add)
    add("--spec", required=True, help="the log's YAML spec, with `connect:`")
    add("--mode", choices=("shadow", "control"), help="shadow, the default, writes nothing")
    add("--steps", type=int, help="stop after so many (never)")
    add("--speed", type=float, help="for a simulator that runs so many times as fast (1)")
    writes(add, "--record", "a .csv file, with a row for each step", required=True)

    add = command("study", "Run a grid of settings over several seeds, and report on it")
    add("--config", required=True, help="a study's YAML file, or a shipped one such as tutorial")
    writes(add, "--out", "its folder (tb_logs/studies/NAME)")
    add("--workers", type=int, help="runs at a time (one for each core)")
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster, whose nodes share the folder")

    add = command("report", "Compare a study's runs, or any folder of runs")
    writes(add, "folder", "a study's folder, or any that holds runs", metavar="DIR")
    add("--last", type=int, help="a run's score is the mean of its last episodes (20)")
    add("--thresholds", type=float, nargs="+", help="also give steps and time to these returns")
    return parser


def preload(command: str) -> None:
    """Imports make many objects that all stay, and looking for garbage among them is slow."""
    gc.disable()
    if command in ("fit", "evaluate", "collect", "export", "operate"):
        import torch

        if not torch.cuda.device_count():  # then triton only costs time, at both ends of a run
            logging.getLogger("torch.utils.flop_counter").setLevel(logging.ERROR)
            sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
    _home(command)
    gc.freeze()
    gc.enable()
    if sys.modules.get("triton"):
        atexit.register(gc.unfreeze)  # it takes a second, but triton would report leaks


def _home(command: str) -> Any:
    return import_module("lit_rl.logs" if command == "inspect" else f"lit_rl.workflows.{command}")


def run(command: str, options: dict[str, Any], rest: list[str], started: float) -> Any:
    workflow = _home(command)
    if command == "inspect":
        return workflow.inspect_log(**options)
    if command == "fit":
        return workflow.fit(rest, started)
    if "log_path" in options:
        if extra := options.keys() & {"episodes", "seed", "epsilon", "video"}:
            raise UserError(f"--{min(extra)} is for playing, and cannot be used with --log.")
        return workflow.evaluate_on_log(**options)
    if extra := options.keys() & {"plot", "page"}:
        raise UserError(f"--{min(extra)} needs --log.")
    return getattr(workflow, command)(**options)


def main(argv: list[str] | None = None) -> int:
    started = time.monotonic()
    parser = make_parser()
    arguments, rest = parser.parse_known_args(argv)
    options = vars(arguments)
    command, as_json = options.pop("command"), options.pop("json", False)
    if rest and command != "fit":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        with redirect_stdout(sys.stderr) if as_json else nullcontext():
            if argv is None:  # the process is ours
                preload(command)
            result = run(command, options, rest, started)
        if result is not None:
            print(json.dumps(result.as_dict()) if as_json else result, flush=True)
    except BrokenPipeError:  # as under `| head`; Python would flush again on its way out
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        print(f"lit-rl {command}: {error}", file=sys.stderr)
        return 1
    except MemoryError as error:
        print(f"lit-rl {command}: Memory ran out. {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    if signal := getattr(result, "signal", None):
        return 128 + signal
    return 1 if getattr(result, "failed", None) else 0
