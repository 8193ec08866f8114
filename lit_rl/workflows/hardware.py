"""Choosing a device and thread count where the user has not, and tuning the process."""

import ctypes
import logging
import platform
import threading
import warnings
from typing import Any

import torch

from lit_rl.envs.config import usable_cores
from lit_rl.errors import UserError

# Below this many weights an update is mostly call overhead, which more threads only add to.
LARGE_NETWORK = 500_000
THREAD_SHARE = 8_000_000  # weights times rows, which keep one more thread busy
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
QUIET: dict[str, Any] = dict.fromkeys(  # a Trainer that prints and writes nothing
    ("logger", "enable_progress_bar", "enable_checkpointing", "enable_model_summary"), False
)


def _count_weights(agent: torch.nn.Module) -> int:
    return sum(w.numel() for w in agent.parameters() if w.requires_grad)


def is_large(agent: torch.nn.Module) -> bool:
    return _count_weights(agent) > LARGE_NETWORK


def choose_devices(agent: Any, trainer: dict[str, Any]) -> dict[str, Any]:
    """Lightning's `auto` would put a tiny network on a GPU, and start a rank on each GPU."""
    accelerator, devices = trainer["accelerator"], trainer["devices"]
    gpu = "cuda" if torch.cuda.is_available() else torch.backends.mps.is_available() and "mps"
    names_gpus = devices != "auto" and not str(devices).isdigit()  # [0], "0,1" or -1
    if accelerator == "auto":
        sees = agent.interface.is_image or agent.interface.images
        pays = names_gpus or ((sees or is_large(agent)) and not agent.hparams.compile)
        accelerator = gpu if gpu and pays else "cpu"
    if names_gpus and accelerator == "cpu":
        raise UserError(
            f"trainer.devices is {devices}, which names GPUs, and this run "
            f"{'is on the CPU' if gpu else 'finds none'}. For the CPU, give a number of processes."
        )
    return {"accelerator": accelerator, "devices": 1 if devices == "auto" else devices}


def threads_for(network: torch.nn.Module, rows: int = 1, ranks: int = 1) -> int:
    """As many as pay on the CPU, for batches of so many rows."""
    cores = usable_cores() // ranks
    busy = cores if is_large(network) else _count_weights(network) * rows // THREAD_SHARE
    return max(1, min(busy, cores))


def tune_process(threads: int = 1) -> None:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Adam's averages for dead units decay into very slow numbers
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each update hands its activations back to the system and faults them in again,
        # which costs a quarter of a Pong update.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(M_TRIM_THRESHOLD, 128 * 2**20)


def _unless_tensorboards(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's writer raises a failed write again in the main thread, where it is reported."""
    if not type(failure.thread).__module__.startswith("tensorboard."):
        threading.__excepthook__(failure)


def quieten_lightning() -> None:
    """Its notes and tips are about supervised training, and would bury ours."""
    from lightning.pytorch.utilities.warnings import PossibleUserWarning  # `operate` does without

    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    threading.excepthook = _unless_tensorboards
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", category=FutureWarning, module="lightning|gymnasium")
    warnings.filterwarnings("ignore", message=".*`IterableDataset` has `__len__`")
