"""Interpreter settings for a process that is an operator and nothing else."""

import gc
import sys


def tune_process() -> None:
    # A thread that wants the interpreter waits this long each time, and a review wants it several times.
    sys.setswitchinterval(0.001)
    # What start-up made lives for good, and a reconcile's garbage is freed by reference counts.
    gc.freeze()
    gc.set_threshold(10_000, 20, 20)
