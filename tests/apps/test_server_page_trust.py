"""The web page loses, misplaces and misstates nothing."""

import asyncio
import re

from playwright.async_api import expect

from midstream import Limits, Sandbox, tool
from tests.apps.test_server import NO_CODE, TOKEN, answer, pay, serving
from tests.support import page as support
from tests.support.agents import call, python
from tests.support.page import check_accessibility, enter, in_a_browser

pytestmark = in_a_browser
browser, page = support.browser, support.page
forever = asyncio.Event().wait


def file(name, content=b"a,b\n"):
    return {"name": name, "mimeType": "text/csv", "buffer": content}


def named(page, label):
    return page.get_by_role("button", name=label, exact=True)


async def test_a_double_click_answers_one_card_and_every_digit_shows(tmp_path, page):
    code = python("for n in (12345678901234567891, 2):\n    pay(n)")
    replies = code, answer("{305: 90, 202: 12345678901234567891, 101: 5}")
    async with serving(tmp_path, *replies, agent={"tools": [pay]}) as client:
        await page.goto(f"{client.url}/#token={TOKEN}")
        await enter(page, "Pay.")
        await expect(page.locator(".approval dd")).to_have_text("12345678901234567891")
        await named(page, "Allow").dblclick(delay=100)
        await expect(page.locator(".approval dd")).to_have_text("2")
        await page.get_by_label("Why not?").fill("Too litt")
        await page.reload()
        await expect(page.get_by_label("Why not?")).to_have_value("Too litt")
        await expect(named(page, "Refuse")).to_be_enabled()
        await check_accessibility(page)
        await named(page, "Refuse").click()
        await expect(page.locator(".answer pre")).to_have_text(
            '{"305": 90, "202": 12345678901234567891, "101": 5}'
        )
        await expect(page.locator(".call.done summary")).to_contain_text(["12345678901234567891"])
        assert re.findall("refused|not approve", await page.inner_text("#transcript")) == [
            "refused"
        ]


async def test_a_card_shows_defaults_and_what_follows_a_long_argument(tmp_path, page):
    @tool(approve=True)
    def mail(body: str, to: str, bcc: str = "archive") -> None: ...

    sending = call("mail", body="line\n" * 30, to="sales")
    async with serving(tmp_path, sending, agent={"code": False, "tools": [mail]}) as client:
        await page.goto(f"{client.url}/#token={TOKEN}")
        await enter(page, "Send.")
        for value in "sales", "archive":
            await expect(page.locator(".approval").get_by_text(value)).to_be_in_viewport(ratio=1)
        await expect(named(page, "Show 31 lines")).to_be_visible()


async def test_a_request_for_access_is_a_card(tmp_path, page):
    asking = python("request_access('domain', 'data.example', 'For the rates.')")
    async with serving(
        tmp_path, asking, "Fine.", agent={"sandbox": Sandbox(ask=("domain",))}
    ) as client:
        await page.goto(f"{client.url}/#token={TOKEN}")
        await enter(page, "Fetch.")
        await expect(page.locator(".approval h2")).to_contain_text("data.example?")
        await named(page, "Refuse").click()
        await expect(page.locator(".answer")).to_have_text("Fine.")


async def test_attachments_are_never_replaced_or_dropped_unasked(tmp_path, page):
    async with serving(tmp_path, "Seen.", agent=NO_CODE) as client:
        await page.goto(f"{client.url}/#token={TOKEN}")
        await page.set_input_files("#picker", file("sales.csv", b"1"))
        for content, choice in (b"2", "Keep both"), (b"3", "Replace"):
            await page.set_input_files("#picker", file("sales.csv", content))
            await named(page, choice).click()
            await expect(page.locator(".chip:not(:has(progress))")).to_have_count(2)
            await expect(page.locator("progress")).to_have_count(0)
        await page.set_input_files("#picker", file("big.csv", b"x" * 2**21))
        await enter(page, "Look.")
        await expect(page.locator("#problem")).to_contain_text("big.csv was not attached")
        await page.reload()
        await expect(page.locator("#message")).to_have_value("Look.")
        assert not client.model.requests
        await page.set_input_files("#picker", file("dot.png", b"\x89PNG"))
        await page.keyboard.press("Enter")
        await expect(page.locator(".answer")).to_have_text("Seen.")
    [folder], [message] = (tmp_path / "conversations").iterdir(), client.model.requests[0].messages
    assert {p.name: p.read_text() for p in folder.glob("*.csv")} == {
        "sales.csv": "3",
        "sales (2).csv": "2",
    }
    assert "sales.csv, sales (2).csv, dot.png" in message.text
    assert [part.media_type for part in message.parts if part.type == "image"] == ["image/png"]


