"""A host in a process of its own, so that it can be another user, or be killed.

It takes a job as JSON in its first argument, runs the job's code confined, and prints the outcome.
"""

import asyncio
import json
import sys
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.kernel.sandbox import Sandbox, confine, landlock
from midstream.limits import Limits


async def run(job):
    if job["abi"]:
        landlock.abi = lambda: job["abi"]
    try:
        sandbox, limits = Sandbox(**job["sandbox"]), Limits(**job["limits"])
        confinement = await confine(sandbox, Path(job["workspace"]), limits, lambda _: None)
    except MidstreamError as error:
        return {"refusal": str(error), "out": "", "err": "", "code": None, "breach": None}
    try:
        process = await confinement.spawn(["-c", job["code"], *job["arguments"]])
        out, err = await process.communicate()
        outcome = {"out": out.decode(), "err": err.decode(), "code": process.returncode}
        return outcome | {"breach": confinement.breach, "refusal": None}
    finally:
        await confinement.close()


if __name__ == "__main__":
    print(json.dumps(asyncio.run(run(json.loads(sys.argv[1])))))
