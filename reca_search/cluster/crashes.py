"""Keeps what a job prints, and tells from it why a worker died. Ray knows only that it did."""

import faulthandler
import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

_FATAL = "Fatal Python error: "  # how faulthandler begins
_TAIL_BYTES = 20_000
_VMSTAT = Path("/proc/vmstat")


def trace_crashes() -> None:
    """From now on, a crash or `os._exit` in this process prints its cause and a traceback."""
    faulthandler.disable()  # Ray may have put a handler of its own before it
    faulthandler.enable(all_threads=False)
    worker, leave = os.getpid(), os._exit

    def traced_exit(status: int) -> NoReturn:
        if os.getpid() == worker:  # every forked process ends in this way
            os.write(2, f"{_FATAL}os._exit({status})\n\n".encode())
            faulthandler.dump_traceback(2, all_threads=False)
        leave(status)

    os._exit = traced_exit


def _kills_for_memory() -> int:
    """How many processes Linux has killed for lack of memory, the machine's or a cgroup's."""
    with suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)", _VMSTAT.read_text(), re.MULTILINE):
            return int(found[1])
    return 0


@dataclass(frozen=True)
class JobLog:
    """A file on a worker's node, with all that one job has printed."""

    path: Path
    earlier_kills: int

    @classmethod
    def begin(cls, path: Path) -> "JobLog":
        """Send this process's output to `path` from now on."""
        with path.open("ab") as file:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        return cls(path, _kills_for_memory())

    def read(self) -> tuple[str, bool]:
        """The last output, and whether the node has run out of memory since the job began."""
        with self.path.open("rb") as file:
            file.seek(max(0, self.path.stat().st_size - _TAIL_BYTES))
            return file.read().decode(errors="replace"), _kills_for_memory() > self.earlier_kills


def _last_line(text: str) -> str:
    last = "".join(text.strip().splitlines()[-1:])
    return re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", last).strip()[:200]  # without colours


def last_printed(output: str) -> str:
    """The last line that the job itself printed."""
    return _last_line(output.partition(_FATAL)[0])


def cause_of_death(ray_error: str, output: str, out_of_memory: bool) -> str:
    """In words that are the same each time, so that a repeated crash is known as one."""
    if "running low on memory" in ray_error:
        return "Ray ended it because the machine ran low on memory"
    if crash := re.search(f"{_FATAL}(.+)", output):
        return crash[1]
    if fault := re.search(r"GpuFault: (.+)", ray_error):
        return f"the GPU failed: {fault[1]}"
    if status := re.search("Worker exits with an exit code (.+)", ray_error):
        return f"sys.exit: {status[1]}"
    if out_of_memory:
        return "the system killed it for lack of memory"
    if re.search(r"node has died|node .*\bdead\b|temporarily unavailable", ray_error):
        return "its node was lost, or cannot be reached"
    if "Worker exit type" in ray_error:
        return "it was killed, or native code exited"
    return _last_line(ray_error)
