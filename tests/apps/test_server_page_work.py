"""An analyst's jobs on the web page."""

import asyncio
import json
import shutil
import socket
import subprocess
from contextlib import closing

import pytest
import trustme
from playwright.async_api import expect

from midstream import events as e
from midstream import tool
from midstream.store.log import Log
from tests.apps.test_server import NO_CODE, TOKEN, answer, serving
from tests.support import page as support
from tests.support.agents import python
from tests.support.page import check_accessibility, enter, in_a_browser

pytestmark = in_a_browser
browser, page = support.browser, support.page

FRAME = """import pandas as pd, matplotlib.pyplot as plt
df = pd.DataFrame({'town': ['Oslo', '=1+1', 'Bodø'], 'sold': [9, 10, -2.5]})
plt.plot(df.sold); plt.savefig('my plot.png'); plt.close()
df"""


def named(page, label):
    return page.get_by_role("button", name=label, exact=True)


async def downloaded(page, button):
    async with page.expect_download() as download:
        await button.click()
    return (await (await download.value).path()).read_text("utf-8-sig")


async def act(page, action):
    await page.get_by_text("More", exact=True).click()
    await page.locator(f"#actions [value={action}]").click()


async def test_tables_variables_plots_and_files(tmp_path, page):
    told = "![The plot](my plot.png) of $x^2$:\n\n   town  sold\n0  Oslo     9\n1  Bodø    10"
    async with serving(tmp_path, python(FRAME), told, answer("df")) as client:
        await page.goto(f"{client.url}/#token={TOKEN}")
        await expect(page.locator("#model")).to_have_text("scripted")
        await check_accessibility(page)
        await enter(page, "Load it.")
        await named(page, "sold").click()
        await expect(page.locator("td.right")).to_have_text(["-2.5", "9.0", "10.0"])
        await expect(page.locator(".output")).to_be_hidden()
        saved = await downloaded(page, named(page, "Download"))
        assert saved.split() == [
            '"town","sold"',
            '"Bodø","-2.5"',
            '"Oslo","9.0"',
            '"\'=1+1","10.0"',
        ]
        await expect(page.locator(".answer msup")).to_be_visible()
        assert await page.inner_text(".answer pre") == told.partition("\n\n")[2]
        await expect(page.locator(".answer img")).to_have_js_property("naturalWidth", 640)
        for scheme in "dark", "light":
            await page.emulate_media(color_scheme=scheme)
            await check_accessibility(page)
        await page.locator(".answer img").click()
        await expect(page.locator("dialog .large")).to_be_visible()
        await page.keyboard.press("Escape")

        await page.get_by_text("Variables", exact=True).click()
        await page.locator("#variables").get_by_role("button", name="df").click()
        await expect(page.locator("dialog .caption")).to_contain_text("3 rows")
        await check_accessibility(page)
        await named(page, "Close").click()
        await named(page, "Remove my plot.png").click()
        await named(page, "Remove").click()
        await expect(page.locator("#files")).not_to_contain_text("my plot.png")
        await page.locator("#message").focus()
        await enter(page, "As the answer.")
        await expect(page.locator(".answer td:first-child")).to_have_text(["Oslo", "=1+1", "Bodø"])
        await page.set_viewport_size({"width": 320, "height": 600})
        wide = "(all) => all.filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.tagName)"
        assert await page.locator("html, main, #scroller, footer").evaluate_all(wide) == []


async def test_edit_branch_undo_export_rename_and_delete(tmp_path, page):
    def writing(n):
        return python(f"x = {n}\nopen('x.txt', 'w').write('{n}')\nfinal_answer('Set to {n}.')")

    async with serving(tmp_path, writing(1), writing(2), answer("x + 40"), answer("x")) as client:
        await page.goto(f"{client.url}/#token={TOKEN}")
        for number, text in enumerate(["One.", "Two."], 1):
            await enter(page, text)
            await expect(page.locator(".answer")).to_have_count(number)
        assert (await page.inner_text("#transcript")).count("Set to 2.") == 1
        first = page.url.partition("#")[2]
        assert Log().summary(first).title == "One."
        await named(page, "Edit").last.click()
        await named(page, "Go back").click()
        await expect(page.locator("#message")).to_have_value("Two.")
        await enter(page, " Again.")
        await expect(page.locator(".said")).to_have_text(["One.", "Two. Again."])
        await expect(page.locator(".answer").last).to_have_text("41")
        await named(page, "x.txt").click()
        await expect(page.locator("dialog pre")).to_have_text("1")
        await named(page, "Close").click()

        await act(page, "branch")
        await expect(page.locator("h1")).to_have_text("Branch of One.")
        await expect(page.locator(".said")).to_have_text(["One.", "Two. Again."])
        await enter(page, "Here?")
        await expect(page.locator(".answer")).to_have_text("1")
        await act(page, "rename")
        await page.get_by_label("Title").fill("Mine")
        await page.keyboard.press("Enter")
        await expect(page.locator("h1")).to_have_text("Mine")
        await act(page, "export")
        assert json.loads(await downloaded(page, named(page, "Notebook")))["cells"]
        await act(page, "delete")
        await named(page, "Delete").click()
        await expect(page.locator("#past a")).to_have_count(1)
        await page.locator("#past a").click()
        await act(page, "undo")
        await expect(page.locator("dialog[open]")).to_contain_text("Removed: x.txt")
    assert [each.name for each in (tmp_path / "conversations").iterdir()] == [first]


