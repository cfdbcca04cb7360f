"""What is folded and what is not, on constructed logs, with each function replayed in a sandbox."""

import ast

import pytest

from midstream import Limits, Sandbox
from midstream.learn import replay as replaying
from midstream.learn.replay import replay, tool_steps
from midstream.learn.source import Written
from tests.learn.logs import learned, order, orders_of, recording, user

SIX = range(6)


async def replayed(functions, recorded):
    return await replay(functions, recorded, Sandbox(), Limits())


def tools_of(folder, runs):
    return [[step.tool for step in each.plan] for each in learned(recording(folder, runs))]


async def test_paths_fan_outs_constants_and_inputs(tmp_path):
    def run(n):
        ids = user(n)[2]["orders"]
        stock = [
            ("get_stock", {"sku": f"{id}-{k}", "order": id, "from": f"s{n}", "unit": "box"}, 5)
            for id in ids
            for k in (1, 2)
        ]
        mail = ("get_mail", {"to": f"u{n}@x.test", "name": f"u{n}"}, "Nothing.")
        return [f"I am u{n}, at shop s{n}.", user(n), *map(order, ids), *stock, mail]

    recorded = recording(tmp_path, map(run, SIX))
    [function] = learned(recorded)
    head, _, body = function.code.split('"""')
    assert head.startswith("def get_user_with_order_with_stock_with_mail(name: str, from_: str) ->")
    assert body == (
        "\n"
        "    user = as_data(get_user(name=name))\n"
        '    orders = [as_data(get_order(id=order)) for order in user["orders"]]\n'
        "    stocks = [\n"
        '        get_stock(sku=item["sku"], order=order["id"], from_=from_, unit="box")\n'
        "        for order in orders\n"
        '        for item in order["items"]\n'
        "    ]\n"
        '    mail = get_mail(to=user["email"], name=name)\n'
        '    return {"user": user, "orders": orders, "stocks": stocks, "mail": mail}\n'
    )
    [tally] = await replayed([function], recorded)
    assert (tally.support, tally.calls_saved, tally.extra_reads, tally.failures) == (6, 42, 0, [])
    assert (tool_steps(recorded.runs), tool_steps(recorded.runs, tally.uses)) == (48, 6)


@pytest.mark.parametrize("sandboxed", [300, 1])
async def test_held_out_runs_count_extra_reads_and_failures(tmp_path, monkeypatch, sandboxed):
    monkeypatch.setattr(replaying, "SANDBOXED", sandboxed)
    functions = learned(recording(tmp_path, map(orders_of, SIX)))
    other = [
        [user(7, 3), "The second.", order("o7b")],
        [user(8), ("cancel", {"id": "o8a"}, "ok"), order("o8a")],  # It may have changed.
        [("get_user", {"name": "u9"}, {"orders": None})],
        [("get_user", {"name": "nobody"}, "Error: no such user")],
    ]
    [tally] = await replayed(functions, recording(tmp_path, other))
    assert (len(tally.uses), tally.calls_saved, tally.extra_reads) == (2, 1, 4)
    assert (len(tally.failures), tally.extra_effects) == (1, 0)


async def test_replay_catches_code_that_departs_from_the_record(tmp_path):
    recorded = recording(tmp_path, map(orders_of, SIX))
    [good] = learned(recorded)
    silent = Written(good.plan, good.name, good.parameters, good.code.replace(": orders}", ": 0}"))
    [tally] = await replayed([silent], recorded)
    assert (len(tally.failures), tally.uses) == (6, [])


@pytest.mark.parametrize(
    "second",
    [
        lambda n: order(user(n, 3)[2]["orders"][n % 3]),
        lambda n: ("get_order", {"id": f"made-up-{n}"}, {}),
        lambda n: ("get_mail", {"to": f"u{n}@x.test", "about": f"a summary, {n * 7}"}, {}),
        lambda n: ("get_mail", {"to": f"u{n}@x.test", "urgent": n % 2 == 0}, {}),
        lambda n: ("get_mail", {"to": f"u{n}@x.test", "key": "[redacted]"}, {}),
    ],
    ids=["picked", "invented", "written", "decided", "redacted"],
)
def test_a_judgement_is_never_folded_in(tmp_path, second):
    assert tools_of(tmp_path, ([user(n, 3), second(n)] for n in range(12))) == []


def test_what_the_person_says_later_is_no_input(tmp_path):
    runs = ([user(n), f"Shop s{n}.", ("get_shop", {"id": f"s{n}"}, {})] for n in SIX)
    assert tools_of(tmp_path, runs) == []


def test_the_first_of_a_list_is_a_rule(tmp_path):
    [function] = learned(recording(tmp_path, ([user(n, 3), order(f"o{n}a")] for n in SIX)))
    assert 'get_order(id=user["orders"][0])' in function.code


def mail(n):
    return "send", {"to": f"u{n}@x.test"}, "sent"


async def test_an_effect_that_always_follows_is_folded_in(tmp_path):
    recorded = recording(tmp_path, ([user(n), mail(n), order(f"o{n}a")] for n in SIX))
    [tally] = await replayed(learned(recorded), recorded)
    assert tally.function.name == "get_user_and_send_with_order"
    assert "It has effects, through send." in " ".join(tally.function.code.split())
    assert (tally.calls_saved, tally.extra_effects) == (12, 0)
    [tally] = await replayed([tally.function], recording(tmp_path, [[user(7), order("o7a")]]))
    assert tally.extra_effects == 1


@pytest.mark.parametrize(
    "odd_one",
    [
        [user(99)],
        [user(99), "Yes, send it.", mail(99)],
        [user(99), mail(98)],
        [user(99), ("get_rules", {}, {}), mail(99)],
        [user(99), ("send", {"to": "u99@x.test"}, "Error: no")],
    ],
    ids=["left out", "confirmed", "other argument", "checked first", "failed"],
)
def test_one_exception_keeps_an_effect_out(tmp_path, odd_one):
    assert tools_of(tmp_path, [*([user(n), mail(n)] for n in range(1000, 1300)), odd_one]) == []


def test_effects_on_some_of_a_list_are_not_spread_to_all(tmp_path):
    def run(n):
        ids = user(n, 3)[2]["orders"][: 3 if n else 2]
        return [user(n, 3), *(("cancel", {"id": id}, "ok") for id in ids)]

    assert tools_of(tmp_path, map(run, SIX)) == []
    assert tools_of(tmp_path, map(run, range(1, 6))) == [["get_user", "cancel"]]


def test_too_little_support(tmp_path):
    assert tools_of(tmp_path, map(orders_of, range(2))) == []


async def test_logged_text_stays_data(tmp_path):
    text = '"""\'\\\n); print("ran") #\u2028\x1b'

    def run(n):
        first = (f"get_{text}", {text: f"u{n}", "class": 1}, {text: [f"a{n}", f"b{n}"]})
        rest = [("get_it", {"get_it": each, "as_data": text}, {}) for each in first[2][text]]
        return [first, *rest]

    recorded = recording(tmp_path, map(run, SIX))
    [tally] = await replayed(learned(recorded), recorded)
    assert (tally.error, tally.calls_saved) == ("", 12)
    [definition] = ast.parse(tally.function.code).body
    called = {n.func.id for n in ast.walk(definition) if isinstance(n, ast.Call)}
    assert called == {"as_data", "get__print_ran", "get_it"}
    assert "#" not in ast.get_docstring(definition)
    assert tally.function.code.replace("\n", "").isprintable()
