"""The web page, in real Chromium."""

import asyncio

from playwright.async_api import expect

from midstream import Agent
from midstream.models import ScriptedModel
from tests.apps.test_server import NO_CODE, TOKEN, answer, pay, serving
from tests.support import page as support
from tests.support.agents import python
from tests.support.page import enter, in_a_browser

MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = in_a_browser
browser, page = support.browser, support.page


async def test_statements_show_their_states_and_a_correction_cuts_them(tmp_path, page):
    code = "```python\nimport time\ntime.sleep(600)\nprint('late')\nfor x in"
    forever = asyncio.Event().wait
    async with serving(tmp_path, [code, forever], python("1 / 0"), ["So", forever]) as client:
        await page.goto(f"{client.url}/#token={TOKEN}")
        await enter(page, "Go.")
        await expect(page.locator(".line.done")).to_contain_text("import time")
        await expect(page.locator(".line.running")).to_contain_text("time.sleep(600)")
        await expect(page.locator(".line.queued")).to_contain_text("print('late')")
        await expect(page.locator(".timeline summary")).to_contain_text("while the model wrote")
        await page.wait_for_function("""() => {
            const [writing, running] = [".bar.writing", ".bar.statement:last-child"].map(
                (name) => document.querySelector(name).getBoundingClientRect());
            return writing.left <= running.left && running.left < writing.right;
        }""")
        assert TOKEN not in page.url

        await enter(page, "Do not wait.")
        await expect(page.locator(".line.interrupted")).to_contain_text("time.sleep(600)")
        await expect(page.locator(".line.skipped .state")).to_have_text(["skipped", "not run"])
        await expect(page.locator(".said")).to_have_text(["Go.", "Do not wait."])
        await expect(page.locator(".error")).to_contain_text("ZeroDivisionError")
        await expect(page.locator(".prose")).to_have_text("So")
        await page.keyboard.press("Escape")
        await expect(page.locator(".notice.cut")).to_be_visible()


async def test_an_upload_becomes_a_table_a_plot_a_diff_and_a_download(tmp_path, page):
    (upload := tmp_path / "sales #1.csv").write_text("town,sold\nOslo,3\n")
    code = "print(open('sales #1.csv').read())\nimport matplotlib.pyplot as p\n_ = p.plot([1, 2])"
    edit = "notes.txt\n<<<<<<< SEARCH\n=======\nOslo leads\n>>>>>>> REPLACE\n"
    async with serving(tmp_path, python(code), edit, "See [the notes](notes.txt).") as client:
        await page.goto(f"{client.url}/#token={TOKEN}")
        await page.set_input_files("#picker", upload)
        await enter(page, "Plot it.")
        await expect(page.locator(".output")).to_contain_text("Oslo,3")
        await expect(page.locator("figure img")).not_to_have_js_property("naturalWidth", 0)
        await expect(page.locator(".added")).to_have_text("+Oslo leads")
        await expect(page.locator("#files .name")).to_have_count(3)
        async with page.expect_download() as download:
            await page.get_by_role("button", name="the notes").click()
        assert (await (await download.value).path()).read_text() == "Oslo leads\n"
    assert "sales #1.csv" in client.model.requests[0].messages[0].text


async def test_a_roles_call_is_approved_by_keyboard_and_all_it_says_stays_text(tmp_path, page):
    script = ScriptedModel(python("pay(1)"), python(f"print(pay(2), {MARKUP!r})"), MARKUP)
    agent = {"tools": [Agent(script, name="clerk", tools=[pay])]}
    async with serving(tmp_path, answer(f"clerk({MARKUP!r})"), agent=agent) as client:
        await page.goto(f"{client.url}/#token={TOKEN}")
        await enter(page, MARKUP)
        await expect(page.locator(".approval h2")).to_have_text("Allow clerk to call pay?")
        await expect(page.get_by_role("button", name="Refuse")).to_be_enabled()
        await page.get_by_label("Why not?").fill("Pay more.")
        await page.keyboard.press("Enter")
        await expect(page.locator(".approval dd")).to_have_text("2")
        await expect(page.get_by_role("button", name="Refuse")).to_be_enabled()
        await page.keyboard.press("Shift+Tab")
        await page.keyboard.press("Enter")
        await expect(page.locator(".call .role .output")).to_have_text(f"paid 2 {MARKUP}")
        await expect(page.locator(".answer")).to_have_text([MARKUP, MARKUP])
        await expect(page.locator("h1")).to_have_text(MARKUP)
        await expect(page.locator("img[onerror], .approval")).to_have_count(0)
    assert "Pay more." in script.requests[1].messages[-1].text


