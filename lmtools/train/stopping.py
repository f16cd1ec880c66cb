"""Requests to stop early. They only take note; the loop saves and stops at a step boundary, on all processes."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1") if hasattr(signal, name)]
_IMPATIENT_AFTER = 2.0  # seconds; a launcher passes on the Ctrl-C that the terminal has already sent


@dataclass(frozen=True)
class Reason:
    cause: str
    exit_status: int = 0


class Stopper:
    def __init__(self, stop_file: Path, max_hours: float | None) -> None:
        self._stop_file = str(stop_file)
        self._deadline = time.monotonic() + 3600 * max_hours if max_hours else None
        self._asked: Reason | None = None
        self._asked_at = 0.0
        self._listening = False
        self.made_progress = False  # the time limit waits for one update, or a short one would never get anywhere

    def reason(self) -> Reason | None:
        if self._asked:
            return self._asked
        if os.access(self._stop_file, os.F_OK):  # asked at each update, where Path.exists would be slow
            return Reason("the stop file")
        if self._deadline and self.made_progress and time.monotonic() > self._deadline:
            return Reason("--max_hours")
        return None

    def launcher_gone(self) -> None:
        if not self._listening:  # there is nothing to save
            os._exit(1)
        self._asked = self._asked or Reason("the end of the launcher", 1)

    @contextmanager
    def listening(self) -> Iterator[None]:
        in_main_thread = threading.current_thread() is threading.main_thread()
        # A signal that is ignored stays so: nohup relies on that.
        numbers = [number for number in SIGNALS if in_main_thread and signal.getsignal(number) != signal.SIG_IGN]
        earlier = {number: signal.signal(number, self._take_note) for number in numbers}
        self._listening = True
        try:
            yield
        finally:
            self._listening = False
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def _take_note(self, number: int, frame: FrameType | None) -> None:
        if not self._asked:
            self._asked, self._asked_at = Reason(signal.Signals(number).name, 128 + number), time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._asked_at > _IMPATIENT_AFTER:
            raise KeyboardInterrupt
