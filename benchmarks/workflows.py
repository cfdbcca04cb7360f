"""Workflow memory, past runs as examples, and neither, on the held-out tasks of a constructed shop.

    python -m benchmarks.workflows

This is the offline setting. Four families of task have reference solutions, which are run as
scripts, checked against the true answer, and induced by rule. The model is then tried on:

- known families, in other words and for other customers. The whole routine leaks from training.
- new families, of which memory holds no run. Only sub-routines leak, such as finding the orders.
"""

import asyncio
import random
from typing import NamedTuple

from benchmarks.arms import answered, shared_flags
from midstream import TEMPORARY, Agent, Limits, tool
from midstream.evals.answers import matches
from midstream.learn.episodes import Recorder
from midstream.learn.workflows import Memory
from midstream.models import ScriptedModel, load_model
from midstream.models.default import DEFAULT_MODEL
from midstream.search.skills import Skill, write_skill

ARMS = ("off", "examples", "workflows")
"""Each but the first has a folder of skills. An example is a past run, with its values left in."""
LIMITS = Limits(steps=3, reply_tokens=300, output_chars=400, timeout=10)
chance = random.Random(0)
CITIES = ["Oslo", "Lima", "Perth", "Cork", "Graz", "Turin"]
PRODUCTS = {
    f"P{n}": {"price": chance.randint(3, 90), "stock": chance.randint(11, 400)} for n in range(40)
}
CUSTOMERS = {f"c{n}@shop.test": {"id": 500 + n, "city": chance.choice(CITIES)} for n in range(200)}
ORDERS = {
    f"R{n}": {
        "customer": 500 + n % 200,
        "product": chance.choice([*PRODUCTS]),
        "quantity": chance.randint(2, 30),
    }
    for n in range(600)
}


@tool(read_only=True)
def find_customer(email: str) -> dict:
    """Has the keys id and city."""
    return CUSTOMERS[email]


@tool(read_only=True)
def list_orders(customer_id: int) -> list[str]:
    """Order ids, oldest first."""
    return [id for id, order in ORDERS.items() if order["customer"] == customer_id]


@tool(read_only=True)
def get_order(order_id: str) -> dict:
    """Has the keys product and quantity."""
    return {key: ORDERS[order_id][key] for key in ("product", "quantity")}


@tool(read_only=True)
def get_product(product: str) -> dict:
    """Has the keys price and stock."""
    return PRODUCTS[product]


TOOLS = [find_customer, list_orders, get_order, get_product]
ORDER = '# Look the order up.\norder = get_order("{order}")\n'
PRODUCT = '# Look its product up.\nproduct = get_product(order["product"])\n'
IDS = (
    '# Find the customer.\ncustomer = find_customer("{email}")\n'
    '# List their orders.\nids = list_orders(customer["id"])\n'
)
LATEST = IDS + "# Read the last one.\norder = get_order(ids[-1])\n"
ALL = IDS + "# Read each.\norders = [get_order(id) for id in ids]\n"


class Family(NamedTuple):
    trained_on: str | None
    set_aside: str
    tested_on: list[str]
    solution: str


