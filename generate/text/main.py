"""The text front end of `galop generate`, which starts it as

    python main.py MODEL plain|chat|conversation [PROMPT]

with a socket as descriptor 3. It downloads, and turns text into tokens and back.
"""

import ctypes
import os
import signal
import sys

from controller import Controller, StoppedError
from files import RefusalError

SOCKET = 3
PR_SET_PDEATHSIG = 1


def run() -> None:
    try:
        from front_end import generate

        generate(Controller(SOCKET), *sys.argv[1:])
    except ModuleNotFoundError as error:
        raise RefusalError(
            f"text needs {error.name}, which {sys.executable} lacks: "
            "run `pip install 'galop[generate]'`"
        ) from error


def main() -> int:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)  # even in a download, or at input()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        run()
    except StoppedError:
        pass
    except BrokenPipeError:  # end as other programs do, when the reader has gone
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.raise_signal(signal.SIGPIPE)
    except (RefusalError, OSError) as error:
        message = "".join(x if x.isprintable() else " " for x in str(error))
        print(f"galop: {message}", file=sys.stderr, flush=True)
        os._exit(1)  # and not try again to write what could not be
    return 0


if __name__ == "__main__":
    sys.exit(main())
