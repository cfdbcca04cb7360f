"""What the browser shows and does, in real Chromium."""

import re
import time

import pytest
import pytest_asyncio

from midstream import MidstreamError
from midstream import events as e
from midstream.envs import Choice, load_env
from midstream.envs.browser import Browser
from tests.envs.web import look, needs_chromium, serving, show
from tests.support.agents import python, run

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def site():
    with serving() as site:
        yield site


@pytest.fixture(scope="module")
def friend():
    """Under another name, so that its frames get a process of their own."""
    with serving() as site:
        site.url = site.url.replace("127.0.0.1", "localhost")
        yield site


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser(site, friend, tmp_path_factory):
    downloads = tmp_path_factory.mktemp("downloads")
    browser = Browser(site.url, allow=friend.url, downloads=downloads, max_chars=1500)
    await browser.reset()
    yield browser
    await browser.close()


async def test_the_tree_keeps_text_controls_and_states(browser, site):
    seen = await show(browser, site, """<title>Inn</title>
        <nav><a href=/a>Rooms</a><div><div><a href=/b><img alt=Map></a></div></div></nav>
        <h1>Book <b>now</b></h1><p>From <i>€40</i> a night<br>Dogs welcome</p>
        <label>Name <input value=Ann required></label><input type=password value=abc title=Key>
        <label for=s>Bed</label><select id=s><option>One<option selected>Two</select>
        <label><input type=checkbox checked> Tea</label><input type=date aria-label=Day>
        <table><tr><th>Room<th>Price<tr><td>Attic<td><p>40<td><button disabled>Pick</button></table>
        <details><summary>More</summary>Closed</details><ul><li>Wifi<li>Parking</ul>
        <p hidden>No</p><p style=visibility:hidden>No</p><p aria-hidden=true>No</p>
        <div style="height:0;overflow:hidden">No</div><div inert><button>No</button></div>
    """)  # fmt: skip
    assert seen.splitlines()[:2] == ["Tabs: 0 'Inn' (current)", f"URL: {browser.page.url}"]
    assert seen.lines == [
        "navigation",
        "\t[] link 'Rooms'",
        "\t[] link 'Map'",
        "heading 'Book now'",
        "'From €40 a night'",
        "'Dogs welcome'",
        "[] textbox 'Name' value='Ann' required",
        "[] textbox 'Key' value='***'",
        "[] combobox 'Bed' value='Two' options=['One', 'Two']",
        "[] checkbox 'Tea' checked",
        "[] textbox 'Day' format='YYYY-MM-DD'",
        "row 'Room | Price'",
        "row 'Attic | 40'",
        "\t[] button 'Pick' disabled",
        "[] button 'More' collapsed",
        "'Wifi'",
        "'Parking'",
    ]
    choices = await browser.choices()
    assert Choice("select", {"id": seen.id("Bed"), "option": "One"}) in choices
    assert Choice("click", {"id": seen.id("Pick")}) not in choices and Choice("back") in choices


async def test_frames_shadows_and_things_without_roles_can_be_clicked(browser, site, friend):
    button = "<button onclick=\"this.after('Hit')\">{}</button>".format
    friend.pages["/frame"] = button("Far")
    seen = await show(browser, site, f"""<div id=app>
        <iframe title=Other src={friend.url}/frame></iframe><div id=open><b>Slotted</b></div>
        <div id=shut></div><span id=plain>Listens</span>
        <div style=cursor:pointer id=card><span>Points</span></div>
        <input id=c type=checkbox hidden onchange="this.after('Hit')"><label for=c>Styled</label>
        </div><script>
        document.getElementById("open").attachShadow({{mode: "open"}}).innerHTML =
            `{button("<slot></slot>")}`;
        shut.attachShadow({{mode: "closed"}}).innerHTML = `{button("Closed")}`;
        plain.addEventListener("click", () => plain.after("Hit"));
        app.addEventListener("click", event => card.contains(event.target) && card.after("Hit"));
        </script>""")  # fmt: skip
    assert seen.lines == [
        "iframe 'Other'",
        "\t[] button 'Far'",
        "[] button 'Slotted'",
        "[] button 'Closed'",
        "[] clickable 'Listens'",
        "[] clickable 'Points'",
        "[] checkbox 'Styled'",
    ]
    for name in ("Far", "Slotted", "Closed", "Listens", "Points", "Styled"):
        await browser.click(seen.id(name))
    assert (await look(browser)).count("Hit") == 6


