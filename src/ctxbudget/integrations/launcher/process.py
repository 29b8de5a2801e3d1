"""Runs a program as if the shell had: it has the terminal, gets each signal once, and can be suspended.

At a terminal it shares our process group, so keys such as Ctrl-C reach it directly. Elsewhere it has a group of its own
and we pass every signal on, since one sent to our group could not be told from one sent to us alone.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from ctxbudget.harnesses.programs import startable

_SET_PARENT_DEATH_SIGNAL = 1


class Child:
    """Make it on the main thread, before any other thread has started."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        if sys.platform == "win32":  # the console gives these to every process that is attached to it
            for number in (signal.SIGINT, signal.SIGBREAK):
                signal.signal(number, lambda *_: None)
            self._process = subprocess.Popen(startable(command), env=environment)
            return
        self._at_terminal = _foreground() is not None
        passed = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTERM, signal.SIGHUP)
        for number in (*passed, signal.SIGUSR1, signal.SIGUSR2):
            if signal.getsignal(number) != signal.SIG_IGN:  # under nohup, the agent must go on ignoring it too
                signal.signal(number, lambda number, _: self._pass_on(number))
        self._process = subprocess.Popen(
            command,
            env=environment,
            close_fds=False,  # ours are not inherited anyway, and the user's may be arguments, as in <(...)
            process_group=None if self._at_terminal else 0,
            preexec_fn=_end_with_us(),
        )
        for early in self._early:
            self._send(early)

    def wait(self) -> int:
        """Its exit code, or minus the signal that ended it."""
        assert self._process
        if sys.platform == "win32":
            return self._process.wait()
        while os.WIFSTOPPED(status := os.waitpid(self._process.pid, os.WUNTRACED)[1]):
            if self._at_terminal:  # the shell takes the terminal back only when its own child stops
                os.kill(os.getpid(), signal.SIGSTOP)
                self._send(signal.SIGCONT)
        self._process.returncode = os.waitstatus_to_exitcode(status)
        return self._process.returncode

    def end(self) -> None:
        self._send(signal.SIGTERM)

    def _pass_on(self, number: int) -> None:
        if self._process is None:
            self._early.append(number)
        elif sys.platform != "win32":
            typed = number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP) and _foreground() == os.getpgrp()
            if not typed:
                self._send(number)

    def _send(self, number: int) -> None:
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                if sys.platform == "win32" or self._at_terminal:
                    os.kill(self._process.pid, number)
                else:
                    os.killpg(self._process.pid, number)


def exit_as(status: int) -> int:
    """The exit code for a child's status. A shell stops a loop only if its command really died of the interrupt."""
    if status < 0 and -status in (signal.SIGINT, signal.SIGTERM):
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return status if status >= 0 else 128 - status


def _foreground() -> int | None:
    """The process group that has the terminal, if there is a terminal."""
    if sys.platform != "win32":
        with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno())
    return None


def _end_with_us() -> Callable[[], object] | None:
    """If we are killed outright, an agent that has lost its proxy should not go on retrying."""
    if sys.platform != "linux":
        return None
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGTERM))
