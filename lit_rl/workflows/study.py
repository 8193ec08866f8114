"""The `study` command."""

import json
import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import joblib
from tqdm import tqdm

from lit_rl.errors import UserError, require
from lit_rl.files import check_output, replacing
from lit_rl.workflows.config_files import dotted, find_config
from lit_rl.workflows.report import check_outputs, report
from lit_rl.workflows.studies.jobs import Job, forget_digests, make_job
from lit_rl.workflows.studies.plan import read_plan
from lit_rl.workflows.studies.processes import stop_all

SIGNATURE = b'"format": 1,\n "report":'  # of study.json


@dataclass
class Studied:
    folder: str
    runs: int
    skipped: int  # had finished before
    failed: dict[str, str]  # each one's folder and cause
    report: str

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        finished = self.runs - len(self.failed)
        lines = [f"Failed: {folder}\n  {cause}" for folder, cause in self.failed.items()]
        lines.append(f"{finished} of {self.runs} runs finished ({self.skipped} of them earlier).")
        return "\n".join([*lines, f"Report: {self.report}"])


def study(
    config: str,
    out: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    overwrite: bool = False,
) -> Studied:
    require(workers is None or workers > 0, "--workers", workers, "above 0")
    forget_digests()
    path = find_config(config, "studies")
    plan, folder = read_plan(path), Path(out or f"tb_logs/studies/{path.stem}").absolute()
    made: dict[str, Path] = {}
    first: dict[str, Job] = {}
    for name, step in plan.first.items():
        ((command, options),) = step.items()
        first[name] = make_job(command, dotted(options), name, folder / "first", made, path.parent)
        made[name] = first[name].product
    jobs: dict[str, Job] = {}
    listed: dict[str, dict[str, Any]] = {}
    for seed in plan.seeds:  # so that a study that is cut short has some runs of every setting
        for label, options in plan.settings():
            seeded = options | {"seed_everything": seed}
            job = make_job(
                "fit", seeded, f"{label} seed={seed}", folder / "runs", made, path.parent
            )
            key = job.folder.relative_to(folder).as_posix()
            jobs[key], listed[key] = job, {"setting": label, "seed": seed, "error": None}

    def write_manifest() -> None:
        """`report` goes by this list, so it never mixes in runs of settings that have changed."""
        manifest = {"format": 1, "report": plan.report, "runs": listed}
        with replacing(folder / "study.json") as partial:
            partial.write_text(json.dumps(manifest, indent=1))

    folder.mkdir(parents=True, exist_ok=True)
    check_output(folder / "study.json", overwrite, [path], SIGNATURE)
    check_outputs(folder, overwrite)
    write_manifest()
    waiting = {key: job for key, job in jobs.items() if not job.is_done()}
    skipped, failed = len(jobs) - len(waiting), {}
    with (
        _workers(workers, ray) as parallel,
        tqdm(total=len(jobs), initial=skipped, unit=" runs") as bar,
    ):
        for name, job in first.items():
            bar.set_description(name)
            if error := job.run(Path.cwd()):
                raise UserError(f"first.{name} failed: {error}")
        bar.set_description(path.stem)
        bar.unpause()
        tasks = (joblib.delayed(_run)(key, job, Path.cwd()) for key, job in waiting.items())
        for key, error in parallel(tasks):
            if error:
                failed[str(folder / key)] = listed[key]["error"] = error
                bar.set_postfix(failed=len(failed))
                write_manifest()
            bar.update()
    return Studied(
        str(folder), len(jobs), skipped, failed, report(str(folder), overwrite=overwrite).page
    )


def _run(key: str, job: Job, cwd: Path) -> tuple[str, str | None]:
    return key, job.run(cwd)


@contextmanager
def _workers(workers: int | None, ray: str | None) -> Iterator[Any]:
    """Maps joblib's tasks to their results as they finish. If stopped, it has its runs save."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if ray:
            yield _on_ray(ray)
        else:  # threads, since each only waits for its process
            yield joblib.Parallel(workers or -1, "threading", "generator_unordered", batch_size=1)
    finally:
        signal.signal(signal.SIGTERM, before)
        stop_all()


def _on_ray(address: str) -> Any:
    try:
        import ray
    except ImportError:
        raise UserError(
            '--ray needs the ray extra. In the checkout: pip install ".[ray]"'
        ) from None
    ray.init(address, logging_level=logging.ERROR)

    def parallel(tasks: Any) -> Iterator[Any]:
        remote = ray.remote(num_cpus=1)(_run)
        pending = [remote.remote(*arguments) for _, arguments, _ in tasks]
        while pending:
            done, pending = ray.wait(pending)
            yield ray.get(done[0])

    return parallel
