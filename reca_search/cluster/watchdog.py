"""Removes Ray's processes and its scratch folder, however the driver ends.

After a SIGKILL, Ray's two agents stay for minutes, trying to report it. After a Ctrl-C within
`ray.init`, nothing stops the servers that it had started. So a small process waits on a pipe from
the driver, and cleans up when that closes.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


@contextmanager
def watched(folder: Path) -> Iterator[str]:
    """The folder, and whatever Ray runs from it, ends with the block or with this process."""
    with subprocess.Popen(
        [sys.executable, "-P", __file__, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watcher:
        assert watcher.stdin
        try:
            yield str(folder)
        finally:
            # A line, since a process that the user forked may hold the pipe open.
            with suppress(BrokenPipeError):
                os.write(watcher.stdin.fileno(), b"\n")


def _runs_from(process: psutil.Process, folder: str) -> bool:
    """Ray's programs are given the folder; those that have taken a title keep their logs in it."""
    with suppress(psutil.Error):
        command = process.cmdline()
        if command and command[0].startswith("ray::"):
            logs = os.path.realpath(folder) + os.sep
            return any(file.path.startswith(logs) for file in process.open_files())
        rays = any(f"{os.sep}ray{os.sep}" in word for word in command[:3])
        return rays and any(folder + os.sep in word for word in command)
    return False


def _clean_up(folder: str) -> None:
    while left := [each for each in psutil.process_iter() if _runs_from(each, folder)]:
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.1)  # one of them may just have started another
    shutil.rmtree(os.path.realpath(folder), ignore_errors=True)
    if Path(folder).is_symlink():
        Path(folder).unlink()


if __name__ == "__main__":
    sys.stdin.readline()
    _clean_up(sys.argv[1])
