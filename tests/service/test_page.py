"""The web page, in Chromium."""

import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import pcastream
from helpers import assert_close, long_store, tolerates
from serving import serving

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="Chromium is not on PATH")
HOSTILE = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-background-networking"])
        page, faults = browser.new_page(viewport={"width": 1400, "height": 1000}), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request", lambda sent: sent.url.startswith(("http://127.0.0.1", "blob:", "data:")) or faults.append(sent)
        )
        yield page
        browser.close()
        assert faults == []


def downloaded(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return download.value.path()


@tolerates("Left out")
def test_from_a_file_to_projected_rows(server, table, page, here):
    table = table.drop(columns="y").replace("two", HOSTILE)
    table.to_csv(name := "it's; a,b.csv", index=False)
    page.goto(str(server.base_url))
    page.get_by_label("drop a CSV").set_input_files(name)
    page.get_by_label("Scale to unit variance").check()
    page.get_by_label("Colour by").fill("kind")
    page.get_by_role("button", name="Fit", exact=True).click()
    expect(page.locator("#summary")).to_contain_text("4 of 4 components")
    expect(page.locator("#warnings")).to_contain_text("Left out as not numeric: 'kind'")
    expect(page.locator("#scores .dot")).to_have_count(150)
    expect(page.locator("#loadings")).not_to_have_js_property("naturalWidth", 0)

    page.get_by_role("button", name=HOSTILE).click()
    expect(page.locator("#scores .dot")).to_have_count(100)
    page.locator("#scree .target").nth(2).click()
    expect(page.locator("#summary")).to_contain_text("3 of 4 components")
    model = pcastream.load(downloaded(page, "Download model"))
    assert_close(model.components, pcastream.fit(table, k=3, scale=True).components)
    assert_close(pd.read_csv(downloaded(page, "Download scores")), model.project(table))

    page.get_by_label("Component on the y axis").select_option("PC3")
    expect(page.locator("#scores")).to_contain_text(f"PC3 ({model.scree().pve[2]:.1%})")
    for pasted in ("d\tc\tb\ta\n4\t3\t2\t1", "1,2,3,4", "[[1, 2, 3, 4]]"):
        page.get_by_label("Paste rows").fill(pasted)
        with page.expect_response("**/project?*"):
            page.get_by_role("button", name="Project").click()
        expect(page.locator("#projected td").nth(1)).to_have_text(f"{model.project([1, 2, 3, 4])[0]:.4g}")
        expect(page.locator("#project-error")).to_be_empty()
    page.locator("#scores .pasted").hover()
    expect(page.locator("#hover")).to_contain_text("Pasted row 1")

    page.get_by_role("button", name="Copy curl line").click()
    expect(page.locator("#copied")).not_to_be_empty()
    assert model.id in subprocess.check_output(page.locator("#curl").inner_text(), shell=True, text=True)


def test_progress_cancelling_and_errors(server, page):
    long_store(server.data / "page.zarr", 20_000)
    page.goto(str(server.base_url))
    expect(page.locator("#sources option[value='page.zarr']")).to_have_count(1)
    page.get_by_label("Source on the server").fill("page.zarr")
    page.keyboard.press("Enter")
    expect(page.locator("#progress-text")).to_contain_text("of 40,960,000 rows")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#fit-error")).to_have_text("The fit was cancelled.")
    page.get_by_label("Source on the server").fill("absent.csv")
    page.keyboard.press("Enter")
    expect(page.locator("#fit-error")).to_contain_text("'absent.csv' does not exist")


def test_with_a_key_by_keyboard_on_a_narrow_screen_under_a_prefix(table, page, tmp_path):
    with serving(tmp_path, API_KEY="secret", ROOT_PATH="/pca") as server:
        np.save(server.data / "x.npy", table[list("abcd")])
        page.set_viewport_size({"width": 360, "height": 700})
        page.goto(f"{server.base_url}/pca/")
        for key in ("wrong", "secret"):
            expect(page.get_by_label("API key", exact=True)).to_be_focused()
            with page.expect_response("**/sources"):
                page.keyboard.type(f"{key}\n")
        for keys in ("Tab", "Tab", *"x.npy", "Enter"):
            page.keyboard.press(keys)
        expect(page.locator("#summary")).to_be_focused()
        while not page.locator("#k").evaluate("field => field === document.activeElement"):
            page.keyboard.press("Tab")
        page.keyboard.type("2\n")
        expect(page.locator("#summary")).to_contain_text("2 of 4 components")
        page.locator("#scores svg").press("ArrowRight")
        expect(page.locator("#hover")).to_contain_text("Row ")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert "secret" not in page.locator("#curl").inner_text()
