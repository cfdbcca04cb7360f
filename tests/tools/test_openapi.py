"""A real FastAPI app's own description, as tools."""

import json
import socket
import threading
from typing import Annotated

import pytest
import uvicorn
import yaml
from fastapi import FastAPI, Header, HTTPException, Query
from pydantic import BaseModel

from midstream import Agent, MidstreamError
from midstream.models import ScriptedModel
from midstream.tools import load_openapi
from tests.support.agents import python

app = FastAPI()


class Part(BaseModel):
    name: str
    parts: list["Part"] = []


@app.get("/parts/{name}", operation_id="getPart", summary="Finds a part.")
def get_part(name: str, x_key: Annotated[str, Header()], tag: Annotated[list[str], Query()] = ()):
    if name == "none":
        raise HTTPException(404, "No such part.")
    return {"name": name, "tags": tag, "key": x_key == "made-up"}


@app.post("/parts", operation_id="addPart")
def add_part(part: Part, dry: bool = False):
    return [len(part.parts), dry]


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", loop="asyncio"))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.mark.parametrize(("name", "dump"), [("api.JSON", json.dumps), ("api.yaml", yaml.dump)])
def test_operations_are_called_from_code(tmp_path, url, name, dump):
    text = "\ufeff" + dump(app.openapi() | {"servers": [{"url": url}]}).replace("\n", "\r\n")
    (tmp_path / name).write_bytes(text.encode())
    tools = load_openapi(tmp_path / name, headers={"X-Key": "made-up"})
    assert {each.name: each.read_only for each in tools} == {"getPart": True, "addPart": False}
    code = """got = [getPart('a b?c#', tag=['x', 'y&z'])]
got.append(addPart(body={'name': 'a', 'parts': [{'name': 'b'}]}, dry=True))
for bad in (lambda: getPart('none'), lambda: getPart('..'), lambda: addPart(body={'parts': [{}]})):
    try:
        bad()
    except Exception as error:
        got.append(str(error))
final_answer(got)"""
    model = ScriptedModel(python(code))
    found, added, *errors = Agent(model, tools=tools, workspace=tmp_path).run("Go.").answer
    assert found == {"name": "a b?c#", "tags": ["x", "y&z"], "key": True} and added == [1, True]
    for error, part in zip(errors, ["HTTP 404", "cannot be empty", "required"], strict=True):
        assert part in error
    system = model.requests[0].system
    assert "Finds a part." in system and "made-up" not in system and "x_key" not in system


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"openapi": None, "swagger": "2.0"}, "Swagger 2"),
        ({"servers": [{"url": "/v1"}]}, "base_url"),
        ({"components": {}}, "nothing at #/components/schemas/Part"),
        ({"paths": {"/a": {"$ref": "other.yaml#/a"}}}, "another file"),
        ({"paths": {"/a": {"$ref": "#/paths/~1a"}}}, "circle"),
        ({"paths": {}}, "no operation"),
    ],
)
def test_a_description_that_cannot_work_says_why(change, cause):
    with pytest.raises(MidstreamError, match=cause):
        load_openapi(app.openapi() | {"servers": [{"url": "http://127.0.0.1"}]} | change)
