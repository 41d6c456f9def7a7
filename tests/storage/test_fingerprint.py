"""A checkpoint is found again after a restart, and never after an edit to anything that the density reads."""

import functools
import sys
import threading
import types

import numpy as np
import pytest

import bayesapprox as ba
from bayesapprox.storage.fingerprint import fingerprint

SOURCE = """
import functools
import numpy as np

SCALE, DATA, LEVELS = 1.0, np.arange(3.0), {"a", "b"}

@functools.cache
def cached():
    return 1

class Settings:
    power = 2

    @property
    def shift(self):
        return 0

def inner(w, slope=1, *, offset=0):
    return inner(-w) if w < 0 else [slope * w * SCALE + offset for _ in LEVELS][0]

def log_prob(w):
    import sibling
    return -inner(w[0]) ** Settings.power * log_prob.weight * cached() + DATA.sum() + Settings().shift + sibling.C

log_prob.weight = 1
sibling_constant = 5
"""
EDITS = {
    "a function's attribute": ("weight = 1", "weight = 2"),
    "a global read in a comprehension": ("= 1.0", "= 1.5"),
    "an array": ("arange(3.0)", "arange(4.0)"),
    "a set": ('"b"', '"c"'),
    "a cached function": ("return 1", "return 2"),
    "a class's attribute": ("power = 2", "power = 4"),
    "a property": ("return 0", "return 1"),
    "a default": ("slope=1", "slope=2"),
    "a keyword's default": ("offset=0", "offset=1"),
    "an operator": ("SCALE + offset", "SCALE - offset"),
    "a module imported inside the function": ("constant = 5", "constant = 6"),
}


@pytest.fixture
def digest(monkeypatch):
    def digest(source, file="/home/ann/model.py"):
        """Of a function in a module that can be imported, which pickle would give by its name alone."""
        module, sibling = types.ModuleType("model"), types.ModuleType("sibling")
        monkeypatch.setitem(sys.modules, "model", module)
        monkeypatch.setitem(sys.modules, "sibling", sibling)
        exec(compile(source, file, "exec"), vars(module))
        sibling.C = module.sibling_constant
        return fingerprint(module.log_prob)

    return digest


def test_the_same_code_matches_wherever_it_stands(digest):
    assert digest(SOURCE) == digest("\n\n" + SOURCE + "unused = 1", "/tmp/kernel-7/cell.py")


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_never_matches(digest, edit):
    assert digest(SOURCE) != digest(SOURCE.replace(*EDITS[edit]))


def test_a_library_counts_by_name_in_any_site_packages(monkeypatch):
    library = types.ModuleType("library")
    library.__file__, library.lock = "/home/ann/.local/lib/python3/site-packages/library.py", threading.Lock()
    monkeypatch.setitem(sys.modules, "library", library)
    assert fingerprint(library) == fingerprint(library) != fingerprint(np)


def test_what_cannot_be_looked_into_never_matches():
    held = functools.partial(print, threading.Lock())
    assert fingerprint(held) != fingerprint(held)


def test_using_a_posterior_does_not_change_its_digest():
    posterior = ba.Posterior(ba.StudentT(ba.Spline(3), "learn"), np.arange(9), np.sin(np.arange(9)), ba.Ridge(1))
    before = fingerprint(posterior)
    ba.Laplace(diagnose=False).fit(posterior).predict([1.5]).interval(0.9)
    assert fingerprint(posterior) == before
