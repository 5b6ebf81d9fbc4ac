"""The workload and the output of the programs in bench/compare's python section."""

import json
import os

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.int64]

BLOCK_BYTES, BLOCKS, ARRAY_BLOCKS = 16384, 4096, 16384
BLOCKS_TITLE = "4,096 blocks of 16 KiB"


def pin(end: int) -> None:
    """Gives the client (0) or the server (1) its own CPU. Later threads inherit that."""
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[end]])


def pattern() -> Array:
    """256 MiB with a row for each block. No word is zero, and no two are equal."""
    return np.arange(1, ARRAY_BLOCKS * BLOCK_BYTES // 8 + 1).reshape(ARRAY_BLOCKS, -1)


def scatter(random: np.random.Generator) -> Array:
    """The rows of one step. Each step has others, so that few of them are in a cache."""
    return random.permutation(ARRAY_BLOCKS)[:BLOCKS]


def verify(subject: str, found: Array, expected: Array) -> None:
    if not np.array_equal(found, expected):
        raise SystemExit(f"{subject} moved the wrong bytes")


def report(row: str, subject: str, value: float, unit: str) -> None:
    print(json.dumps({"row": row, "subject": subject, "value": value, "unit": unit}), flush=True)
