"""A constructed shop, and a stream of tasks from six families that change it."""

import itertools
import random

from midstream import tool

ROUNDS, TAUGHT_ROUNDS = 10, 2
"""Each round has one task of each family. The live rounds use wordings that no taught one has."""

_pick = random.Random(0)
_names = map("".join, itertools.product("bdklmnprst", "aeiou", ["la", "mi", "no", "ru"]))
PRODUCTS = {f"P{n}": {"price": _pick.randint(3, 90)} for n in range(100, 140)}
CUSTOMERS = {
    f"{name}@shop.test": {"id": 500 + n, "city": _pick.choice(["Oslo", "Lima", "Cork", "Graz"])}
    for n, name in enumerate(_names)
}
ORDERS = {
    f"R{n}": {"product": _pick.choice([*PRODUCTS]), "quantity": _pick.randint(2, 30)}
    for n in range(1000, 1600)
}
changes = []
"""The shop's state, as all that has been done to it."""


@tool(read_only=True)
def find_customer(email: str) -> dict:
    """Finds a customer by email. Has the keys id and city."""
    return CUSTOMERS[email]


@tool(read_only=True)
def list_orders(customer_id: int) -> list[str]:
    """Order ids, oldest first."""
    return [*ORDERS][_known(customer_id) - 500 :: 200]


@tool(read_only=True)
def get_order(order_id: str) -> dict:
    """Has the keys product and quantity."""
    return ORDERS[order_id]


@tool(read_only=True)
def get_product(product: str) -> dict:
    """Has the key price."""
    return PRODUCTS[product]


def cancel_order(order_id: str) -> str:
    """Cancels an order."""
    return _change("cancel", order_id)


def set_quantity(order_id: str, quantity: int) -> str:
    """Changes an order's quantity."""
    return _change("quantity", order_id, quantity)


def ship(order_id: str, city: str) -> str:
    """Ships an order."""
    return _change("ship", order_id, city)


def refund(order_id: str, amount: int) -> str:
    """Pays money back."""
    return _change("refund", order_id, amount)


def restock(product: str, quantity: int) -> str:
    """Adds to a product's stock."""
    return _change("restock", product, quantity)


def add_credit(customer_id: int, amount: int) -> str:
    """Adds to a customer's balance."""
    return _change("credit", _known(customer_id), amount)


def _known(customer_id):
    if not 500 <= customer_id < 700:
        raise KeyError(customer_id)
    return customer_id


def _change(kind, target, *details):
    if isinstance(target, str) and target not in (PRODUCTS if kind == "restock" else ORDERS):
        raise KeyError(target)
    changes.append((kind, target, *details))
    return "done"


TOOLS = [find_customer, list_orders, get_order, get_product]
TOOLS += [cancel_order, set_quantity, ship, refund, restock, add_credit]
INSTRUCTIONS = """Look up what you need, and then make the one change that the task asks for.
From an email:
```python
customer = find_customer(email)
order_ids = list_orders(customer["id"])
print(customer, order_ids)
```
From an order id:
```python
order = get_order(order_id)
print(order, get_product(order["product"]))
```
Once the change is made, call final_answer("done")."""
"""Every arm gets them. Without them, SmolLM3-3B did none of the tuning tasks."""
WORDINGS = {
    "cancel": [
        "Cancel the latest order of {email}.",
        "The customer {email} wants their latest order cancelled.",
        "Could you cancel the last thing that {email} ordered?",
        "{email} phoned to withdraw their most recent order.",
        "The newest order on the account {email} was a mistake, so cancel it.",
    ],
    "quantity": [
        "Set the quantity of the latest order of {email} to {n}.",
        "The customer {email} wants a quantity of {n} in their latest order.",
        "Correct the last order from {email}: the quantity should be {n}.",
        "{email} phoned to make it {n} pieces in their most recent order.",
        "On the account {email}, amend the newest order's quantity to {n}.",
    ],
    "ship": [
        "Ship the first order of {email} to their city.",
        "The customer {email} wants their first order shipped to their city.",
        "Could you ship what {email} ordered first? Use their own city.",
        "{email} phoned. Dispatch their oldest order to the city they live in.",
        "The earliest order on the account {email} is ready, so ship it to their city.",
    ],
    "refund": [
        "Refund the order {order} in full: its quantity times the product's price.",
        "Give a refund for {order} of the product's price times the quantity.",
        "Could you refund all of order {order}? That is the unit price by the quantity.",
        "{order} never came. Return the money, at the price of each item ordered.",
        "The order {order} was lost, so issue a full refund of price times quantity.",
    ],
    "restock": [
        "Restock the product in the order {order} with {n} more.",
        "The product of {order} needs a restock of {n}.",
        "Could you restock the item from order {order}? We got {n} in.",
        "{n} more of the product sold in {order} have arrived. Put them in stock.",
        "The order {order} left us short, so restock that product with {n}.",
    ],
    "credit": [
        "Add {n} credit for {email}.",
        "The customer {email} should get a credit of {n}.",
        "Could you put {n} of credit on the account of {email}?",
        "{email} phoned to complain. Add {n} to their balance.",
        "We owe {email} an apology, so credit them {n}.",
    ],
}

