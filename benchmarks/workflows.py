"""Workflow memory on and off, on the same held-out tasks. The shop and its tasks are constructed.

    python -m benchmarks.workflows

This is the offline setting. Four families of task have reference solutions, which are run as
scripts, checked against the true answer, and induced by rule. The model is then tried on:

- known families, in other words and for other customers. The whole routine leaks from training.
- new families, of which memory holds no run. Only sub-routines leak, such as finding the orders.
"""

import asyncio
import random

from benchmarks.arms import answered, shared_flags
from midstream import TEMPORARY, Agent, Limits, tool
from midstream.evals.answers import matches
from midstream.learn.episodes import Recorder
from midstream.learn.workflows import Memory
from midstream.models import ScriptedModel, load_model
from midstream.models.default import DEFAULT_MODEL

ARMS = ("off", "on")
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

# Each family: how it is worded in training, how in the test, and its reference solution.
FAMILIES = [
    (
        "What is the total cost of order {order}?",
        "Work out what order {order} cost in total.",
        ORDER + PRODUCT + 'final_answer(product["price"] * order["quantity"])',
    ),
    (
        None,
        "How much stock is left of the product in order {order}?",
        ORDER + PRODUCT + 'final_answer(product["stock"])',
    ),
    (
        "How many items has the customer {email} bought in all?",
        "Count all the items bought by the customer {email}.",
        ALL + 'final_answer(sum(order["quantity"] for order in orders))',
    ),
    (
        None,
        "What is the largest quantity that the customer {email} has bought in one order?",
        ALL + 'final_answer(max(order["quantity"] for order in orders))',
    ),
    (
        "Which product is in the latest order of the customer {email}?",
        "Name the product in the customer {email}'s latest order.",
        LATEST + 'final_answer(order["product"])',
    ),
    (
        None,
        "What is the price of the product in the latest order of the customer {email}?",
        LATEST + PRODUCT + 'final_answer(product["price"])',
    ),
    (
        "What is the id of the first order of the customer {email}?",
        "Give the order id of the first order placed by the customer {email}.",
        IDS + "final_answer(ids[0])",
    ),
    (
        None,
        "What quantity is in the first order of the customer {email}?",
        IDS + 'final_answer(get_order(ids[0])["quantity"])',
    ),
]
TRAINING, TRIALS, TESTS = range(3), range(10, 20), range(20, 200)


def filled(text, number):
    return text.format(order=f"R{number}", email=f"c{number}@shop.test")


def true_answer(solution):
    answers = []
    exec(solution, {"final_answer": answers.append, **{each.name: each for each in TOOLS}})
    return answers[0]


async def train(skills):
    recorder = Recorder()
    for wording, _, solution in FAMILIES:
        for number in TRAINING if wording else ():
            model = ScriptedModel(f"```python\n{filled(solution, number)}\n```")
            agent = Agent(model, tools=TOOLS, workspace=TEMPORARY, log=False)
            result = await agent.arun(filled(wording, number), on_event=recorder)
            recorder.episodes[-1].reward = result.answer == true_answer(filled(solution, number))
    memory = Memory(Agent(skills=skills), print, judge="reward")
    successes = [each for each in recorder.episodes if await memory.succeeded(each)]
    async for proposal in memory.propose(successes):
        memory.keep(proposal)


def run(options):
    if not (skills := options.out / "skills").exists():
        asyncio.run(train(skills))
    model = load_model(options.model)
    shared = {"tools": TOOLS, "workspace": TEMPORARY, "limits": LIMITS, "log": False}
    numbers = (TRIALS if options.set_aside else TESTS)[: options.tasks]
    for arm, folder in zip(ARMS, (None, skills), strict=True):
        agent = Agent(model, skills=folder, **shared)
        for number in (each for each in numbers if each not in options.rows.of(arm)):
            trained, wording, solution = FAMILIES[number % len(FAMILIES)]
            answer, costs = answered(agent, filled(wording, number), options.show)
            right = matches(answer, true_answer(filled(solution, number)))
            options.rows.add(arm, number, known=bool(trained), right=right, **costs)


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
