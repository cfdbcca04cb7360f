"""The ways to confine, in order of preference."""

from typing import Protocol

from midstream.errors import MidstreamError
from midstream.kernel.sandbox import bubblewrap, landlock, seatbelt
from midstream.kernel.sandbox.monitor.plan import LaunchPlan
from midstream.kernel.sandbox.policy import Obstacle, Policy


class Backend(Protocol):
    def obstacle(self) -> Obstacle | None:
        """Why it does not work on this machine, if it does not."""

    def prepare(self, plan: LaunchPlan, policy: Policy) -> None:
        """Change a plan that runs its command freely into one that holds it to the policy."""


BY_NAME: dict[str, Backend] = {"bubblewrap": bubblewrap, "landlock": landlock, "seatbelt": seatbelt}


def choose(named: str | None) -> str:
    obstacles = {}
    for name in [named] if named else BY_NAME:
        if (obstacle := BY_NAME[name].obstacle()) is None:
            return name
        obstacles[name] = obstacle
    lines = [
        f"  {name}: {obstacle.why}" + (f". To fix it, {obstacle.fix}." if obstacle.fix else ".")
        for name, obstacle in obstacles.items()
    ]
    raise MidstreamError(
        "\n".join(
            [
                "The sandbox that you named does not work here."
                if named
                else "No sandbox works here.",
                *lines,
                "Or give a launcher such as `docker run -i`. To let the model's code run with all "
                "of your access, pass --unconfined, or Sandbox(unconfined=True).",
            ]
        )
    )
