"""A support desk for several shops. Large refunds wait for a manager, for as long as that takes.

    MIDSTREAM_STORE=postgresql://... uvicorn examples.support_desk:app --workers 4

The orders are made up. The `X-Shop` header stands in for your own authentication.
"""

import logging
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from midstream import LATER, TEMPORARY, Agent, Context, MidstreamError, tool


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


@tool(read_only=True)
def orders(ctx: Context[Shop]) -> dict[str, Decimal]:
    """Each order's total."""
    return ctx.deps.orders


@tool(approve=lambda amount: amount > 100)
def refund(ctx: Context[Shop], order: str, amount: Decimal) -> str:
    """Pays part or all of an order back."""
    if not 0 < amount <= ctx.deps.orders.get(order, 0):
        raise ValueError("That is no order of this shop, or more than its total.")
    ctx.deps.refunds[ctx.call_id] = order, amount
    return "refunded"


async def audit(call, proceed):
    logging.info("%s %s", call.tool, call.arguments)
    return await proceed()


agent = Agent(
    tools=[orders, refund],
    output=Reply,
    instructions=lambda ctx: f"You answer the customers of the shop {ctx.deps.name}.",
    check=lambda reply: None if len(reply.text) < 500 else "Say it in under 500 characters.",
    around_call=audit,
    approve=LATER,
    workspace=TEMPORARY,
)
app = FastAPI()
app.add_exception_handler(MidstreamError, lambda _, error: JSONResponse(str(error), 409))


def shop_of(x_shop: Annotated[str, Header()]) -> Shop:
    return SHOPS[x_shop]


@app.post("/tickets/{ticket}")
async def turn(
    ticket: int,
    shop: Annotated[Shop, Depends(shop_of)],
    text: Annotated[str, Body()] = "",
    approvals: Annotated[dict[str, bool] | None, Body()] = None,
    is_new: bool = False,
):
    which = {"id" if is_new else "resume": f"{shop.name}-{ticket}"}
    result = await agent.arun(text, deps=shop, approvals=approvals, **which)
    return {"reply": result.answer, "pending": {each.id: each.arguments for each in result.pending}}