async def test_it_asks_for_the_token_shows_the_past_and_outlasts_a_restart(tmp_path, page):
    async with serving(tmp_path, "First answer.", agent=NO_CODE) as client:
        await client.do("old", "An old task.")
        await page.goto(client.url)
        for token in ("wrong", TOKEN):
            await expect(page.get_by_label("Token", exact=True)).to_be_focused()
            await page.keyboard.insert_text(token)
            await page.keyboard.press("Enter")
            if token != TOKEN:
                await expect(page.get_by_text("did not accept")).to_be_visible()
        await page.get_by_role("link", name="An old task.").press("Enter")
        await expect(page.locator(".prose")).to_have_text("First answer.")
        port = client.server.listener.getsockname()[1]
    await expect(page.get_by_role("status")).to_have_text("Reconnecting…")
    await enter(page, "Kept.")
    await expect(page.locator("#problem")).to_have_text("The server cannot be reached.")
    await expect(page.get_by_label("Message", exact=True)).to_have_value("Kept.")
    async with serving(tmp_path, "Second answer.", agent=NO_CODE, port=port):
        await page.keyboard.press("Enter")
        await expect(page.locator(".prose")).to_have_text(["First answer.", "Second answer."])
        await expect(page.locator(".said")).to_have_text(["An old task.", "Kept."])
    for scheme, colour in {"light": "rgb(255, 255, 255)", "dark": "rgb(21, 23, 27)"}.items():
        await page.emulate_media(color_scheme=scheme)
        await expect(page.locator("body")).to_have_css("background-color", colour)


async def test_a_late_refusal_of_an_old_token_does_not_ask_again(tmp_path, page):
    async with serving(tmp_path) as client:
        await page.goto(client.url)
        listed = await page.evaluate(
            """async (token) => {
                const asked = (await import("/page/api.js")).conversations();
                localStorage.setItem("token", token);
                return asked;
            }""",
            TOKEN,
        )
    assert listed == {"conversations": []}


MARKDOWN = {
    "# A\r\n**b *c*** `*d*`": "<h2>A</h2><p><strong>b <em>c</em></strong> <code>*d*</code></p>",
    "a_b_c, 2 * 3 * 4, \\*x\\*": "<p>a_b_c, 2 * 3 * 4, *x*</p>",
    "3. a\n   - b\n\n4. c": '<ol start="3"><li><p>a</p><ul><li>b</li></ul></li>'
    "<li><p>c</p></li></ol>",
    "> a\n\n---": "<blockquote><p>a</p></blockquote><hr>",
    "2**3 + 4**2, a*b*c, __init__, $5 and $9": "<p>2**3 + 4**2, a*b*c, __init__, $5 and $9</p>",
    "So:\n| a | b |\n|---|--:|\n| x\\|y | 1 |": '<p>So:</p><div class="table" tabindex="0">'
    "<table><thead><tr>"
    '<th>a</th><th class="right">b</th></tr></thead><tbody><tr><td>x|y</td>'
    '<td class="right">1</td></tr></tbody></table></div>',
    "[a](javascript:alert(1)) <b>": "<p>[a](javascript:alert(1)) &lt;b&gt;</p>",
    "![a](https://x.example/i)": '<p><span><a href="https://x.example/i" '
    'title="https://x.example/i" target="_blank" rel="noopener noreferrer">a</a></span></p>',
    ">" * 5_000: "<blockquote>" * 20 + "</blockquote>" * 20,
}


async def test_markdown_becomes_elements_and_never_markup(tmp_path, page):
    async with serving(tmp_path) as client:
        await page.goto(client.url)
        drawn = await page.evaluate(
            """async (texts) => {
                const { markdown } = await import("/page/markdown.js");
                return texts.map((text) => markdown(text).map((node) => node.outerHTML).join(""));
            }""",
            list(MARKDOWN),
        )
    assert drawn == list(MARKDOWN.values())
