"""Uses the console in Chromium, against `nearby serve` with a token."""

import json
import os
import shutil
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import Page, Route, expect, sync_playwright

TOKEN = "the-token-of-the-console"
MARKUP = "<img src=x onerror=alert(1)>"
VIEW = "#collection=cabs&view=48.86,2.35,13"
expect.set_options(timeout=20_000)


@contextmanager
def serve(folder: Path, *flags: str) -> Iterator[str]:
    (folder / "tokens").write_text(f"console admin {TOKEN}")
    command = [os.environ.get("NEARBY", "target/debug/nearby"), "serve", *flags]
    command += [f"--data-dir={folder}/data", f"--tokens-file={folder}/tokens"]
    command += [f"--{port}=127.0.0.1:0" for port in ("grpc", "http", "resp")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = "http://" + server.stdout.readline().split()[2].removeprefix("http=")
            assert server.stdout.readline() == "ready\n"
            for at in range(30):
                put(url, f"cab{at}", 48.86 + at / 1000, seats=at % 5)
            put(url, "odd", 48.85, name=MARKUP, note=MARKUP)
            yield url
        finally:
            server.terminate()


def put(url: str, name: str, lat: float, /, **attributes: object) -> None:
    body = json.dumps({"lat": lat, "lon": 2.35, "attributes": attributes}).encode()
    path = f"{url}/v1/collections/cabs/objects/{name}"
    request = urllib.request.Request(path, body, {"Authorization": f"Bearer {TOKEN}"}, method="PUT")
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


@pytest.fixture
def page() -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 800})
        errors: list[object] = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and errors.append(said.text))
        yield page
        assert errors == []


def log_in(page: Page, token: str) -> None:
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Connect").click()


def enter(page: Page, label: str, text: str) -> None:
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Tab")


def test_searches_and_follows_objects_offline(page: Page, tmp_path: Path) -> None:
    requested: list[str] = []
    page.on("request", lambda request: requested.append(request.url))
    with serve(tmp_path) as url:
        page.goto(url + "/" + VIEW)
        log_in(page, "a-token-that-is-wrong")
        expect(page.get_by_text("does not know that token")).to_be_visible()
        log_in(page, TOKEN)
        expect(page.locator("#legend")).to_have_text("31 objects in view")
        expect(page.locator("#cluster")).to_contain_text("healthy")

        names = page.locator("#hits .name")
        page.mouse.click(600, 400)
        enter(page, "Limit", "2")
        expect(names).to_have_text(["cab0", "cab1"])
        put(url, "cab20", 48.8601, seats=0)
        expect(names).to_have_text(["cab0", "cab20"])
        enter(page, "Filter", "seats >= 4")
        expect(names).to_have_text(["cab4", "cab9"])
        enter(page, "Radius, km", "0.5")
        expect(names).to_have_text(["cab4"])
        assert any("/v1/cells" in address for address in requested)

        enter(page, "Filter", "seats >=")
        expect(page.get_by_role("alert")).to_be_visible()
        enter(page, "Radius, km", "")
        enter(page, "Filter", "not seats >= 0")
        expect(names).to_have_text([MARKUP])
        expect(page.locator("#hits img")).to_have_count(0)
        page.get_by_text("Heatmap").click()
        expect(page.locator("#legend")).to_have_text("1 object in view · up to 1 per hexagon")

        page.mouse.move(600, 700)
        page.mouse.down()
        page.mouse.move(600, 10, steps=5)
        page.mouse.up()
        expect(page.locator("#legend")).to_have_text("0 objects in view")
        for _ in range(2):
            page.get_by_label("Zoom out").click()
        expect(page.locator("#legend")).to_contain_text("1 object in view")
        page.reload()
        expect(names).to_have_text([MARKUP])
    expect(page.locator("#cluster")).to_contain_text("unreachable")
    assert all(address.startswith(url) for address in requested)


def test_finds_the_data_and_loads_street_tiles(page: Page, tmp_path: Path) -> None:
    def tile(route: Route) -> None:
        route.fulfill(path=Path(__file__).parent / "icon.svg")

    page.route("https://tiles.invalid/**", tile)
    tiles = "--tile-url=https://tiles.invalid/{z}/{x}/{y}.png"
    with serve(tmp_path, tiles, "--tile-credit=<b>Streets</b>") as url:
        page.goto(url)
        with page.expect_response("https://tiles.invalid/**"):
            log_in(page, TOKEN)
        expect(page.locator("#credit")).to_have_text("<b>Streets</b>")
        expect(page.locator("#hits li")).to_have_count(20)
