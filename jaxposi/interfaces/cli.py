"""The `jaxposi` command. The table libraries are imported only when a subcommand runs."""

import gc
import importlib
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

from jaxposi.interfaces.commands.cache import keep_compilations
from jaxposi.interfaces.options.parser import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command and returns its exit status. `argv` is for callers that own the process."""
    arguments = build_parser().parse_args(argv)
    try:
        with _unwinding_on_signals():
            command = importlib.import_module(f"jaxposi.interfaces.commands.{arguments.command}")
            if argv is None:
                keep_compilations()
                gc.freeze()  # spares tracing and exit from walking every imported object
            command.run(arguments)
    except KeyboardInterrupt:
        return _fail("interrupted", 128 + signal.SIGINT)
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(
            f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
        )
    except (ValueError, RuntimeError) as error:
        return _fail(str(error))
    return 0


def _fail(message: str, status: int = 1) -> int:
    print(f"jaxposi: error: {message}", file=sys.stderr)
    return status


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Turns a request to stop into an exception, so that unfinished files are removed on the way out."""

    def stop(number: int, frame: FrameType | None) -> None:
        raise SystemExit(_fail("stopped by a signal", 128 + number))

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in numbers if is_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