async def test_old_conversations_are_paged_and_searched(tmp_path, page):
    for number in range(103):
        with closing(Log().create(tmp_path / "conversations" / f"c{number}")) as journal:
            journal.append(e.TaskStarted(f"Task {number}.", "m"))
    async with serving(tmp_path) as client:
        await page.goto(f"{client.url}/#token={TOKEN}")
        await named(page, "Show older").click()
        await expect(page.locator("#past a")).to_have_count(103)
        await page.get_by_label("Search conversations").fill("TASK 7.")
        await expect(page.locator("#past a span")).to_have_text(["Task 7."])


async def test_reading_while_it_streams(tmp_path, page):
    @tool(read_only=True)
    async def price(n: int) -> int:
        await together.wait()
        return n

    together, more = asyncio.Barrier(4), asyncio.Event()
    code = "got = [price(n) for n in range(12)]\nprint(*range(99), sep='\\n')"
    prose = ["Line\n\n" * 40 + "Select me", more.wait, " and more.\n\n" + "Line\n\n" * 9]
    async with serving(tmp_path, python(code), prose, agent={"tools": [price]}) as client:
        await page.goto(f"{client.url}/#token={TOKEN}")
        await enter(page, "Go.")
        await expect(page.get_by_text("Select me")).to_be_in_viewport()
        scrolled = """async (by) => {
            scroller.scrollTop += by;
            await new Promise(requestAnimationFrame);
            return scroller.scrollTop;
        }"""
        top = await page.evaluate(scrolled, -5)
        await expect(named(page, "Jump to the end")).to_be_visible()
        await page.get_by_text("Select me").evaluate(
            "(p) => getSelection().setBaseAndExtent(p.firstChild, 0, p.firstChild, 6)"
        )
        more.set()
        await expect(page.locator(".totals")).to_be_attached()
        assert await page.evaluate("String(getSelection())") == "Select"
        assert await page.evaluate(scrolled, 0) == top
        await named(page, "Jump to the end").click()
        await expect(page.locator(".totals")).to_be_in_viewport()

        await expect(named(page, "Show 99 lines")).to_be_visible()
        for what, start in {"code": code, "output": "0\n1\n", "answer": "Line\n\nLine"}.items():
            await named(page, f"Copy {what}").click()
            assert (await page.evaluate("navigator.clipboard.readText()")).startswith(start)
        await page.locator(".code").evaluate("(code) => getSelection().selectAllChildren(code)")
        await page.keyboard.press("Control+C")
        assert (await page.evaluate("navigator.clipboard.readText()")).strip() == code
        await expect(page.locator(".bar.call")).to_have_count(12)
        assert "price(n=0)" in await page.locator(".bar.call").first.get_attribute("title")


NGINX = """daemon off; master_process off; pid {0}/pid; error_log stderr; events {{}}
http {{
    access_log off; client_body_temp_path {0}; proxy_temp_path {0}; fastcgi_temp_path {0};
    uwsgi_temp_path {0}; scgi_temp_path {0};
    server {{
        listen 127.0.0.1:{1} ssl; ssl_certificate {0}/tls.pem; ssl_certificate_key {0}/tls.pem;
        location /agent/ {{
            proxy_pass {2}/; proxy_http_version 1.1; proxy_set_header Host $http_host;
            proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection "upgrade";
        }}
    }}
}}"""


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not on the PATH.")
async def test_behind_nginx_with_tls_under_a_prefix(tmp_path, page):
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "tls.pem"
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    async with serving(tmp_path, "Through.", agent=NO_CODE) as client:
        (settings := tmp_path / "nginx.conf").write_text(NGINX.format(tmp_path, port, client.url))
        with subprocess.Popen(["nginx", "-c", settings]) as nginx:
            try:
                while not (tmp_path / "pid").exists():
                    await asyncio.sleep(0.02)
                await page.goto(f"https://127.0.0.1:{port}/agent/#token={TOKEN}")
                await page.set_input_files("#picker", settings)
                await enter(page, "Go.")
                await expect(page.locator(".answer")).to_have_text("Through.")
                await expect(page.locator("#files .name")).to_have_text("nginx.conf")
            finally:
                nginx.terminate()
