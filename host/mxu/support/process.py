"""Running outside tools: always with a time limit, and with a one-line error when they fail."""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from mxu.support.errors import ToolError
from mxu.support.progress import waiting

_POLL_SECONDS = 0.25
_LONGEST_COMPLAINT = 200


def run_tool(
    command: Sequence[str | Path],
    *,
    doing: str,
    log: Path,
    timeout: float,
    own_log: Path | None = None,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> None:
    """Run `command` with its output in `log`. `doing` names the step, as in "compiling X".

    `own_log` is a better place to look after a failure, if the tool got as far as writing it.
    The tool and all its children are ended on a timeout or an interrupt.
    """
    with log.open("wb") as output, waiting(doing) as tick:
        try:
            process = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                process_group=0,
            )
        except OSError as error:
            raise ToolError(f"{doing} failed: cannot run {command[0]}: {error.strerror}") from None
        try:
            deadline = time.monotonic() + timeout
            while process.poll() is None:
                if time.monotonic() > deadline:
                    raise ToolError(f"{doing} took more than {timeout:g} s; see {log}")
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
                tick()
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    if process.returncode:
        log = own_log if own_log and own_log.exists() else log
        raise ToolError(f"{doing} failed: {_first_complaint(log, process.returncode)}; see {log}")


def _first_complaint(log: Path, status: int) -> str:
    lines = [line.strip() for line in log.read_text(errors="replace").splitlines() if line.strip()]
    errors = [line for line in lines if re.search(r"error(:|-| \d)", line, re.IGNORECASE)]
    if not lines:
        return f"exit status {status}"
    return (errors[0] if errors else lines[-1])[:_LONGEST_COMPLAINT]
