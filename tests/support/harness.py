"""The tests' own C++ harnesses, and talking to one that runs."""

import subprocess
import threading

from mxu_sim.verilated.sources import read_source
from tests.support.paths import HARNESSES

_MODELS = "rgmii.h", "sdram.h", "uart.h"
_LIFETIME_SECONDS = 3600
_EXIT_SECONDS = 60


def harness_source(name):
    """The text of a harness, with the simulator's models in place of their #include lines."""
    text = (HARNESSES / name).read_text()
    for model in _MODELS:
        text = text.replace(f'#include "{model}"', read_source(model).replace("#pragma once", ""))
    return text


class RunningHarness:
    """A harness that answers requests on its standard input. It is killed after an hour."""

    def __init__(self, program, *arguments):
        self._process = subprocess.Popen(
            [program, *map(str, arguments)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._watchdog = threading.Timer(_LIFETIME_SECONDS, self._process.kill)
        self._watchdog.daemon = True
        self._watchdog.start()

    def ask(self, request, reply_format):
        """Send these bytes, and unpack the fixed part of the reply. `read` gets the rest."""
        self._process.stdin.write(request)
        self._process.stdin.flush()
        reply = self.read(reply_format.size)
        assert reply, "the harness stopped; see its standard error"
        return reply_format.unpack(reply)

    def read(self, size):
        return self._process.stdout.read(size)

    def close(self):
        self._watchdog.cancel()
        try:
            self._process.communicate(timeout=_EXIT_SECONDS)  # It ends when its input does.
        finally:
            self._process.kill()
