"""The `fishplate` command."""

import signal
import sys

from . import _native


def main() -> None:
    # The command takes signals in its own way, and its children inherit what is ignored.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # With -P, a folder named fishplate in the working directory is not taken for this package.
    again = [sys.executable, "-P", "-m", "fishplate"]
    sys.exit(_native.main(["fishplate", *sys.argv[1:]], again))


if __name__ == "__main__":
    main()
