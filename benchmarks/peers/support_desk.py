"""`examples/support_desk.py` in pydantic-ai, to compare their lengths. One test drives both.

History is in SQLite here. Nothing stops two requests from making one approved call twice.
"""

import logging
import os
import sqlite3
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    AgentRunError,
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessagesTypeAdapter,
    ModelRetry,
    RunContext,
)
from pydantic_ai.capabilities import Hooks


@dataclass
class Shop:
    name: str
    orders: dict[str, Decimal]
    refunds: dict[str, tuple[str, Decimal]]


class Reply(BaseModel):
    text: str
    solved: bool


SHOPS = {
    "north": Shop("north", {"A1": Decimal("249.90")}, {}),
    "south": Shop("south", {"B7": Decimal("19.90")}, {}),
}


def orders(ctx: RunContext[Shop]) -> dict[str, Decimal]:
    """Each order's total."""
    return ctx.deps.orders


def refund(ctx: RunContext[Shop], order: str, amount: Decimal) -> str:
    """Pays part or all of an order back."""
    if amount > 100 and not ctx.tool_call_approved:
        raise ApprovalRequired
    if not 0 < amount <= ctx.deps.orders.get(order, 0):
        raise ModelRetry("That is no order of this shop, or more than its total.")
    ctx.deps.refunds[ctx.tool_call_id] = order, amount
    return "refunded"


async def audit(ctx, *, call, tool_def, args, handler):
    logging.info("%s %s", call.tool_name, args)
    return await handler(args)


agent = Agent(
    tools=[orders, refund],
    deps_type=Shop,
    output_type=[Reply, DeferredToolRequests],
    instructions=lambda ctx: f"You answer the customers of the shop {ctx.deps.name}.",
    capabilities=[Hooks(tool_execute=audit)],
)


@agent.output_validator
def check(reply):
    if isinstance(reply, Reply) and len(reply.text) >= 500:
        raise ModelRetry("Say it in under 500 characters.")
    return reply


store = sqlite3.connect(os.environ["DESK_DB"], check_same_thread=False, isolation_level=None)
store.execute("CREATE TABLE IF NOT EXISTS tickets (id PRIMARY KEY, messages)")
app = FastAPI()
app.add_exception_handler(AgentRunError, lambda _, error: JSONResponse(str(error), 409))


def shop_of(x_shop: Annotated[str, Header()]) -> Shop:
    return SHOPS[x_shop]


@app.post("/tickets/{ticket}")
async def turn(
    ticket: int,
    shop: Annotated[Shop, Depends(shop_of)],
    text: Annotated[str, Body()] = "",
    approvals: Annotated[dict[str, bool] | None, Body()] = None,
):
    id = f"{shop.name}-{ticket}"
    row = store.execute("SELECT messages FROM tickets WHERE id = ?", [id]).fetchone()
    result = await agent.run(
        text or None,
        deps=shop,
        message_history=row and ModelMessagesTypeAdapter.validate_json(row[0]),
        deferred_tool_results=approvals and DeferredToolResults(approvals=approvals),
    )
    store.execute("REPLACE INTO tickets VALUES (?, ?)", [id, result.all_messages_json()])
    if isinstance(result.output, Reply):
        return {"reply": result.output, "pending": {}}
    return {"reply": None, "pending": {c.tool_call_id: c.args for c in result.output.approvals}}