_CUSTOMER = 'customer = find_customer("{email}")\n'
_ORDERS = _CUSTOMER + 'order_ids = list_orders(customer["id"])\n'
_ORDER = 'order = get_order("{order}")\n'
SOLUTIONS = {
    "cancel": _ORDERS + "cancel_order(order_ids[-1])",
    "quantity": _ORDERS + "set_quantity(order_ids[-1], {n})",
    "ship": _ORDERS + 'ship(order_ids[0], customer["city"])',
    "refund": _ORDER + 'product = get_product(order["product"])\n'
    'refund("{order}", order["quantity"] * product["price"])',
    "restock": _ORDER + 'restock(order["product"], {n})',
    "credit": _CUSTOMER + 'add_credit(customer["id"], {n})',
}
"""Model-written replies for the taught rounds, which stand for a stronger model's."""


def stream(seed, held_out):
    """Each task's family, words, right changes, and reply if it is taught. No id comes twice."""
    pick = random.Random(seed)
    emails, orders = (iter(pick.sample([*each], 60)) for each in (CUSTOMERS, ORDERS))
    for round in range(ROUNDS):
        for family in pick.sample([*WORDINGS], len(WORDINGS)):
            email, order, n = next(emails), next(orders), pick.randint(31, 99)
            customer, bought = CUSTOMERS[email], ORDERS[order]
            own = list_orders(customer["id"])
            change = {
                "cancel": (own[-1],),
                "quantity": (own[-1], n),
                "ship": (own[0], customer["city"]),
                "refund": (order, bought["quantity"] * PRODUCTS[bought["product"]]["price"]),
                "restock": (bought["product"], n),
                "credit": (customer["id"], n),
            }[family]
            is_taught, values = round < TAUGHT_ROUNDS, {"email": email, "order": order, "n": n}
            wording = WORDINGS[family][2 + round % 3 if held_out and not is_taught else round % 2]
            reply = f'```python\n{SOLUTIONS[family]}\nfinal_answer("done")\n```' * is_taught
            yield family, wording.format(**values), [(family, *change)], reply.format(**values)
    yield from _near_misses(pick.choice([*CUSTOMERS]), pick.choice([*ORDERS]))


def _near_misses(email, order):
    """Tasks that sound like a family's, and ask for something else."""
    customer = CUSTOMERS[email]
    first, _, last = list_orders(customer["id"])
    for task, change in {
        f"Cancel the first order of {email}.": [("cancel", first)],
        f"Ship the latest order of {email} to their city.": [("ship", last, customer["city"])],
        f"Refund 5 of the price of the order {order}.": [("refund", order, 5)],
        f"Set the quantity of the order {order} to 40.": [("quantity", order, 40)],
        f"What is the id of the latest order of {email}?": [],
        f"Tell me the product in the order {order}.": [],
    }.items():
        yield "near miss", task, change, ""
