"""Every Python process of a `watched` command starts with this file, as it lies on PYTHONPATH.

It stops and logs any attempt to reach another machine, logs each photo that is decoded, and kills the
process at the photos that the test has named.
"""

import os
import signal
import sys
from pathlib import Path

NOTES = Path(os.environ["WATCHED_NOTES"])
LOOPBACK = {None, "", "localhost", "127.0.0.1", "::1"}


def note(name, line):
    with (NOTES / name).open("a", errors="backslashreplace") as file:
        print(line, file=file)


def watch(event, arguments):
    host = None
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "open" and (caller := sys._getframe().f_back) and caller.f_code.co_name == "read_photo":
        name = Path(arguments[0]).name
        note("read", name)
        if (order := NOTES / f"kill-once-{name}").exists() or (NOTES / f"kill-always-{name}").exists():
            order.unlink(missing_ok=True)
            os.kill(os.getpid(), signal.SIGKILL)
    if host not in LOOPBACK:
        note("outside", f"{event} {host}")
        raise OSError("tests reach no other machine")


sys.addaudithook(watch)
