"""Watch and hold a server's verifying processes."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from tests.llamastack.support import wait_for


def workers(server):
    """The server's live verifying processes."""
    found = []
    for child in psutil.Process(server.process.pid).children():
        with suppress(psutil.Error):
            if child.status() != psutil.STATUS_ZOMBIE:
                found.append(child)
    return found


class Gate:
    """Holds jobs in progress for as long as a test likes, with no timing in it.

    Every job begins by reading the pinned DID document. While the gate is shut, that path is a named pipe.
    """

    def __init__(self, path, did_json):
        self.path, self._document = path, did_json.read_bytes()
        path.write_bytes(self._document)

    def __enter__(self):
        self.path.unlink()
        os.mkfifo(self.path)
        self._pipe = os.open(self.path, os.O_RDWR)
        return self

    def __exit__(self, *_):
        """A job that is held now goes on. If several are, only one of them gets the document."""
        self.path.with_suffix(".new").write_bytes(self._document)
        self.path.with_suffix(".new").replace(self.path)
        os.write(self._pipe, self._document)
        os.close(self._pipe)

    def holding(self, server, count=1):
        """Wait until this many of the server's processes are held, and return them."""

        def held():
            found = []
            for worker in workers(server):
                with suppress(OSError):
                    if any(fd.readlink() == self.path for fd in Path(f"/proc/{worker.pid}/fd").iterdir()):
                        found.append(worker)
            return len(found) >= count and found

        return wait_for(held, "a job to reach the gate")


def gone(process):
    """Wait for a psutil process to end."""

    def ended():
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(ended, "a verifying process to end")
