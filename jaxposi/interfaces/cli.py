"""The `jaxposi` command. JAX and the table libraries are imported only when a subcommand runs."""

import gc
import importlib
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType, ModuleType

from jaxposi.interfaces.options.parser import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command and returns its exit status. `argv` is for callers that own the process."""
    arguments = build_parser().parse_args(argv)
    try:
        with _unwinding_on_signals():
            name = f"jaxposi.interfaces.commands.{arguments.command}"
            command = _import_for_process(name) if argv is None else importlib.import_module(name)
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


class _WithoutPandas:
    """pyarrow and scikit-learn import pandas if they find it, which is slow, and no command needs it."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _import_for_process(name: str) -> ModuleType:
    """Imports a subcommand, with the savings that only the owner of the process may choose."""
    gc.disable()  # imported objects live to the end, so the collector need never walk them
    sys.meta_path.insert(0, _WithoutPandas())
    command = importlib.import_module(name)
    gc.freeze()
    gc.enable()
    from jaxposi.interfaces.commands.cache import keep_compilations

    keep_compilations()
    return command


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