async def test_a_message_and_a_draft_stay_where_they_were_typed(tmp_path, page):
    release = asyncio.Event()

    async def slowly(route):
        await release.wait()
        await route.continue_()

    async with serving(tmp_path, "Old.", "New.", agent=NO_CODE) as client:
        await client.do("old", "An old task.")
        await page.goto(f"{client.url}/#token={TOKEN}")
        await page.route("**/files/slow.csv", slowly)
        await page.set_input_files("#picker", file("slow.csv"))
        await expect(page.locator(".chip progress")).to_be_visible()
        await enter(page, "Read it.")
        await page.keyboard.insert_text("A draft")
        await page.get_by_role("link", name="An old task.").click()
        await expect(page.locator("#message")).to_have_value("")
        release.set()
        await page.get_by_role("link", name="Read it.").click()
        await expect(page.locator(".answer")).to_have_text("New.")
        await expect(page.locator("#message")).to_have_value("A draft")
    assert len(client.model.requests[1].messages) == 1


async def test_a_silent_connection_is_noticed_and_its_message_runs_once(tmp_path, page):
    async def lose_the_response(route):
        await route.fetch()

    async with serving(tmp_path, "Once.", agent=NO_CODE) as client:
        sockets = []
        await page.clock.install()
        await page.route_web_socket(
            "**/events*",
            lambda each: sockets.append(each) or (len(sockets) > 1 and each.connect_to_server()),
        )
        await page.route("**/commands", lose_the_response, times=1)
        await page.goto(f"{client.url}/#token={TOKEN}")
        await enter(page, "Go.")
        while not client.model.requests:
            await asyncio.sleep(0.02)
        await page.clock.pause_at(await page.evaluate("Date.now() / 1000 + 13"))
        await expect(page.locator("#state")).to_have_text("Reconnecting…")
        await expect(page.locator("#message")).to_have_value("Go.")
        await page.clock.resume()
        await expect(page.locator(".answer")).to_have_text("Once.")
        await expect(page.locator("#problem")).to_be_empty()
        await page.keyboard.press("Enter")
        await expect(page.locator("#message")).to_have_value("")
        await expect(page.locator("#state")).to_be_empty()
    assert len(client.model.requests) == 1


async def test_the_printed_address_signs_in_however_it_is_given(tmp_path, page):
    async with serving(tmp_path) as client:
        await page.goto(client.url)
        await expect(page.locator("#login")).to_be_visible()
        await check_accessibility(page)
        await page.goto(f"{client.url}/#token={TOKEN}")
        await expect(page.locator("#model")).to_have_text("scripted")
        await named(page, "Sign out").click()
        await page.locator("#login[open] input").fill(f"{client.url}/#token={TOKEN}")
        await page.keyboard.press("Enter")
        other = await page.context.new_page()
        await other.goto(f"{client.url}/#gone")
        await expect(other.get_by_text("was not found")).to_be_visible()
        await expect(other.locator("#login")).to_be_hidden()


async def test_each_way_to_stop_stops(tmp_path, page):
    async with serving(tmp_path, ["A", forever], ["B", forever], agent=NO_CODE) as client:
        await page.goto(f"{client.url}/#token={TOKEN}")
        await enter(page, "First.")
        await expect(page.locator(".prose")).to_have_text("A")
        await named(page, "Stop and correct").click()
        await expect(page.locator(".notice.cut")).to_have_count(1)
        await page.locator("#message").focus()
        async with page.expect_request("**/commands"):
            await enter(page, "Second.")
        await page.keyboard.press("Escape")
        await expect(page.locator(".notice.cut")).to_have_count(2)


async def test_a_correction_at_the_last_step_is_acted_on(tmp_path, page):
    agent = NO_CODE | {"limits": Limits(steps=1)}
    async with serving(tmp_path, ["A", forever], "Corrected.", agent=agent) as client:
        await page.goto(f"{client.url}/#token={TOKEN}")
        await enter(page, "First.")
        await expect(page.locator(".prose")).to_have_text("A")
        await enter(page, "No, this.")
        await expect(page.locator(".answer")).to_have_text("Corrected.")
    assert "No, this." in client.model.requests[1].messages[-1].text
