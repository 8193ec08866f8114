"""Progress bars."""

import sys
from typing import Any

from tqdm import tqdm


def make_bar(name: str, **options: Any) -> tqdm:
    seconds = 0.5 if sys.stderr.isatty() else 10  # spare a log file
    return tqdm(desc=name, dynamic_ncols=True, mininterval=seconds, miniters=0, **options)