FAMILIES = [
    Family(
        "What is the total cost of order {order}?",
        "Work out what order {order} cost in total.",
        [
            "How much did order {order} cost, all told?",
            "I need the total cost for order {order}.",
            "Order {order}: total cost, please.",
        ],
        ORDER + PRODUCT + 'final_answer(product["price"] * order["quantity"])',
    ),
    Family(
        None,
        "How much stock is left of the product in order {order}?",
        [
            "What stock remains of the product that order {order} was for?",
            "Check the stock of the product in order {order}.",
            "Order {order} has one product. How many of it are in stock?",
        ],
        ORDER + PRODUCT + 'final_answer(product["stock"])',
    ),
    Family(
        "How many items has the customer {email} bought in all?",
        "Count all the items bought by the customer {email}.",
        [
            "Add up the items that the customer {email} has bought.",
            "Over all orders, how many items did the customer {email} buy?",
            "Tell me the number of items bought so far by the customer {email}.",
        ],
        ALL + 'final_answer(sum(order["quantity"] for order in orders))',
    ),
    Family(
        None,
        "What is the largest quantity that the customer {email} has bought in one order?",
        [
            "Find the biggest quantity in any one order of the customer {email}.",
            "At most, how many items has the customer {email} bought in a single order?",
            "Among the orders of the customer {email}, what is the highest quantity?",
        ],
        ALL + 'final_answer(max(order["quantity"] for order in orders))',
    ),
    Family(
        "Which product is in the latest order of the customer {email}?",
        "Name the product in the customer {email}'s latest order.",
        [
            "What product did the customer {email} order last?",
            "Look up the product of the most recent order by the customer {email}.",
            "The customer {email} asks which product their latest order has. Which is it?",
        ],
        LATEST + 'final_answer(order["product"])',
    ),
    Family(
        None,
        "What is the price of the product in the latest order of the customer {email}?",
        [
            "Give the price of the product that the customer {email} ordered last.",
            "The customer {email} has a latest order. What is its product's price?",
            "Find the unit price of the product in the newest order by the customer {email}.",
        ],
        LATEST + PRODUCT + 'final_answer(product["price"])',
    ),
    Family(
        "What is the id of the first order of the customer {email}?",
        "Give the order id of the first order placed by the customer {email}.",
        [
            "Which order id is the oldest for the customer {email}?",
            "I am after the id of the very first order from the customer {email}.",
            "Tell me the customer {email}'s first order id.",
        ],
        IDS + "final_answer(ids[0])",
    ),
    Family(
        None,
        "What quantity is in the first order of the customer {email}?",
        [
            "How many items were in the customer {email}'s first order?",
            "Give the quantity of the oldest order by the customer {email}.",
            "When the customer {email} placed a first order, what quantity was it for?",
        ],
        IDS + 'final_answer(get_order(ids[0])["quantity"])',
    ),
]
TRAINING, TRIALS, TESTS = range(3), range(8, 16), range(20, 200)


def filled(text, number):
    return text.format(order=f"R{number}", email=f"c{number}@shop.test")


def true_answer(solution):
    answers = []
    exec(solution, {"final_answer": answers.append, **{each.name: each for each in TOOLS}})
    return answers[0]


async def train(out):
    recorder = Recorder()
    for family in (each for each in FAMILIES if each.trained_on):
        for number in TRAINING:
            task, solution = filled(family.trained_on, number), filled(family.solution, number)
            reply = f"```python\n{solution}\n```"
            agent = Agent(ScriptedModel(reply), tools=TOOLS, workspace=TEMPORARY, log=False)
            result = await agent.arun(task, on_event=recorder)
            recorder.episodes[-1].reward = result.answer == true_answer(solution)
            if number == TRAINING[-1]:  # One example a family, as there is one workflow.
                write_skill(out / "examples", Skill(task, task, reply))
    memory = Memory(Agent(skills=out / "workflows"), print, judge="reward")
    successes = [each for each in recorder.episodes if await memory.succeeded(each)]
    async for proposal in memory.propose(successes):
        memory.keep(proposal)


def run(options):
    if not (options.out / "workflows").exists():
        asyncio.run(train(options.out))
    model = load_model(options.model)
    shared = {"tools": TOOLS, "workspace": TEMPORARY, "limits": LIMITS, "log": False}
    numbers = (TRIALS if options.set_aside else TESTS)[: options.tasks]
    for arm in ARMS:
        agent = Agent(model, skills=None if arm == "off" else options.out / arm, **shared)
        for number in (each for each in numbers if each not in options.rows.of(arm)):
            turn, place = divmod(number, len(FAMILIES))
            family = FAMILIES[place]
            wordings = [family.set_aside] if options.set_aside else family.tested_on
            task = filled(wordings[turn % len(wordings)], number)
            answer, costs = answered(agent, task, options.show)
            right = matches(answer, true_answer(filled(family.solution, number)))
            options.rows.add(arm, number, known=bool(family.trained_on), right=right, **costs)


def main():
    parser = shared_flags("workflows", __doc__, DEFAULT_MODEL)
    parser.add_argument("--tasks", type=int, default=24)
    parser.add_argument("--set-aside", action="store_true", help="use the tasks for trying prompts")
    options = parser.parse_args()
    run(options)
    for families, only in ("All", {}), ("Known", {"known": True}), ("New", {"known": False}):
        print(f"{families} families")
        options.rows.compare(ARMS, "steps", "input_tokens", "output_tokens", **only)


if __name__ == "__main__":
    main()
