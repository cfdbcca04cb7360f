import asyncio
import contextvars
import datetime as dt
import enum
import functools
import http.server
import inspect
import subprocess
import sys
import threading
from dataclasses import dataclass
from typing import Annotated, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, Field

from midstream.errors import MidstreamError
from midstream.messages import Image
from midstream.tools.invoke import Refusal, check
from midstream.tools.results import ResultError
from midstream.tools.tool import Tool, tool
from tests.support.calls import invoke


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Crate(BaseModel):
    label: str
    size: Size


@dataclass
class Berth:
    number: int
    free_from: dt.date


class Folder(TypedDict):
    name: str
    inside: NotRequired["list[Folder] | None"]


async def run(tool, max_bytes=10**6, /, **arguments):
    return await invoke(check(tool, arguments), max_bytes=max_bytes)


def returning(value):
    return Tool(lambda: value, name="give")


@pytest.mark.parametrize(
    "docstring",
    [
        "Tides.\n\nArgs:\n    harbour: Where.\n\nReturns:\n    Metres above datum.",
        "Tides.\n\n:param harbour: Where.\n:returns: Metres above datum.",
        "Tides.\n\nParameters\n----------\nharbour : str\n    Where.\n\n"
        "Returns\n-------\nfloat\n    Metres above datum.",
    ],
)
def test_signature_and_docstring_describe_a_tool(docstring):
    def tide(harbour: str, days: Annotated[int, Field(ge=1, description="How long.")] = 1): ...

    tide.__doc__ = docstring
    made = tool(tide)
    assert made.name == "tide"
    assert made.description.startswith("Tides.")
    assert "Metres above datum." in made.description
    assert "Where." not in made.description
    assert made.parameters == {
        "type": "object",
        "properties": {
            "harbour": {"type": "string", "description": "Where."},
            "days": {"type": "integer", "minimum": 1, "default": 1, "description": "How long."},
        },
        "required": ["harbour"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    ("listed", "after"),
    [
        ("Args:\n    to: Who\n        gets it.", "Never twice.\n\nWarning:\n    It costs money."),
        ("Args:\n    to (str): Who\n        gets it.", "Returns:\n    An id.\n\nKeep it."),
        (":param to: Who\n    gets it.\n:type to: str", ":returns: An id.\n\nNever twice."),
        ("Parameters\n----------\nto : str\n    Who\n    gets it.", "Caveats\n-------\nIt costs."),
        ("Parameters\n----------\nto\n    Who\n    gets it.", "Never call it twice."),
    ],
)
def test_only_the_list_of_parameters_leaves_the_description(listed, after):
    def send(to: str): ...

    send.__doc__ = f"Send it.\n\n{listed}\n\n{after}"
    assert tool(send).description == f"Send it.\n\n{after}"
    assert tool(send).parameters["properties"]["to"]["description"].startswith("Who\ngets it.")


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are deferred from 3.14.")
def test_a_type_that_only_checkers_know_matters_only_where_the_model_fills_it():
    class Shop:
        @tool
        def count(self, shelf: int) -> Nowhere: ...  # noqa: F821

    def fetch(client: Nowhere, shelf: int): ...  # noqa: F821

    for made in (Shop().count, tool(functools.partial(fetch, None))):
        assert made.parameters["properties"] == {"shelf": {"type": "integer"}}
    with pytest.raises(MidstreamError, match="Nowhere"):
        tool(fetch).parameters  # noqa: B018


def test_a_tool_is_still_its_function():
    @tool(read_only=True, approve=True, name="plus")
    def add(a: int, b: int = 2) -> int:
        """Add."""
        return a + b

    assert (add(1), add(1, b=5)) == (3, 6)
    assert (add.name, add.read_only, add.approve, add.__doc__) == ("plus", True, True, "Add.")
    assert list(inspect.signature(add).parameters) == ["a", "b"]


async def test_arguments_arrive_as_their_types():
    seen = []

    @tool
    def ship(crate: Crate, /, berth: "Berth", json: tuple[int, int], *, folder: Folder):
        seen.extend([crate, berth, json, folder])

    folder = {"name": "a", "inside": [{"name": "b"}]}
    await run(
        ship,
        crate={"label": "x", "size": "large"},
        berth={"number": 2, "free_from": "2031-05-06"},
        json=[1, 2],
        folder=folder,
    )
    assert seen == [
        Crate(label="x", size=Size.LARGE),
        Berth(2, dt.date(2031, 5, 6)),
        (1, 2),
        folder,
    ]


async def test_methods_partials_and_callable_objects():
    class Shop:
        stock = 7

        def left(self, sold: int):
            return self.stock - sold

        @tool
        async def more(self, bought: int):
            return self.stock + bought

        async def __call__(self, times: int):
            return self.stock * times

    def fetch(client: threading.Thread, path: str, key: str, **extra: int):
        return [path, key, extra]

    assert (await run(tool(Shop().left), sold=2)).value == 5
    assert (await run(Shop().more, bought=2)).value == 9
    assert (await run(tool(Shop()), times=2)).value == 14
    bound = tool(functools.partial(fetch, None, key="secret"))
    assert (bound.name, list(bound.parameters["properties"])) == ("fetch", ["path"])
    assert (await run(bound, path="p", n=1)).value == ["p", "secret", {"n": 1}]
    with pytest.raises(Refusal, match="key cannot be set"):
        check(bound, {"path": "p", "key": 1})


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    ("arguments", "cause", "named"),
    [
        ({}, "missing-required", "litres"),
        ({"litres": "many"}, "invalid-type", "many"),
        ({"litres": 0}, "invalid-value", "litres"),
        ({"litres": 1, "speed": 2}, "unknown-key", "speed"),
        ({"litres": "x" * 10**6}, "invalid-type", "integer"),
    ],
)
def test_a_refusal_says_what_to_change(raw, arguments, cause, named):
    @tool
    def pump(litres: Annotated[int, Field(ge=1)]): ...

    with pytest.raises(Refusal) as refusal:
        check(Tool(pump.function, parameters=pump.parameters) if raw else pump, arguments)
    assert refusal.value.cause == cause
    faults, usage = refusal.value.message.split("Usage: ")
    assert named in faults
    assert len(faults) < 1000
    assert usage == "pump(litres: int)"


