"""Gymnasium's own environments, and one that echoes any action space."""

import base64
import io
import threading

import pytest

from midstream import Context, MidstreamError
from midstream import events as e
from midstream.envs import Outcome, load_env
from midstream.tools.invoke import Refusal, check, run_tool
from tests.support.agents import python, run

gymnasium = pytest.importorskip("gymnasium")
np = pytest.importorskip("numpy")
Image = pytest.importorskip("PIL.Image")
gym = pytest.importorskip("midstream.envs.gym")
spaces = gymnasium.spaces


class Echo(gymnasium.Env):
    observation_space = spaces.Discrete(1)

    def __init__(self, space, seen=0):
        self.action_space, self.seen, self.taken, self.threads = space, seen, [], set()

    def reset(self, *, seed=None, options=None):
        self.threads.add(threading.current_thread())
        return self.seen, {}

    def step(self, action):
        self.threads.add(threading.current_thread())
        self.taken.append(action)
        return self.seen, 0.5, False, False, {}

    def close(self):
        self.threads.add(threading.current_thread())


@pytest.fixture
async def started():
    envs = []

    async def start(target, **options):
        envs.append((gym.load if isinstance(target, str) else gym.adapt)(target, **options))
        await envs[-1].reset(0)
        return envs[-1]

    yield start
    for env in envs:
        await env.close()


async def test_the_frozen_lake_is_crossed(tmp_path):
    env = load_env("gym:FrozenLake-v1", is_slippery=False, render_mode="ansi", goal="Reach G.")
    ran = await run(tmp_path, python("for a in [1, 1, 2, 2, 1, 2]:\n    r = step(a)"), env=env)
    assert ran.result.outcome == Outcome(True, {"return": 1, "steps": 6})
    assert ran.of(e.Observed)[0].text == "0\n[S]FFF\nFHFH\nFFFH\nHFFG"
    request = ran.model.requests[0]
    assert "step(action: int)" in request.system and "action: 0 to 3" in request.system
    assert "Reach G." in request.messages[0].text


async def test_a_loop_in_the_kernel_balances_the_pole_by_what_step_returns(tmp_path):
    code = """r = step(0)
while not r["done"]:
    x, speed, angle, spin = r["observation"]
    r = step(int(0.1 * x + 0.3 * speed + 3 * angle + spin > 0))"""
    ran = await run(tmp_path, python(code), env=load_env("gym:CartPole-v1", max_episode_steps=60))
    assert ran.result.outcome == Outcome(False, {"return": 60, "steps": 60})


async def test_an_action_out_of_range_cuts_the_reply(tmp_path):
    ran = await run(tmp_path, python("step(4)\nstep(1)"), "No.", env=load_env("gym:FrozenLake-v1"))
    assert (ran.endings[0], ran.result.outcome.metrics["steps"]) == ("error", 0)


SPACES = [
    (spaces.Discrete(3, start=-1), -1, 2),
    (spaces.Box(-0.4, 0.4, (2,)), [0.4, -0.4], [0.5, 0]),
    (spaces.Box(-np.inf, np.inf, (2, 1)), [[1e9], [0]], [1, 0]),
    (spaces.Box(0, 1, ()), 0.5, [0.5]),
    (spaces.Box(np.array([0, 5]), np.array([1, 255]), dtype=np.uint8), [1, 255], [1, 256]),
    (spaces.MultiDiscrete([2, 5], start=[0, 1]), [1, 5], [1, 0]),
    (spaces.MultiBinary(3), [1, 0, 1], [1, 0]),
    (spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 1)), {"a": 1, "b": [1]}, {"a": 1}),
    (spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(1)]), [1, [0]], [1, 0]),
    (spaces.Sequence(spaces.Discrete(2)), [1, 1, 0], [2]),
    (spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1)]), [1, [0.5]], [0, [0.5]]),
    (spaces.Text(3), "abc", "abcd"),
]


@pytest.mark.parametrize(("space", "good", "bad"), SPACES, ids=lambda x: type(x).__name__)
async def test_each_space_gives_a_typed_action(started, space, good, bad):
    env = await started(echo := Echo(space))
    (step,) = env.actions
    choices = await env.choices()
    assert len({str(each) for each in choices}) == len(choices)
    assert len(choices) > 1 or isinstance(space, spaces.Text)
    for arguments in [{"action": good}, *(each.arguments for each in choices)]:
        await run_tool(check(step, arguments), Context(None))
    assert len(echo.taken) == len(choices) + 1 and all(map(space.contains, echo.taken))
    with pytest.raises(Refusal):
        check(step, {"action": bad})


async def test_pictures_go_as_images_and_the_rest_as_text(started):
    camera = np.zeros((40, 50, 3), np.uint8)
    camera[3, 7] = (255, 0, 9)
    seen = {"camera": camera, "at": np.float32([0.1, 2 / 3]), "task": "Go", "map": np.zeros(999)}
    env = await started(Echo(spaces.Discrete(2), seen))
    observed = await env.observe()
    assert observed.text == (
        "{camera: [image 1], at: [0.1, 0.6667], task: Go, map: [an array of shape (999,)]}"
    )
    picture = Image.open(io.BytesIO(base64.b64decode(observed.images[0].data)))
    assert (picture.size, picture.getpixel((7, 3))) == ((50, 40), (255, 0, 9))
    assert (await env.actions[0](1))["observation"]["camera"][3][7] == [255, 0, 9]
    assert await env.outcome() == Outcome(None, {"return": 0.5, "steps": 1})


async def test_a_rendered_frame_is_shown(started):
    echo = Echo(spaces.Discrete(2))
    echo.render_mode, echo.render = "rgb_array", lambda: np.zeros((8, 8, 3), np.uint8)
    assert len((await (await started(echo)).observe()).images) == 1


async def test_the_engine_keeps_to_one_thread_off_the_loop(started):
    env = await started(echo := Echo(spaces.Discrete(2)))
    await env.actions[0](1)
    await env.close()
    assert len(echo.threads) == 1 and threading.current_thread() not in echo.threads


async def test_a_seed_repeats_an_episode_even_after_closing(started):
    env = await started("CartPole-v1")
    first = await env.observe()
    await env.close()
    await env.reset(1)
    assert await env.observe() != first
    await env.reset(0)
    assert await env.observe() == first


async def test_giving_up_does_not_pass_a_negative_threshold(started):
    assert (await (await started("MountainCar-v0")).outcome()).success is False


async def test_choices_follow_the_action_mask(started):
    echo = Echo(spaces.Discrete(3, start=1))
    echo.reset = lambda seed: (0, {"action_mask": np.int8([1, 0, 1])})
    choices = await (await started(echo)).choices()
    assert list(map(str, choices)) == ["step(action=1)", "step(action=3)"]


@pytest.mark.parametrize(
    ("target", "options", "said"),
    [
        ("CartPoel-v1", {}, "Did you mean: `CartPole`"),
        ("CartPole-v1", {"colour": 1}, "colour"),
        ("no_such_module:Game-v0", {}, "no_such_module"),
        (Echo(spaces.Graph(spaces.Discrete(2), None)), {}, "ActionWrapper"),
        (7, {}, "no single gymnasium.Env"),
    ],
)
async def test_what_cannot_be_played_is_refused(started, target, options, said):
    with pytest.raises(MidstreamError, match=said):
        await started(target, **options)
