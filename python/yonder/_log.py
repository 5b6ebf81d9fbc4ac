"""Passes the library's log to the logging module."""

import logging
import os
import threading

from . import _yonder

_LEVELS = {1: logging.WARNING, 2: logging.INFO, 3: logging.DEBUG}
_pipe: tuple[int, int] | None = None
_lock = threading.Lock()


def enable_logging(level: int = logging.WARNING) -> None:
    """Send the library's log, from this level up, to the logger "yonder".

    A daemon thread passes the lines on, so they come a little late, and some are dropped if it
    falls far behind. A forked child has to call this again.
    """
    global _pipe
    threshold = max((own for own, theirs in _LEVELS.items() if theirs >= level), default=0)
    with _lock:
        if _pipe is None:
            _pipe = os.pipe()
            os.set_blocking(_pipe[1], False)
            threading.Thread(
                target=_forward, args=_pipe[:1], name="yonder-log", daemon=True
            ).start()
        _yonder.log_to(_pipe[1] if threshold else -1, threshold)


def _forward(fd: int) -> None:
    logger = logging.getLogger("yonder")
    rest = b""
    while data := os.read(fd, 1 << 16):
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            logger.log(_LEVELS[int(line[:1])], "%s", line[1:].decode())


def _forget_parent() -> None:
    global _pipe, _lock
    if _pipe is not None:
        _yonder.log_to(-1, 0)
        for fd in _pipe:
            os.close(fd)
    _pipe, _lock = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_parent)