def test_a_remote_reference_is_never_fetched():
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        schema = {"properties": {"a": {"$ref": f"http://127.0.0.1:{server.server_port}/a"}}}
        with pytest.raises(Refusal, match="could not be checked"):
            check(Tool(dict, parameters=schema), {"a": 1})
        server.shutdown()
    assert asked == []


async def test_a_javascript_pattern_is_left_to_the_tool():
    schema = {"properties": {"a b": {"pattern": r"^\p{L}+$"}, "c": {"pattern": "^x"}}}
    assert (await run(Tool(dict, parameters=schema), **{"a b": "é"})).value == {"a b": "é"}
    with pytest.raises(Refusal):
        check(Tool(dict, parameters=schema), {"c": "y"})


def test_a_tool_that_cannot_work_names_the_mend():
    def locked(lock: threading.Thread): ...
    def hidden(thing: "Nowhere"): ...  # noqa: F821

    for make, mend in [
        (lambda: tool("price"), "name="),
        (lambda: tool(lambda: 1), "name="),
        (lambda: Tool(dict, parameters={"type": "array"}), "object"),
        (lambda: tool(locked).parameters, "locked.*Thread.*partial"),
        (lambda: tool(hidden).parameters, "hidden.*Nowhere"),
    ]:
        with pytest.raises(MidstreamError, match=mend):
            make()


async def test_sixteen_sync_calls_overlap_and_keep_the_context():
    user = contextvars.ContextVar("user")
    user.set("ada")
    barrier = threading.Barrier(16, timeout=60)

    @tool
    def meet():
        barrier.wait()
        return user.get()

    results = await asyncio.gather(*(run(meet) for _ in range(16)))
    assert [each.value for each in results] == ["ada"] * 16


def test_a_hung_tool_blocks_neither_cancellation_nor_exit():
    script = """
import asyncio, sys, threading
from midstream.tools.tool import tool
from midstream.tools.invoke import check, run_tool
from midstream.tools.context import Context

@tool
def hang():
    started.set()
    threading.Event().wait()

assert not {"pydantic", "jsonschema", "mcp"} & set(sys.modules)
started = threading.Event()

async def main():
    task = asyncio.create_task(run_tool(check(hang, {}), Context(None)))
    await asyncio.to_thread(started.wait)
    task.cancel()
    await asyncio.wait([task])
    print(task.cancelled())

asyncio.run(main())
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=100).strip() == b"True"


@pytest.mark.parametrize(
    ("raised", "seen"),
    [(KeyError, KeyError), (StopIteration, RuntimeError), (SystemExit, RuntimeError)],
)
async def test_exceptions_propagate(raised, seen):
    @tool
    def fail():
        raise raised("why")

    with pytest.raises(seen):
        await run(fail)


async def test_results_become_json():
    import numpy

    value = [Berth(1, dt.date(2031, 1, 2)), Size.SMALL, {3}, numpy.arange(2), float("nan"), "é"]
    result = await run(returning(value))
    assert (
        result.text == '[{"number": 1, "free_from": "2031-01-02"}, "small", [3], [0, 1], null, "é"]'
    )
    assert (await run(returning(n for n in range(2)))).value == [0, 1]


async def test_images_are_lifted_out_of_a_result():
    import PIL.Image

    given = Image("image/gif", "R0lG")
    result = await run(returning({"a": given, "b": [PIL.Image.new("CMYK", (2, 2))]}))
    assert result.value == {"a": "[image 1]", "b": ["[image 2]"]}
    assert result.images[0] == given
    assert result.images[1].data.startswith("iVBOR")


async def test_an_image_that_providers_reject_stays_data():
    drawing = {"type": "image", "media_type": "image/svg+xml", "data": "<svg/>"}
    result = await run(returning(drawing))
    assert (result.value, result.images) == (drawing, ())


async def test_a_result_that_cannot_be_passed_on_says_that_the_tool_ran():
    circle = []
    circle.append(circle)
    for value, reason in [("x" * 200, "202 bytes"), (object(), "object"), (circle, "Circular")]:
        with pytest.raises(ResultError, match=f"give ran.*{reason}"):
            await run(returning(value), 100)
