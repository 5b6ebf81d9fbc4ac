"""What the tests share, apart from fixtures."""

import asyncio
import concurrent.futures
import contextlib
import functools
import os
import random
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest
import yonder

ANY_PORT = os.environ.get("YONDER_TEST_HOST", "127.0.0.1") + ":0"
PATIENCE = 60  # seconds, after which a test counts as hung


def noise(length, seed=0):
    return random.Random(seed).randbytes(length)


@contextlib.contextmanager
def fails(code, match=None, kind=OSError):
    with pytest.raises(kind, match=match) as caught:
        yield
    assert caught.value.errno == code, caught.value


def in_loop(test):
    """Run an async test in an event loop of its own, where no callback may fail."""

    @functools.wraps(test)
    def run(*arguments, **keywords):
        failures = []
        with asyncio.Runner() as runner:
            runner.get_loop().set_exception_handler(lambda _, context: failures.append(context))
            runner.run(test(*arguments, **keywords))
        assert not failures

    return run


async def begun(coroutine):
    """Return a task that has run up to its first wait."""
    task = asyncio.ensure_future(coroutine)
    await asyncio.sleep(0)
    assert not task.done(), task
    return task


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@contextlib.contextmanager
def switching_only_at_waits():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(PATIENCE)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)


def in_thread(function, *arguments):
    """Return the future of a call on a new thread, once that thread has released the GIL."""
    future = concurrent.futures.Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    with switching_only_at_waits():
        threading.Thread(target=run, daemon=True).start()
    return future


@contextlib.contextmanager
def signal_at_wait(handler):
    """Send SIGINT, with this handler, as soon as the block releases the GIL."""
    entered = threading.Event()

    def send():
        entered.wait()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, handler)
    with switching_only_at_waits():
        sender = in_thread(send)
        try:
            entered.set()
            yield
        finally:
            sender.result()
            signal.signal(signal.SIGINT, previous)


def interrupt(function, *arguments):
    """Press Ctrl-C while the call waits."""
    with pytest.raises(KeyboardInterrupt), signal_at_wait(signal.default_int_handler):
        function(*arguments)


def interrupt_once_begun(client, function, *arguments):
    """As interrupt(), but not before the thread that polls the client has posted the call."""

    def handler(*_):
        with pytest.raises(yonder.Timeout):
            client.recv(0)  # is tried after the call
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), signal_at_wait(handler):
        function(*arguments)


def is_held(array):
    """Whether a bytearray is exported."""
    try:
        array.append(0)
    except BufferError:
        return True
    array.pop()
    return False


def run_script(text, *arguments):
    """Run a program that must succeed with no warning, and return its output."""
    # From 3.12 on, Python warns of every fork in a process that has threads.
    command = [sys.executable, "-Wignore::DeprecationWarning", "-c", textwrap.dedent(text)]
    result = subprocess.run(
        [*command, *arguments], capture_output=True, text=True, timeout=PATIENCE
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


class Peer:
    """A process that runs peer.py."""

    def __init__(self, directory):
        self.directory = directory
        self.process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("peer.py"), ANY_PORT, directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.address = self.process.stdout.readline().strip()
        assert self.address

    @contextlib.contextmanager
    def stopped(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def close(self):
        if self.process.returncode is None:
            self.process.communicate()
            assert self.process.returncode == 0
