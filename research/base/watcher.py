"""Passes on a host's native log, with a plain message in the place of a crash for want of a peer.

JAX aborts the process then, where Python can catch nothing. So this runs as a script beside it.
"""

import signal
import sys

LOST = (
    "Another host has failed, stopped or cannot be reached: see its log. Start the same command on "
    "every host, and it continues from the last checkpoint."
)
MISSING = (
    "Not every host joined in time. Start the command on all of them, check that they can reach "
    "host 0 at the address in --hosts, with no proxy between, or raise --hosts_timeout."
)


def relay() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # It ends when its host does.
        signal.signal(number, signal.SIG_IGN)
    for line in sys.stdin.buffer:
        if b"Terminating process because the JAX distributed service" in line:
            never_came = b"DEADLINE_EXCEEDED" in line and b"Shutdown" not in line
            print(f"error: {MISSING if never_came else LOST}", flush=True)
            sys.stdin.buffer.read()
            return
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    relay()
