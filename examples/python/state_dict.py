"""Publish a model's state_dict, which several processes read into their own models.

The publisher shares each tensor under its key, and takes no further part. A reader copies straight
into its model's tensors, with no serialization. Only bytes move, so an index gives the types and
shapes. Run it with no arguments; it needs torch.
"""

import json
import multiprocessing
import sys

import torch
import yonder

READERS = 3


def new_state(seed: int) -> dict[str, torch.Tensor]:
    """The tensors of a model, in bfloat16, float16, float32 and int64."""
    torch.manual_seed(seed)
    model = torch.nn.Sequential(
        torch.nn.Embedding(4096, 256, dtype=torch.bfloat16),
        torch.nn.Linear(256, 256, dtype=torch.float16),
        torch.nn.BatchNorm1d(256),
    )
    model[2](torch.randn(8, 256))  # gives the running statistics some values
    return dict(model.state_dict())


def index_of(state: dict[str, torch.Tensor]) -> bytes:
    return json.dumps({key: [str(t.dtype), t.shape] for key, t in state.items()}).encode()


def read(address: str, seed: int) -> None:
    state = new_state(seed)
    with yonder.connect(address) as client:
        index = client.open("index")
        if index.read(0, index.size) != index_of(state):
            sys.exit("state_dict: the published model has other types or shapes")
        for key, tensor in state.items():
            with client.open(f"tensors/{key}") as remote:
                remote.read_into(0, tensor)

    if not all(torch.equal(state[key], tensor) for key, tensor in new_state(seed=0).items()):
        sys.exit("state_dict: the tensors differ from the published ones")


def publish() -> None:
    state = new_state(seed=0)
    with yonder.Server("127.0.0.1:0") as server:
        # The tensors are shared in place, so they must not change while readers copy them.
        for key, tensor in state.items():
            server.share(f"tensors/{key}", tensor)
        server.share("index", index_of(state))
        readers = [
            multiprocessing.get_context("spawn").Process(target=read, args=(server.address, seed))
            for seed in range(1, READERS + 1)
        ]
        for reader in readers:
            reader.start()
        for reader in readers:
            reader.join()

    if any(reader.exitcode for reader in readers):
        sys.exit("state_dict: a reader failed")
    print(f"{READERS} readers each loaded {len(state)} tensors")


if __name__ == "__main__":
    publish()
