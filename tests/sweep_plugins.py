"""A user's protocol and learner that misbehave on cue.

Tests copy this file beside their study, and it keeps its logs in the working folder.
"""

import os
import signal
import time
from pathlib import Path

import numpy as np

from colonnade.errors import InputError
from colonnade.protocol.rivals.baselines import Refit


def note(name, line):
    with open(name, "a") as log:
        log.write(f"{line}\n")


def stall():
    while Path("moody").exists():
        time.sleep(0.02)


class Moody(Refit):
    """Logs each start in `starts.log`. While a file `moody` exists, it then does what `mood` says."""

    mood: str = "calm"
    status: str = ""

    async def agent(self, me):
        if self.mood == "hang":
            stall()
        return await super().agent(me)

    async def fusion(self, me):
        note("starts.log", f"{self.mood} {os.getpid()}")
        mood = self.mood if Path("moody").exists() else "calm"
        if mood == "raise":
            raise RuntimeError('=1+1, "quoted"\nand a second line')
        if mood == "refuse":
            raise InputError("this will not do")
        if mood == "exit":
            raise SystemExit(0)
        if mood == "greedy":
            raise MemoryError
        while mood == "meet" and Path("starts.log").read_text().count("meet") < 2:
            time.sleep(0.02)
        if mood == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if mood == "wait":
            stall()
        combiner = await super().fusion(me)
        if mood == "diverge":
            me.status = "diverged"
        return combiner


class Line:
    """Least squares. It logs each fit in `fits.log`, and can fail or stall once enough are logged."""

    def __init__(self, fail_after=None, stall_after=None):
        self.fail_after, self.stall_after = fail_after, stall_after

    def fit(self, X, y):
        log = Path("fits.log")
        fits = len(log.read_text().split()) if log.exists() else 0
        if self.fail_after is not None and fits >= self.fail_after:
            raise ArithmeticError("this learner gives up")
        if self.stall_after is not None and fits >= self.stall_after and Path("moody").exists():
            note("stalled", os.getpid())
            stall()
        note("fits.log", os.getpid())
        self.coef_ = np.linalg.lstsq(np.c_[np.ones(len(X)), X], y)[0]
        return self

    def predict(self, X):
        return np.c_[np.ones(len(X)), X] @ self.coef_
