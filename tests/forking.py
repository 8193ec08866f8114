"""A command in a process of its own, which is spared the seconds of importing Lightning."""

import os
import runpy
import shlex
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

from lit_rl.workflows.studies.processes import _context as context  # a process has one fork server
from tests.driving import ROOT, finish, free_port


class Forked:
    """What the tests use of `Popen`. A test of imports, or of how Python exits, needs `start`."""

    def __init__(self, command, before=None, **variables):
        ours, theirs = zip(context.Pipe(False), context.Pipe(False), strict=True)
        variables = os.environ | {"PYTHONPATH": str(ROOT)} | variables
        arguments = shlex.split(command), variables, theirs, before
        self.process = context.Process(target=_main, args=arguments)
        self.process.start()
        for end in theirs:
            end.close()
        self.outputs = [ThreadPoolExecutor().submit(_read, end) for end in ours]

    @property
    def returncode(self):
        return self.process.exitcode

    def send_signal(self, kind):
        if self.returncode is None:
            os.kill(self.process.pid, kind)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def communicate(self, timeout=None):
        said = [output.result(timeout) for output in self.outputs]  # until every rank has ended
        self.process.join(timeout)
        return said


def on_two_ranks(command):
    """Each is started as `torchrun` would. Left to itself, the first starts the second anew."""
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    first, second = (Forked(command, LOCAL_RANK=rank, **meeting) for rank in "01")
    try:
        said = finish(first)
        finish(second)
    finally:
        second.kill()
    return said


def _read(end):
    with end, open(end.fileno(), closefd=False) as file:
        return file.read()


def _main(arguments, variables, outputs, before):
    os.environ.clear()
    os.environ.update(variables)
    for number, end in enumerate(outputs, 1):
        os.dup2(end.fileno(), number)
    if before:
        before()
    sys.argv[1:] = arguments
    runpy.run_module("lit_rl", run_name="__main__", alter_sys=True)
