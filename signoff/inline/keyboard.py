"""Looking at a terminal's input without blocking on it, which each system does its own way."""

import os
import sys
import time
from typing import TextIO

if sys.platform == "win32":
    import msvcrt

    def ready(source: TextIO, seconds: float) -> bool:
        """Whether something is typed, now or within that time."""
        if not msvcrt.kbhit():
            time.sleep(seconds)
        return bool(msvcrt.kbhit())

    def discard(source: TextIO) -> None:
        """Drop what has been typed so far."""
        while msvcrt.kbhit():
            msvcrt.getwch()

else:
    import select

    def ready(source: TextIO, seconds: float) -> bool:
        """Whether a line is typed, now or within that time."""
        return bool(select.select([source], [], [], seconds)[0])

    def discard(source: TextIO) -> None:
        """Drop what has been typed so far."""
        try:
            import termios
        except ImportError:  # Python can be built without it. Whole lines can still be dropped.
            while ready(source, 0) and os.read(source.fileno(), 4096):
                pass
        else:
            termios.tcflush(source, termios.TCIFLUSH)
