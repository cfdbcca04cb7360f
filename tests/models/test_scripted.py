import asyncio

import pytest

from midstream.models import CallGrew, Model, ModelError, ScriptedModel, Truncated
from tests.models.talk import Reply, ask, user


async def test_replies_come_in_order_in_small_chunks():
    model = ScriptedModel("The first reply.", lambda request: request.messages[-1].text.upper())
    first, second = await ask(model), await ask(model, user("Echo."))
    assert isinstance(model, Model) and len(first.deltas) > 3
    assert (first.text, second.text) == ("The first reply.", "ECHO.")
    assert [request.messages[-1].text for request in model.requests] == ["Hello.", "Echo."]


async def test_calls_nest_and_keep_ids_unique():
    call = ScriptedModel.call("greet", name="Ada")
    reply = await ask(ScriptedModel(["Hi.", call, [call], Truncated()]))
    assert reply.calls == [("greet", {"name": "Ada"})] * 2
    assert len(reply.of(CallGrew)) > 2 and reply.deltas[-1] == Truncated()


async def test_barriers_are_awaited_and_exceptions_raised():
    reached, released, reply = asyncio.Event(), asyncio.Event(), Reply()
    model = ScriptedModel(["Before", reached.set, released.wait, " after", ModelError("Gone.")])
    task = asyncio.create_task(ask(model, into=reply))
    await reached.wait()
    assert reply.text == "Before"
    released.set()
    with pytest.raises(ModelError, match="Gone"):
        await task
    assert reply.text == "Before after"


async def test_running_out_shows_the_unanswered_message():
    with pytest.raises(ModelError, match=r"ran out.*KeyError"):
        await ask(ScriptedModel(), user("KeyError: 'price'"))
