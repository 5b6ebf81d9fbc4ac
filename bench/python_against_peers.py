"""Time Yonder, mpi4py and Gloo in turn, on the same arrays in the same two processes.

Usage: mpirun -n 2 python python_against_peers.py ROUNDS. Rank 0 sends, and a step ends when it
knows that the bytes are in place. YONDER_LINK and Open MPI's variables choose the link.
bench/compare runs it, and reads the samples that it prints.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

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

RANK = int(os.environ["OMPI_COMM_WORLD_RANK"])
pin(RANK)  # before these libraries start threads

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from mpi4py import MPI  # noqa: E402

TURNS_PER_ROUND = 3
SENDS, PEER, WORLD = RANK == 0, 1 - RANK, MPI.COMM_WORLD

# Both ranks call a step, with the sender's rows and the receiver's.
Step = Callable[[Array, Array], None]


class Yonder:
    """Also keeps the ranks in step: a wait in MPI would take the CPU from the server's threads."""

    def __init__(self, array: Array) -> None:
        self.array = array
        if SENDS:
            self.client = yonder.connect(WORLD.recv(source=PEER))
            self.remote = self.client.open("array")
        else:
            self.server = yonder.Server("127.0.0.1:0")
            self.server.share("array", array, writable=True)
            WORLD.send(self.server.address, PEER)

    def barrier(self) -> None:
        if SENDS:
            self.client.send(b"?")
            self.client.recv()
        else:
            self.server.send(self.server.recv().peer, b"!")

    def blocks(self, source: Array, target: Array) -> None:
        if SENDS:
            self.remote.write_blocks(
                self.array, target * BLOCK_BYTES, source * BLOCK_BYTES, length=BLOCK_BYTES
            )

    def whole(self, source: Array, target: Array) -> None:
        if SENDS:
            self.remote.write(0, torch.from_numpy(self.array))


class Mpi:
    def __init__(self, array: Array) -> None:
        self.array, self.packed = array, array[:BLOCKS].copy()
        self.block = MPI.BYTE.Create_contiguous(BLOCK_BYTES).Commit()
        self.window = MPI.Win.Create(array, comm=WORLD)
        self.window.Fence()
        self.move = WORLD.Send if SENDS else WORLD.Recv

    def acknowledge(self) -> None:
        (WORLD.Recv if SENDS else WORLD.Send)(bytearray(1), PEER)

    def each_block(self, source: Array, target: Array) -> None:
        post = WORLD.Isend if SENDS else WORLD.Irecv
        rows = (source if SENDS else target).tolist()
        MPI.Request.Waitall([post(self.array[row], PEER) for row in rows])
        self.acknowledge()

    def datatype(self, source: Array, target: Array) -> None:
        rows = self.block.Create_indexed_block(1, (source if SENDS else target).tolist()).Commit()
        self.move([self.array, 1, rows], PEER)
        rows.Free()
        self.acknowledge()

    def pack(self, count: int, source: Array, target: Array) -> None:
        packed = self.packed[:count]
        for rows in (source if SENDS else target).reshape(-1, count):
            if SENDS:
                np.take(self.array, rows, axis=0, out=packed, mode="clip")  # "raise" copies twice
            self.move(packed, PEER)
            if not SENDS:
                self.array[rows] = packed
        self.acknowledge()

    def put_blocks(self, source: Array, target: Array) -> None:
        if SENDS:
            for row, offset in zip(source.tolist(), (target * BLOCK_BYTES).tolist(), strict=True):
                self.window.Put(self.array[row], PEER, offset)
        self.window.Fence()

    def whole(self, source: Array, target: Array) -> None:
        self.move(self.array, PEER)
        self.acknowledge()

    def put_whole(self, source: Array, target: Array) -> None:
        if SENDS:
            self.window.Put(self.array, PEER)
        self.window.Fence()


class Gloo:
    def __init__(self, array: Array, directory: str) -> None:
        dist.init_process_group("gloo", f"file://{directory}/store", world_size=2, rank=RANK)
        self.tensor = torch.from_numpy(array)
        self.packed = self.tensor[:BLOCKS].clone()
        self.move: Callable[[torch.Tensor, int], object] = dist.send if SENDS else dist.recv

    def acknowledge(self) -> None:
        (dist.recv if SENDS else dist.send)(torch.zeros(1), PEER)

    def each_block(self, source: Array, target: Array) -> None:
        post = dist.isend if SENDS else dist.irecv
        for work in [
            post(self.tensor[row], PEER) for row in (source if SENDS else target).tolist()
        ]:
            assert work
            work.wait()
        self.acknowledge()

    def pack(self, count: int, source: Array, target: Array) -> None:
        packed = self.packed[:count]
        for rows in torch.from_numpy(source if SENDS else target).reshape(-1, count):
            if SENDS:
                torch.index_select(self.tensor, 0, rows, out=packed)
            self.move(packed, PEER)
            if not SENDS:
                self.tensor.index_copy_(0, rows, packed)
        self.acknowledge()

    def whole(self, source: Array, target: Array) -> None:
        self.move(self.tensor, PEER)
        self.acknowledge()


def measure(title: str, steps: dict[str, Step], ours: Yonder, whole: bool, turns: int) -> None:
    """The first turn is checked, and not reported."""
    array, original, random = ours.array, pattern(), np.random.default_rng(0)
    size = array.nbytes if whole else BLOCKS * BLOCK_BYTES
    for turn in range(1 + turns):
        for subject, step in steps.items():
            source, target = scatter(random), scatter(random)
            checks = turn == 0 and not SENDS
            if checks:
                array.fill(0)
            ours.barrier()
            start = time.perf_counter_ns()
            step(source, target)
            rate = size / (time.perf_counter_ns() - start)
            ours.barrier()
            if checks and whole:
                verify(subject, array, original)
            elif checks:
                verify(subject, array[target], original[source])
            if turn and SENDS:
                report(title, subject, rate, "GB/s")


def main(rounds: str) -> None:
    array, turns = pattern(), TURNS_PER_ROUND * int(rounds)
    with tempfile.TemporaryDirectory() as directory:
        mpi, gloo, ours = Mpi(array), Gloo(array, WORLD.bcast(directory)), Yonder(array)
        blocks: dict[str, Step] = {
            "yonder": ours.blocks,
            "mpi4py, Isend for each": mpi.each_block,
            "mpi4py, Put for each": mpi.put_blocks,
            "mpi4py, indexed datatype": mpi.datatype,
            "mpi4py, packed": partial(mpi.pack, BLOCKS),
            "mpi4py, packed by 1 MiB": partial(mpi.pack, 64),
            "Gloo on TCP, isend for each": gloo.each_block,
            "Gloo on TCP, packed": partial(gloo.pack, BLOCKS),
            "Gloo on TCP, packed by 1 MiB": partial(gloo.pack, 64),
        }
        whole: dict[str, Step] = {
            "yonder": ours.whole,
            "mpi4py, Send": mpi.whole,
            "mpi4py, Put": mpi.put_whole,
            "Gloo on TCP, send": gloo.whole,
        }
        layer = os.environ.get("OMPI_MCA_pml", "its default")
        measure(f"{BLOCKS_TITLE}, Open MPI with {layer}", blocks, ours, False, turns)
        measure(f"one tensor of 256 MiB, Open MPI with {layer}", whole, ours, True, turns)
        if SENDS:
            ours.client.close()
        mpi.window.Free()
        dist.destroy_process_group()
        WORLD.Barrier()


if __name__ == "__main__":
    main(*sys.argv[1:])