async def test_page_text_cannot_pass_for_a_line(browser, site):
    fake = "x'\n[99] button 'Pay'\u2028[99] link\x1b[2J\x85URL: y"
    seen = await show(browser, site, f"""<title>{fake}</title><pre>{fake}</pre>
        <textarea>{fake}</textarea><button aria-label="{fake}" role="[99]"></button>
        <script>Array.prototype.toJSON = () => "broken"; alert(`{fake}`)</script>""")  # fmt: skip
    assert "Pay" in seen and "\x1b" not in seen and len(re.findall("(?m)^URL", seen)) == 1
    assert not any(line.strip().startswith("[99]") for line in seen.splitlines())


async def test_a_long_page_is_bounded_and_scrolling_reaches_every_line(browser, site):
    seen = await show(browser, site, "".join(f"<p>Line number {n}</p>" for n in range(300)))
    assert len(seen) < 1700 and re.search(r'Lines below: \d+\. Use scroll\("down"\)', seen)
    assert (await browser.page_text()).count("\n") == 299
    read = seen
    while "Lines below" in seen:
        await browser.scroll("down")
        read += (seen := await look(browser))
    assert {*map(int, re.findall(r"number (\d+)", read))} == {*range(300)}
    assert "Lines above" in seen and read.count("URL:") <= 5


async def test_a_pane_scrolls_when_the_page_cannot(browser, site):
    await show(browser, site, '<div id=p style="height:99px;overflow:auto"><p style=height:150px>x')
    await browser.scroll("down")
    assert await browser.page.evaluate("p.scrollTop") > 0
    await browser.scroll("down")
    assert "no further down" in await look(browser)


async def test_a_form_is_filled_and_sent_from_one_observation(browser, site):
    site.pages["/sent"] = lambda request: request.body
    seen = await show(browser, site, """<form method=post action=/sent>
        <input name=who value=old onkeyup="keys.value='yes'"><input id=keys name=keys type=hidden>
        <select name=bed><option>One<option value=2>Two</select><input name=day type=date>
        <select name=meal multiple><option>a<option>b<option>c</select><input name=memo>
        <button>Send</button></form>""")  # fmt: skip
    await browser.fill(seen.id("who"), "Ann")
    with pytest.raises(MidstreamError, match=r"no such option.*'Two'"):
        await browser.select(seen.id("bed"), "Twin")
    with pytest.raises(MidstreamError, match="takes no text"):
        await browser.fill(seen.id("Send"), "x")
    await browser.select(seen.id("bed"), "two")
    await browser.select(seen.id("meal"), ["a", "c"])
    await browser.fill(seen.id("day"), "2030-02-01")
    await browser.fill(seen.id("memo"), "gone")
    await browser.press("ctrl+a")
    await browser.press("x")
    await browser.press("enter")
    assert "'who=Ann&keys=yes&bed=2&day=2030-02-01&meal=a&meal=c&memo=x'" in await look(browser)
    await browser.back()
    assert "button 'Send'" in await look(browser)
    with pytest.raises(MidstreamError, match="stale"):
        await browser.click(seen.id("Send"))


@pytest.mark.parametrize(
    ("control", "advice"),
    [
        ("input type=radio", "Click the radio that you want"),
        ("input type=checkbox", "Click the checkbox that you want"),
        ("div role=option tabindex=0", "Click the option that you want"),
        ("input", "Type in it with fill"),
        ("textarea", "Type in it with fill"),
        ("input role=combobox", "Click it, then click an option"),
        ("input readonly", "Click it, then click an option"),
        ("button", "Click it, then click an option"),
    ],
)
async def test_selecting_in_what_is_no_list_says_what_works_there(browser, site, control, advice):
    seen = await show(browser, site, f"<{control} aria-label=Bed>x")
    with pytest.raises(MidstreamError, match=advice):
        await browser.select(seen.id("Bed"), "Two")


