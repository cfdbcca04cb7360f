"""An exploration from end to end: curiosity's walks, and then BAGEL's rounds."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from midstream.agent import Agent
from midstream.environment import Environment
from midstream.errors import MidstreamError
from midstream.explore.bagel import Bagel
from midstream.explore.curiosity import Explorer, explorer
from midstream.explore.episodes import Episode, Saved, Taped
from midstream.explore.goalless import Goalless, Supervised
from midstream.explore.report import Report, summarise
from midstream.explore.trails import Recorder
from midstream.explore.walk import walk
from midstream.models.default import default_model
from midstream.models.protocol import Model
from midstream.runtime.model_use import lease_models
from midstream.tools.approval import Approve

MAX_EPISODES = 10_000
MAX_STEPS = 10_000
MAX_ROUNDS = 5

_STAGES = ("label", "execute", "judge")


async def explore(
    env: Environment,
    skills: str | os.PathLike[str] | None = None,
    *,
    model: str | Model | None = None,
    episodes: int = 20,
    steps: int = 5,
    rounds: int = MAX_ROUNDS,
    curiosity: str = "counts",
    seed: int = 0,
    target: str = "",
    ask: Iterable[str] = (),
    approve: Approve | None = None,
    progress: Callable[[str], object] = lambda line: None,
    **options: Any,
) -> Report:
    """Learn skills in `env`, which is acted on, and closed at the end.

    Args:
        skills: The folder for them. An exploration that was begun there goes on.
        episodes: How many walks to take. They are seeded `seed`, `seed + 1` and so on.
        steps: Actions in a walk. With 0, the model invents each first instruction instead.
        rounds: Round trips before an episode is given up. With 0, no model is used.
        curiosity: What steers the walks: `icm`, `rnd`, `counts` or `chance`.
        target: Sets apart the explorations, in one folder, of environments of one name.
        progress: Called with a line of text as each stage ends.
        options: For the `Agent` that carries out the instructions, as are `ask` and `approve`.
    """
    _check(episodes=(episodes, 1, MAX_EPISODES), steps=(steps, 0, MAX_STEPS))
    _check(rounds=(rounds, 0, MAX_ROUNDS))
    if rounds and skills is None:
        raise MidstreamError("Name a folder for the skills with --skills, or pass --rounds 0.")
    curious = explorer(curiosity, seed)
    folder = None if skills is None else Path(skills).expanduser().absolute()
    saved = Saved(folder, [env.name, target, curiosity.lower(), steps, seed]) if folder else None
    found: list[Episode] = []
    world = Goalless(env)
    approve = world.explaining(approve) if approve else None

    def record(episode: Episode, news: str) -> None:
        if saved:
            saved.write(episode)
        progress(f"{episode.seed - seed + 1}/{episodes} {news}")

    # Its code has no business with the user's files, nor its attempts with the log.
    with TemporaryDirectory() as scratch:
        settings = {"workspace": scratch, "log": False, **options}
        agent = Agent(model, ask=ask, approve=approve, **settings)
        try:
            for number in range(seed, seed + episodes):
                if episode := saved and saved.read(number):
                    episode.teach(curious)
                else:
                    supervised = Supervised(world, agent.ask, approve)
                    episode = await _walk(supervised, curious, steps, number)
                    record(episode, f"walked {len(episode.walk)} of {steps} steps")
                found.append(episode)
            if rounds and folder:
                chosen = agent.model or default_model()
                bagel = Bagel(agent, chosen, world, folder, rounds)
                async with lease_models(agent, chosen):
                    while episode := _next(found):
                        await bagel.advance(episode)
                        record(episode, _news(episode))
        finally:
            await env.close()
    return summarise(found)


def _check(**bounded: tuple[int, int, int]) -> None:
    for name, (value, least, most) in bounded.items():
        if not (isinstance(value, int) and least <= value <= most):
            raise MidstreamError(f"{name} is a number from {least} to {most:,}, not {value!r}.")


async def _walk(env: Environment, curious: Explorer, steps: int, seed: int) -> Episode:
    taped, recorder = Taped(curious), Recorder()
    walked = await walk(env, taped, steps, seed)
    recorder.saw(walked.first.text)
    for choice, observation, error in walked.steps:
        if not error:
            recorder.did(choice)
        recorder.saw(observation.text)
    return Episode(seed, taped.turns, recorder.trail)


def _next(episodes: list[Episode]) -> Episode | None:
    """All go through one stage before any goes on, so that requests in a row share a prefix."""

    def place(episode: Episode) -> tuple[int, int]:
        begun = len(episode.instructions) + (episode.stage == "label")
        return begun, _STAGES.index(episode.stage)

    return min((each for each in episodes if each.stage in _STAGES), key=place, default=None)


def _news(episode: Episode) -> str:
    latest = episode.instructions[-1] if episode.instructions else "(no instruction)"
    done = "; ".join(move.action for move in episode.trail.moves)
    return {
        "execute": f"round {len(episode.instructions)}: {latest}",
        "judge": f"did: {done}",
        "label": f"not accepted: {latest}",
    }.get(episode.stage, f"{episode.stage}: {latest}")
