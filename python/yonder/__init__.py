"""Read, write and persist another process's memory.

A Server shares buffers and files under names. A client from connect() opens them as Remotes, and
moves bytes between those and any contiguous buffer or CPU tensor. Offsets and lengths count bytes,
and times count seconds. yonder.aio offers the same with await.

Threads may share any object. Waiting releases the GIL, and Ctrl-C interrupts it. Failures raise
the subclass of OSError that matches their errno.
"""

from . import _yonder
from ._blocking import (
    Channel,
    Client,
    Listener,
    Remote,
    Server,
    connect,
    connect_channel,
    listen,
)
from ._common import Buffer, Entry, Message, Options, ServerInfo, ServerOptions
from ._heap import Heap
from ._log import enable_logging
from ._yonder import Block, Lock, Region, Timeout, alloc, register

__version__: str = _yonder.version

__all__ = [
    "Block",
    "Buffer",
    "Channel",
    "Client",
    "Entry",
    "Heap",
    "Listener",
    "Lock",
    "Message",
    "Options",
    "Region",
    "Remote",
    "Server",
    "ServerInfo",
    "ServerOptions",
    "Timeout",
    "alloc",
    "connect",
    "connect_channel",
    "enable_logging",
    "listen",
    "register",
]
