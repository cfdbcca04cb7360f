"""Runs schedules in a host process that can be killed, and starts another when it is."""

import asyncio
import multiprocessing
import os
import shutil
import signal
from traceback import format_exc

from tests.simulation.checks import Run, problems, read_files
from tests.simulation.host import HANG_SECONDS, Host, Trace
from tests.simulation.schedule import Schedule


def play(seed, folder):
    """Run one schedule in this process, or go on with it after a kill."""
    host = Host(Schedule(seed), folder)
    asyncio.run(host.run())
    return Run(host.schedule, host.trace.read(), host.logged(), read_files(host.workspace))


class Simulator:
    """It forks its hosts, which saves their imports, so use it in a process without threads."""

    def __init__(self, folder):
        self._folder = folder
        self._process = self._pipe = None

    def run(self, seed):
        """The faults that struck, the problems found and, if there are any, the whole trace."""
        folder = self._folder / f"seed-{seed}"
        folder.mkdir(parents=True)
        trace = Trace(folder)
        while not (outcome := self._attempt(seed, folder, trace)):
            pass
        outcome = {"seed": seed, **outcome, "trace": trace.read()}
        shutil.rmtree(folder)
        if outcome["problems"]:
            self.close()  # What one schedule left behind must not be blamed on the next.
        return outcome

    def close(self):
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None

    def _attempt(self, seed, folder, trace):
        """Returns `None` if the schedule killed its host."""
        if not self._process:
            self._pipe, theirs = multiprocessing.Pipe()
            self._process = multiprocessing.get_context("fork").Process(
                target=self._serve, args=[theirs]
            )
            self._process.start()
            theirs.close()
        kills = len(trace.read("killed"))
        self._pipe.send((seed, folder))
        try:
            if self._pipe.poll(HANG_SECONDS + 30):
                return self._pipe.recv()
        except EOFError:
            self.close()
        if not self._process and len(trace.read("killed")) > kills:
            return None
        noted = [record["text"] for record in trace.read("problem")]
        return {"faults": [], "problems": noted or ["The host died, or its event loop froze."]}

    def _serve(self, pipe):
        self._pipe.close()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.environ["MIDSTREAM_HOME"] = str(self._folder / "home")
        os.environ.pop("MIDSTREAM_STORE", None)
        while True:
            try:
                job = pipe.recv()
            except EOFError:
                return
            try:
                run = play(*job)
                pipe.send({"faults": run.faults, "problems": problems(run)})
            except Exception:
                pipe.send({"faults": [], "problems": [f"The simulator raised:\n{format_exc()}"]})
