"""Hand a request's KV cache from a prefill process to a decode process, in scattered blocks.

Each process has a paged cache, in which a request owns whichever pages were free. The decoder
shares its cache and says which pages to fill. One write_blocks() fills them in every layer,
straight from the other cache. Run it with no arguments; it needs NumPy.
"""

import multiprocessing
import sys

import numpy as np
import yonder
from numpy.typing import NDArray

LAYERS, PAGES, REQUEST_PAGES = 8, 256, 48
PAGE_SHAPE = (2, 16, 4, 64)  # key and value, tokens, heads, head size
PAGE_BYTES = 2 * 16 * 4 * 64 * 2  # of float16
TIMEOUT = 60


def new_cache() -> NDArray[np.float16]:
    return np.zeros((LAYERS, PAGES, *PAGE_SHAPE), np.float16)


def free_pages(seed: int) -> NDArray[np.int64]:
    """Stands in for a page allocator."""
    return np.random.default_rng(seed).permutation(PAGES)[:REQUEST_PAGES]


def attention() -> NDArray[np.float16]:
    """Stands in for the model. Its result is always the same, so the decoder can check it."""
    return np.random.default_rng(0).random((LAYERS, REQUEST_PAGES, *PAGE_SHAPE)).astype(np.float16)


def offsets(pages: NDArray[np.int64]) -> NDArray[np.int64]:
    """Where the pages lie in a cache, in bytes, layer after layer."""
    return (np.arange(LAYERS)[:, None] * PAGES + pages).ravel() * PAGE_BYTES


def prefill(address: str) -> None:
    cache, pages = new_cache(), free_pages(seed=1)
    cache[:, pages] = attention()
    with yonder.connect(address) as client:
        remote = client.open("kv")
        client.send(b"which pages?")
        remote_pages = np.frombuffer(client.recv(TIMEOUT), np.int64)
        remote.write_blocks(cache, offsets(remote_pages), offsets(pages), length=PAGE_BYTES)
        client.send(b"filled")  # a message arrives after the writes before it


def decode() -> None:
    cache, pages = new_cache(), free_pages(seed=2)
    with yonder.Server("127.0.0.1:0") as server:
        server.share("kv", cache, writable=True)
        process = multiprocessing.get_context("spawn").Process(
            target=prefill, args=(server.address,), daemon=True
        )
        process.start()
        server.send(server.recv(TIMEOUT).peer, pages)
        server.recv(TIMEOUT)
        process.join()

    expected = new_cache()
    expected[:, pages] = attention()
    if process.exitcode or not np.array_equal(cache, expected):
        sys.exit("kv_cache: the handover failed")
    print(f"received {LAYERS * REQUEST_PAGES} blocks of {PAGE_BYTES // 1024} KiB")


if __name__ == "__main__":
    decode()
