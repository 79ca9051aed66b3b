"""A debugger that is killed at its prompt leaves the terminal without echo."""

import contextlib
import os
import termios

_STDIN = 0


class Terminal:
    """The modes that standard input had when this was made."""

    def __init__(self) -> None:
        self._modes = termios.tcgetattr(_STDIN) if _in_foreground() else None

    def restore(self) -> None:
        if self._modes and _in_foreground():  # a background job would be stopped for it
            with contextlib.suppress(termios.error):
                termios.tcsetattr(_STDIN, termios.TCSANOW, self._modes)


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(_STDIN) == os.getpgrp()
    except OSError:  # no terminal
        return False
