"""The `galop` command: becomes the program that was installed with the package."""

import os
import signal
import sys
from pathlib import Path

from galop import _core


def main() -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited
        signal.signal(number, signal.SIG_DFL)
    os.environ.setdefault("GALOP_PYTHON", sys.executable)  # for `galop generate`
    os.execv(Path(_core.__file__).parent / "bin" / "galop", ["galop", *sys.argv[1:]])


if __name__ == "__main__":
    main()
