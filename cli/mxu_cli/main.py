"""The `mxu` command's entry. It imports little, so that Ctrl-C is in its hands at once."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from types import FrameType


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        return _fail("out of memory")
    except KeyboardInterrupt:
        _fail("interrupted")
        return 128 + signal.SIGINT
    except Exception as error:
        from mxu import MxuError  # Not sooner: it brings numpy, which `mxu --help` does without.

        if not isinstance(error, MxuError):
            raise
        return _fail(str(error))


def _run(argv: Sequence[str]) -> int:
    # Ctrl-C waits for the imports, some of which would turn it into an error of their own.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        from mxu_cli.parser import parse

        args = parse(argv)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    # Tools run in process groups of their own, and unwinding is what ends them.
    for ending in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(ending) is signal.SIG_DFL:
            signal.signal(ending, _exit_on_signal)
    with warnings.catch_warnings():
        warnings.showwarning = _warn
        status: int = args.run(args)
    sys.stdout.flush()
    return status


def _exit_on_signal(number: int, _frame: FrameType | None) -> None:
    sys.exit(128 + number)


def _warn(message: object, *_: object, **__: object) -> None:
    print(f"mxu: warning: {message}", file=sys.stderr)


def _fail(message: str) -> int:
    print(f"mxu: error: {' '.join(message.splitlines())}", file=sys.stderr)
    return 1
