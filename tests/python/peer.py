"""peer.py ADDRESS DIRECTORY: a server that echoes messages, until its standard input ends."""

import ctypes
import signal
import sys
import threading

import yonder

SIZE = 4 << 20
PR_SET_PDEATHSIG = 1


def echo(server):
    while True:
        peer, data = server.recv()
        try:
            server.send(peer, data)
        except OSError as error:  # the client has left
            print("peer.py:", error, file=sys.stderr)


if __name__ == "__main__":
    # A stopped process would not notice the end of its input.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    server = yonder.Server(sys.argv[1], directory=sys.argv[2])
    server.share("memory", bytearray(SIZE), writable=True)
    server.share("mapped", yonder.alloc(SIZE), writable=True)
    server.share("constant", b"constant")
    threading.Thread(target=echo, args=[server], daemon=True).start()
    print(server.address, flush=True)
    sys.stdin.read()