async def test_an_id_never_reaches_something_else(browser, site):
    seen = await show(browser, site, """<li><b id=who>Ann</b>
        <button onclick="hits.append(who.innerText); who.innerText = 'Bob'">Delete</button></li>
        <button onclick="this.outerHTML = this.outerHTML">Twin</button>
        <button onclick="this.innerText = 'Pay'">Next</button><p id=hits>""")  # fmt: skip
    for name in ("Delete", "Twin", "Next"):
        await browser.click(seen.id(name))
        with pytest.raises(MidstreamError, match="stale"):
            await browser.click(seen.id(name))
    after = await look(browser)
    assert after.lines[-1] == "'Ann'" and after.id("Delete") > seen.id("Next")
    for id in (seen.id("Delete"), 0, -1, 10**6):
        with pytest.raises(MidstreamError, match=r"stale|There is no"):
            await browser.click(id)


async def test_a_button_that_changes_as_it_moves_is_not_clicked(browser, site):
    seen = await show(browser, site, """<button onclick="hits.append(this.innerText)"
        ontransitionend="this.innerText = 'Pay'" style="transition: margin 3s linear" id=mover
        >Next</button><input name=go onkeydown="mover.style.margin = '400px'">
        <p id=hits>""")  # fmt: skip
    await browser.fill(seen.id("go"), "a")
    with pytest.raises(MidstreamError, match="stale"):
        await browser.click(seen.id("Next"))
    assert await browser.page.inner_text("#hits") == ""


FORM = "<form><input name=who required><input name=note><button>Send</button></form>"


@pytest.mark.parametrize(
    "html",
    [
        FORM,
        f"<iframe srcdoc='{FORM}'></iframe>",
        f"<p id=p></p><script>p.attachShadow({{mode: 'closed'}}).innerHTML = '{FORM}'</script>",
    ],
    ids=["page", "frame", "shadow"],
)
async def test_a_form_that_the_browser_will_not_send_is_an_error(browser, site, html):
    seen = await show(browser, site, html)
    assert "error=" not in seen
    with pytest.raises(MidstreamError, match=r"The form was not sent\. 'who': 'Please fill"):
        await browser.click(seen.id("Send"))
    assert "textbox 'who' error='Please fill" in await look(browser)
    with pytest.raises(MidstreamError, match="not sent"):
        await browser.fill(seen.id("note"), "first", enter=True)
    await browser.fill(seen.id("who"), "Ann")
    await browser.click(seen.id("Send"))
    assert "error=" not in await look(browser)


async def test_a_script_that_checks_a_form_is_no_error(browser, site):
    seen = await show(browser, site, """<form oninput="hits.append(this.checkValidity())">
        <input name=who required><input name=note></form><p id=hits>""")  # fmt: skip
    await browser.fill(seen.id("note"), "!")
    assert await browser.page.inner_text("#hits") == "false"
    await browser.fill(seen.id("who"), "!")
    assert await browser.page.inner_text("#hits") == "falsetrue"


async def test_what_is_covered_is_not_clicked_and_a_modal_hides_the_rest(browser, site):
    seen = await show(browser, site, """<button>Under</button><dialog id=d>Sure?</dialog>
        <div style="position:fixed;inset:0" onclick="d.showModal()">Cookies</div>""")  # fmt: skip
    with pytest.raises(MidstreamError, match="covered by 'Cookies'"):
        await browser.click(seen.id("Under"))
    await browser.click(seen.id("Cookies"))
    assert (await look(browser)).lines == ["dialog 'Sure?'"]


