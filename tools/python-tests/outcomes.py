"""Runs one module of Python's test suite, and prints each test's outcome as a line of JSON.

The tests run in a child process. If one hangs or crashes, a new child takes up the rest.
"""

import json
import multiprocessing
import os
import signal
import sys
import tempfile
import unittest

from test import support

HANG_SECONDS = 60


def flatten(suite):
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from flatten(test)
        else:
            yield test


class Reporter(unittest.TestResult):
    """Tells the parent when a test starts, and how it ended."""

    def __init__(self, parent):
        super().__init__()
        self.parent = parent
        self.pid = os.getpid()

    def startTest(self, test):
        self.failures, self.errors, self.skipped = [], [], []
        self.parent.send((test.id(), "started", ""))

    def stopTest(self, test):
        if os.getpid() != self.pid:  # a failed test has let its own fork escape
            os._exit(1)
        problems = self.failures + self.errors
        outcome = "failed" if problems else "skipped" if self.skipped else "passed"
        self.parent.send((test.id(), outcome, "\n".join(text for _, text in problems or self.skipped)))


def run(tests, parent):
    os.setsid()
    quiet = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(quiet, stream)
    unittest.TestSuite(tests).run(Reporter(parent))


def report(test, outcome, detail):
    print(json.dumps({"test": test, "outcome": outcome, "detail": detail}), flush=True)


def run_until_stuck(tests):
    """Returns the id of the test that hung or crashed, if one did."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    child = os.fork()
    if child == 0:
        try:
            run(tests, theirs)
        finally:
            os._exit(0)
    theirs.close()

    running, fate = None, "hung"
    try:
        while ours.poll(HANG_SECONDS):
            test, outcome, detail = ours.recv()
            running = test if outcome == "started" else None
            if not running:
                report(test, outcome, detail)
    except EOFError:
        fate = "crashed"
    os.killpg(child, signal.SIGKILL)
    os.waitpid(child, 0)
    if running:
        report(running, fate, "")
    return running


def main():
    os.chdir(tempfile.mkdtemp())
    support.use_resources = []  # leaves out the tests that need the internet
    support.verbose = False
    tests = list(flatten(unittest.defaultTestLoader.loadTestsFromName("test." + sys.argv[1])))
    tests = list({test.id(): test for test in tests}.values())
    if not tests:
        sys.exit(f"{sys.argv[1]} has no tests that can be loaded this way")
    while stuck := run_until_stuck(tests):
        ids = [test.id() for test in tests]
        tests = tests[ids.index(stuck) + 1 :]


main()
