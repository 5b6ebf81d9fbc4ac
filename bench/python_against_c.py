"""Time Python's calls and the shared library's in turn, on the same arrays and the same server.

Usage: python_against_c.py MODULE ROUNDS, where MODULE is built from bench/python/calls.c.
YONDER_LINK chooses the link. bench/compare runs it, and reads the samples that it prints.
"""

import ctypes
import itertools
import multiprocessing
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import numpy as np
import yonder
from python_common import (
    BLOCK_BYTES,
    BLOCKS,
    BLOCKS_TITLE,
    Array,
    pattern,
    pin,
    report,
    scatter,
    verify,
)

TURNS_PER_ROUND = 10


def serve(parent: Connection) -> None:
    pin(1)
    with yonder.Server("127.0.0.1:0") as server:
        server.share("own", pattern(), writable=True)
        server.share("mapped", yonder.alloc(4096), writable=True)
        parent.send(server.address)
        parent.recv()


class CClient:
    """A client in the shared library. The Python package has a separate copy of the library."""

    def __init__(self, module: str, address: str) -> None:
        self.library = ctypes.CDLL(module)
        self.library.yd_last_error.restype = ctypes.c_char_p
        self.client = ctypes.c_void_p()
        self.call("yd_client_connect", address.encode(), None, ctypes.byref(self.client))

    def call(self, name: str, *arguments: object) -> None:
        if rc := self.library[name](*arguments):
            sys.exit(f"{name} returned {rc}: {self.library.yd_last_error().decode()}")

    def open(self, name: str) -> ctypes.c_void_p:
        remote = ctypes.c_void_p()
        self.call("yd_client_open", self.client, name.encode(), None, ctypes.byref(remote))
        return remote


def time_blocks(client: yonder.Client, c: CClient, reads: bool, turns: int) -> None:
    remote, c_remote = client.open("own"), c.open("own")
    local, random = pattern(), np.random.default_rng(0)

    def in_python(there: Array, here: Array) -> None:
        move = remote.read_blocks if reads else remote.write_blocks
        move(local, there, here, length=BLOCK_BYTES)

    def in_c(there: Array, here: Array) -> None:
        c.call(
            "move_blocks",
            c_remote,
            ctypes.c_bool(reads),
            local.ctypes,
            there.ctypes,
            here.ctypes,
            ctypes.c_size_t(BLOCK_BYTES),
            ctypes.c_size_t(BLOCKS),
        )

    subjects = {"Python": in_python, "C": in_c}
    for subject, step in subjects.items():
        there, here, found = scatter(random), scatter(random), pattern()
        remote.write(0, found)
        np.negative(found, out=local)
        expected = found[there] if reads else local[here]
        step(there * BLOCK_BYTES, here * BLOCK_BYTES)
        remote.read_into(0, found)
        verify(subject, local[here] if reads else found[there], expected)
    for _, (subject, step) in itertools.product(range(turns), subjects.items()):
        there, here = scatter(random) * BLOCK_BYTES, scatter(random) * BLOCK_BYTES
        start = time.perf_counter_ns()
        step(there, here)
        rate = BLOCKS * BLOCK_BYTES / (time.perf_counter_ns() - start)
        report(f"{'read' if reads else 'write'} {BLOCKS_TITLE}", subject, rate, "GB/s")


def time_small_writes(client: yonder.Client, c: CClient, name: str, turns: int) -> None:
    remote, c_remote = client.open(name), c.open(name)

    def in_python(data: yonder.Buffer, count: int) -> None:
        for _ in itertools.repeat(None, count):
            remote.write(0, data)

    def in_c(data: yonder.Buffer, count: int) -> None:
        c.call("repeat_write", c_remote, bytes(data), ctypes.c_size_t(8), ctypes.c_size_t(count))

    def nanoseconds(
        loop: Callable[[yonder.Buffer, int], None], data: yonder.Buffer, count: int
    ) -> float:
        remote.write(0, bytes(8))
        loop(data, 1)
        if remote.read(0, 8) != bytes(data):
            sys.exit(f"{loop.__name__} wrote the wrong bytes")
        loop(data, count // 4)  # the server may have stopped polling this connection
        start = time.perf_counter_ns()
        loop(data, count)
        return (time.perf_counter_ns() - start) / count

    for kind, data in [("bytes", b"8 bytes."), ("an array", np.array([0.1]))]:
        row = f"write 8 B of {kind} to {name} memory"
        # Turns of about 2 ms are short enough for both sides to meet the same conditions.
        count = 100 + int(2e6 / nanoseconds(in_python, data, 1000))
        for _ in range(turns):
            python_ns, c_ns = nanoseconds(in_python, data, count), nanoseconds(in_c, data, count)
            report(row, "Python", python_ns, "ns")
            report(row, "C", c_ns, "ns")
            report(f"{row}, Python minus C", "Python", python_ns - c_ns, "ns")


def main(module: str, rounds: str) -> None:
    context = multiprocessing.get_context("spawn")
    pipe, child_pipe = context.Pipe()
    server = context.Process(target=serve, args=(child_pipe,), daemon=True)
    server.start()
    child_pipe.close()
    pin(0)
    address, turns = pipe.recv(), TURNS_PER_ROUND * int(rounds)
    c = CClient(module, address)
    with yonder.connect(address) as client:
        for reads in (False, True):
            time_blocks(client, c, reads, turns)
        for name in ("mapped", "own") if client.link == "shm" else ("own",):
            time_small_writes(client, c, name, 3 * turns)
    c.call("yd_client_close", c.client)
    pipe.send("stop")
    server.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
