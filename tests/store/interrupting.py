"""Stopping a writer just before one of its changes to a folder."""

import os
from contextlib import contextmanager
from itertools import count

import pytest


class Killed(BaseException):
    pass


@contextmanager
def stopped_at(step, meanwhile=None):
    """Call `meanwhile` there, and go on. Without it, that change and all later ones fail, as after a kill."""
    steps = count()

    def watched(change):
        def call(*arguments, **options):
            number = next(steps)
            if meanwhile is None and number >= step:
                raise Killed
            if number == step:
                meanwhile()
            return change(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, watched(getattr(os, name)))
        yield
