"""The `fsim` command. Data goes to standard output, and messages to standard error."""

import gc
import os
import sys
import warnings

from platformdirs import user_cache_path

from fsim_jax.cli.options import app


def _say(kind: str, message: object) -> None:
    print(f"{kind}: {' '.join(str(message).split())}", file=sys.stderr)


def run(arguments: list[str]) -> int:
    """Run a command, turning an expected error into one line and an exit status."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            return app(arguments or ["--help"], prog_name="fsim", standalone_mode=False) or 0
        except BrokenPipeError:
            return 1
        except OSError as error:
            _say("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        except (ValueError, ImportError) as error:
            _say("error", error)
        except MemoryError as error:
            _say("error", str(error) or "There is not enough memory. Use fewer rows, grid points or candidates.")
        except Exception as error:
            # Typer keeps the class of its usage errors private.
            if not hasattr(error, "format_message"):
                raise
            _say("error", f"{error.format_message()} See fsim --help.")
            return 2
    return 1


def main() -> None:
    # These suit a short process. JAX reads them when it is imported, and the user's own values stand.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(user_cache_path("fsim_jax")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Importing and tracing make many lasting objects, which the collector would search again and again.
    gc.set_threshold(200_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
