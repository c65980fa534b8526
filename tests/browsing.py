"""A browser that reaches nothing but loopback, and the steps that a user takes on the web page."""

import os
import shutil
from contextlib import contextmanager

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)
DESKTOP, PHONE = {"width": 1400, "height": 1000}, {"width": 360, "height": 700}
HOSTILE = "<img src=x onerror=alert(1)>"

_CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_COPY_NEXT = """text => addEventListener("copy", (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
}, { once: true })"""


def installed(*programs):
    """The path of the first that is there. Without one, the test is skipped, or in CI fails."""
    found = next(filter(None, map(shutil.which, programs)), None)
    return found or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{programs[0]} is not on PATH")


@contextmanager
def chromium():
    program = installed("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_CHROMIUM_FLAGS)
        yield browser
        browser.close()


@contextmanager
def new_user(browser, viewport=DESKTOP):
    """A tab that shares no storage with any other. It fails on a script's error, or on a request to another host."""
    page, faults = browser.new_context(viewport=viewport).new_page(), []
    page.set_default_timeout(30_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda sent: sent.url.startswith(("http://127.0.0.1", "blob:", "data:")) or faults.append(sent))
    yield page
    page.context.close()
    assert faults == []


def press(page, button):
    page.get_by_role("button", name=button, exact=True).click()


def choose(page, data):
    """A Path is a file to upload, and text is a source on the server."""
    if isinstance(data, str):
        page.get_by_label("a source on the server").fill(data)
    else:
        expect(page.locator("#fit")).to_be_visible()
        page.get_by_label("Choose or drop a file").set_input_files(data)


def fill(page, **options):
    for option, value in options.items():
        field = page.locator("#name" if option == "name" else f"#options [name={option}]")
        if not field.is_visible():
            page.get_by_text("More options").click()
        if isinstance(value, bool):
            field.set_checked(value)
        elif field.evaluate("field => field.tagName") == "SELECT":
            field.select_option(value)
        else:
            field.fill(str(value))


@contextmanager
def new_results(page):
    """Waits, at its end, until another model's results are on show."""
    page.locator("#naming").evaluate("line => line.replaceChildren()")
    yield
    expect(page.locator("#naming")).to_be_visible()


def fit(page, data=None, **options):
    if data is not None:
        choose(page, data)
    fill(page, **options)
    with new_results(page):
        press(page, "Fit")


def open_model(page, name):
    page.locator("#stored").evaluate("box => box.open = true")
    page.get_by_label("Stored models").select_option(name)
    with new_results(page):
        press(page, "Open")


def paste(page, text):
    """Projects text that comes through the clipboard, as cells copied from a spreadsheet do."""
    box = page.get_by_label("Paste rows")
    page.evaluate(_COPY_NEXT, text)
    box.fill("to be replaced")
    for keys in ("Control+a", "Control+c", "Control+v"):
        box.press(keys)
    expect(box).to_have_value(text.replace("\r", ""))
    press(page, "Project")
    expect(page.locator("#verdict")).to_be_visible()


def downloaded(page, button):
    with page.expect_download() as download:
        press(page, button)
    return download.value.path()


def table_in(page, box):
    """A table of the page, with its numbers as they are shown."""
    expect(page.locator(f"{box} tbody tr").first).to_be_visible()
    headings, *rows = page.locator(f"{box} tr").evaluate_all(
        "rows => rows.map(r => [...r.cells].map(c => c.textContent))"
    )
    return pd.DataFrame(rows, columns=headings).set_index(headings[0])