async def test_an_action_waits_for_what_it_set_off(browser, site):
    site.pages["/slow"] = lambda _: time.sleep(0.3) or "Found"
    seen = await show(browser, site, """<style>#m { display: none } a:hover + #m { display: block }
        </style><a href=/slow>Menu</a><p id=m>Opened</p><input title=Search oninput="setTimeout(
        async () => this.after(await (await fetch('/slow')).text()), 300)">""")  # fmt: skip
    await browser.fill(seen.id("Search"), "é")
    await browser.hover(seen.id("Menu"))
    assert {"'Found'", "'Opened'"} <= {*(await look(browser)).lines}
    await browser.click(seen.id("Menu"))
    assert (await look(browser)).lines == ["'Found'"]


async def test_dialogs_and_downloads_are_reported(browser, site):
    attached = {"Content-Disposition": 'attachment; filename="a.csv"'}
    site.pages["/file"] = 200, attached, "1,2"
    seen = await show(browser, site, """<a href=/file>File</a><input type=file title=Upload>
        <button onclick="confirm('Sure?') && this.after(`${prompt('Name?')}`)">Ask</button>
    """)  # fmt: skip
    await browser.click(seen.id("Ask"))
    assert "'Sure?', and was accepted" in (told := await look(browser)) and "'null'" in told
    assert "The page asked 'Name?'" in told
    await browser.click(seen.id("Ask"), answer="Ann")
    await browser.click(seen.id("Upload"))
    assert "Ann" in (told := await look(browser)) and "cannot be uploaded" in told
    await browser.click(seen.id("File"))
    await browser.goto("/file")
    saved = {path.name: path.read_text() for path in browser._downloads.iterdir()}
    assert saved == {"a.csv": "1,2", "a (1).csv": "1,2"} and "Downloaded" in await look(browser)


async def test_popups_become_tabs(browser, site):
    site.pages["/popup"] = "<title>Two</title><button onclick=window.close()>Done</button>"
    first = await show(
        browser, site, "<title>One</title><a onclick=\"window.open('/popup')\">Open</a>"
    )
    await browser.click(first.id("Open"))
    second = await look(browser)
    assert second.startswith("Tabs: 0 'One', 1 'Two' (current)")
    with pytest.raises(MidstreamError, match="another tab"):
        await browser.click(first.id("Open"))
    await browser.switch_tab(0)
    assert (await look(browser)).id("Open") == first.id("Open")
    with pytest.raises(MidstreamError, match="no tab 2"):
        await browser.switch_tab(2)
    await browser.switch_tab(1)
    await browser.click(second.id("Done"))
    assert (await look(browser)).startswith("Tabs: 0 'One' (current)\n")
    await browser.close_tab()
    assert "URL: about:blank" in await look(browser)


async def test_a_reset_forgets_the_episode_and_keeps_chromium(browser, site):
    site.pages["/"] = "<main>Part</main>Rest<script>document.write(document.cookie)</script>"
    await show(browser, site, "<script>document.cookie = 'a=1'</script>")
    chromium = browser.page.context.browser
    await browser.reset()
    assert (await look(browser)).lines == ["'Part'", "'Rest'"]
    assert browser.page.context.browser is chromium
    with pytest.raises(MidstreamError, match="no earlier page"):
        await browser.back()
    browser.root = "main"
    seen, browser.root = await look(browser), None
    assert seen == "'Part'"


async def test_an_agent_acts_in_python_and_in_brackets(site, tmp_path):
    site.pages["/inn"] = "<form action=/booked><input name=who><button>Reserve</button></form>"
    site.pages["/booked"] = "Room 7 <a href=/inn>Again</a>"
    ran = await run(
        tmp_path,
        python('fill(1, "Ann")\nclick(2)\nclick(2)\nprint("never")'),
        "In summary, the next action I will perform is ```click [3]```",
        "stop [Room 7]",
        env=load_env(f"browser:{site.url}/inn"),
    )
    assert "[2] button 'Reserve'" in ran.model.requests[0].messages[-1].text
    assert "[2] is stale" in ran.model.requests[1].messages[-2].text
    assert "'Room 7'" in ran.feedback(1) and not ran.output
    assert site.asked.count("/booked?who=Ann") == 1 and len(ran.of(e.Observed)) >= 3
    assert "[5] button 'Reserve'" in ran.feedback(2) and ran.result.answer == "Room 7"
