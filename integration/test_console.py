"""The console in real Chromium, on the demo. Set LAKEGATE_SCREENSHOTS to a folder to keep pictures of each page."""

import json
import os
import re
import secrets
import shutil
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.gateway import ZONES, grant
from harness.process import Process, free_port
from harness.s3 import Key
from harness.tools import BINARY, run

PATIENCE_MS = 120_000
SCREENSHOTS = os.environ.get("LAKEGATE_SCREENSHOTS")
PAGES = ["Lake", "Datasets", "Files", "Access", "Activity", "Audit"]
WIDE, NARROW = {"width": 1440, "height": 900}, {"width": 390, "height": 800}
CHARGES = "raw/source=stripe/entity=charges"
MARKUP = "<img src=x onerror=\"document.title='taken'\">"
OVERFLOWING = """[document.documentElement, ...document.querySelectorAll(".card, .scroll:not(.graph), dialog")]
    .filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.closest("[aria-label]")?.ariaLabel ?? it.tagName)"""
OVERLAPPING = """[...document.querySelectorAll(".plot")].flatMap((plot) => {
    const labels = [...plot.querySelectorAll("span")].filter((it) => it.checkVisibility());
    const edge = (index, side) => labels[index].getBoundingClientRect()[side];
    return labels.filter((_, index) => index && edge(index, "left") < edge(index - 1, "right"));
}).map((it) => it.textContent)"""

expect.set_options(timeout=PATIENCE_MS)


class Demo:
    def __init__(self, root):
        self.root = root

    def cli(self, *arguments):
        env = {
            "LAKEGATE_ENDPOINT": self.root.endpoint,
            "LAKEGATE_ACCESS_KEY": self.root.access_key,
            "LAKEGATE_SECRET_KEY": self.root.secret_key,
        }
        return [json.loads(line) for line in run(BINARY, *arguments, "--json", env=env).stdout.splitlines()]

    def key(self, principal):
        (made,) = self.cli("key", "create", principal)
        return Key(self.root.endpoint, made["access_key"], made["secret_key"])


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    root = Key(f"http://127.0.0.1:{free_port()}", "demo-root", secrets.token_hex(20))
    env = {
        "LAKEGATE_ROOT_ACCESS_KEY": root.access_key,
        "LAKEGATE_ROOT_SECRET_KEY": root.secret_key,
        "TMPDIR": str(folder),
    }
    with Process([BINARY, "demo", "--listen", root.address], folder / "demo.log", env) as server:
        server.wait_until(lambda: "Ctrl-C" in server.output(), "the demo was ready")
        assert root.secret_key not in server.output()
        yield Demo(root)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


class Console:
    """One tab. It collects every error that the browser logs, and every request that leaves the gateway."""

    def __init__(self, page):
        self.page, self.errors, self.endpoint = page, [], ""
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", lambda request: self.endpoint in request.url or self.errors.append(request.url))

    def type_key(self, key, address=None):
        self.endpoint = key.endpoint
        self.page.goto("about:blank")
        self.page.goto(address or f"{key.endpoint}/_lakegate/ui/")
        expect(self.page.get_by_label("Access key")).to_be_focused()
        for text, then in [(key.access_key, "Tab"), (key.secret_key, "Enter")]:
            self.page.keyboard.insert_text(text)
            self.page.keyboard.press(then)

    def sign_in(self, key):
        self.type_key(key)
        self.shows("Lake")

    def shows(self, title):
        """Waits until the page with this heading has loaded all its parts."""
        expect(self.page.get_by_role("heading", level=1)).to_have_text(title)
        expect(self.page.locator("[aria-busy]")).to_have_count(0)

    def open(self, title):
        self.page.get_by_role("navigation", name="Pages").get_by_role("link", name=title).click()
        self.shows(title)

    def go(self, title, **state):
        self.page.goto(f"{self.endpoint}/_lakegate/ui/#/{title.lower()}?{urlencode(state)}")
        self.shows(state.get("name", title))

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def row(self, card, text):
        return self.card(card).get_by_role("row").filter(has_text=text)

    def press(self, name, role="button"):
        self.page.get_by_role(role, name=name, exact=True).last.click()

    def picture(self, name):
        """Requires that nothing overflows or overlaps, wide and narrow. With SCREENSHOTS, saves it light and dark."""
        expect(self.page.locator("[aria-busy]")).to_have_count(0)
        before, is_page = self.page.viewport_size, self.page.get_by_role("dialog").count() == 0
        for shape, size in [("wide", WIDE), ("narrow", NARROW)]:
            self.page.set_viewport_size(size)
            assert self.page.evaluate(OVERFLOWING) == [], f"{name}, {shape}"
            assert self.page.evaluate(OVERLAPPING) == [], f"{name}, {shape}"
            for scheme in ["dark", "light"] if SCREENSHOTS else []:
                self.page.emulate_media(color_scheme=scheme)
                self.page.screenshot(path=Path(SCREENSHOTS, f"{name}-{shape}-{scheme}.png"), full_page=is_page)
        self.page.set_viewport_size(before)

    def forgive(self, *statuses):
        """Expects exactly these refused requests, which the browser logs by itself."""
        assert [re.findall(r"status of (\d+)", error) for error in self.errors] == [[str(it)] for it in statuses]
        self.errors.clear()


@pytest.fixture
def console(browser):
    with browser.new_context(viewport=WIDE) as context:
        tab = Console(context.new_page())
        yield tab
        assert tab.errors == []


def test_signing_in_needs_the_right_secret_and_stores_nothing(console, demo):
    console.type_key(Key(demo.root.endpoint, demo.root.access_key, "wrong"))
    expect(console.page.get_by_role("alert")).to_contain_text("check the secret key")
    console.forgive(403)
    console.picture("sign-in")

    console.sign_in(demo.root)
    assert console.page.context.cookies() == []
    stored = "async () => localStorage.length + sessionStorage.length + (await indexedDB.databases()).length"
    assert console.page.evaluate(stored) == 0
    console.press("Sign out")
    expect(console.page.get_by_label("Secret key")).to_be_empty()


def test_the_lake_page_has_zones_sources_freshness_and_a_chart(console, demo):
    # Refusals enter the ledger a little later, as a commit of their own.
    (before,) = demo.cli("status")
    console.sign_in(demo.root)
    (after,) = demo.cli("status")
    chart = console.card("Writes and refusals").get_by_role("img")
    commits = re.fullmatch(r"(\d+) commits and \d refusals", chart.get_attribute("aria-label"))[1]
    assert before["version"] <= int(commits) <= after["version"]
    expect(console.card("raw")).to_contain_text("Written once")
    expect(console.row("Sources", "stripe")).to_contain_text("2 datasets")
    expect(console.row("Freshness", "salesforce")).to_contain_text("Stale")
    expect(console.row("Keys that cannot settle", "sandbox/forecast/accounts.csv")).to_contain_text("os error")
    console.picture("lake")
    console.press("Hour", "link")
    expect(chart.locator(".bar")).to_have_count(61)


def test_a_dataset_is_found_by_a_column_and_shows_schema_health_and_lineage(console, demo):
    console.sign_in(demo.root)
    console.open("Datasets")
    console.picture("datasets")
    console.page.get_by_label("Search").fill("no such words")
    expect(console.card("Datasets")).to_contain_text("No dataset matches")
    console.page.get_by_label("Search").fill("risk_score payments")
    expect(console.card("Datasets").get_by_role("link")).to_have_text([CHARGES])
    console.card("Datasets").get_by_role("link").click()
    console.shows(CHARGES)
    expect(console.row("Schema", "merchant")).to_contain_text("books")
    expect(console.row("Schema history", "risk_score")).to_contain_text("stripe-ingest")
    expect(console.card("Partition sizes").locator(".bar")).to_have_count(14)
    expect(console.card("Iceberg table")).to_contain_text("--format parquet")

    console.card("Lineage").get_by_role("link", name="processed/transactions").click()
    console.shows("processed/transactions")
    expect(console.card("Iceberg table")).to_contain_text('FROM lake."processed"."transactions"')
    expect(console.card("Checks")).to_contain_text("min_rows")
    console.picture("dataset")
    console.card("Lineage").get_by_role("link", name="warehouse:analytics.fct_orders").click()
    console.shows("warehouse:analytics.fct_orders")
    console.go("Datasets", name="processed/page_views")
    expect(console.card("Health")).to_contain_text("lakegate compact")
    expect(console.card("File sizes")).to_contain_text("48 of 48 files small")
    console.picture("dataset-with-findings")


def test_files_are_browsed_at_any_version_with_writer_hash_and_history(console, demo):
    *_, first, backfill = demo.cli("log", "processed/transactions/", "--action", "put")
    console.sign_in(demo.root)
    console.open("Files")
    for folder in re.findall(r"[^/]+/", backfill["key"]):
        console.press(folder, "link")
    expect(console.row("Folder", "part-0.parquet")).to_contain_text(backfill["sha256"][:12])

    console.picture("files")
    for at, then in [(f"v{first['version']}", first), ("now", backfill), ("before-backfill", first)]:
        console.page.get_by_label("As of").fill(at)
        console.press("Show")
        expect(console.row("Folder", "part-0.parquet")).to_contain_text(then["sha256"][:12])
    console.press("part-0.parquet")
    panel = console.page.get_by_role("dialog")
    expect(panel).to_contain_text(first["sha256"])
    expect(panel.get_by_role("row")).to_contain_text(["Version", f"Until v{backfill['version']}", "Current"])
    console.picture("file")
    with console.page.expect_download() as saved:
        console.press("Download")
    assert saved.value.path().stat().st_size == first["size"] != backfill["size"]
    console.page.keyboard.press("Escape")
    expect(panel).to_have_count(0)

    oldest, *_ = demo.cli("log", f"{CHARGES}/")
    console.go("Files", prefix=f"{CHARGES}/", at=oldest["time"][:10])
    expect(console.card("Folder").get_by_role("table").get_by_role("link")).to_have_text(
        [re.compile(oldest["time"][:10])]
    )
    console.picture("files-then")

    console.go("Files", at="no-such-tag")
    expect(console.page.get_by_role("alert")).to_contain_text("no tag has that name")
    console.forgive(404)


def test_the_access_page_has_a_matrix_and_explains_a_decision(console, demo):
    console.sign_in(demo.key("auditor"))
    console.open("Access")
    expect(console.row("Who may do what", "notebooks")).to_contain_text("read*")
    console.page.get_by_label("Principal").fill("bi")
    expect(console.row("Delegated grants", "marketing")).to_contain_text("web-lead")
    console.page.get_by_label("Key", exact=True).last.fill(
        "raw/source=stripe/entity=customers/ingestion_date=2026-05-01/a"
    )
    console.press("Explain")
    expect(console.card("Explain a decision")).to_contain_text(re.compile("Refused.*entity=customers"))
    console.picture("access")


def test_activity_pages_commits_and_lists_jobs_refusals_and_transactions(console, demo):
    console.sign_in(demo.root)
    newest_first = sorted({line["version"] for line in demo.cli("log")}, reverse=True)
    console.open("Activity")
    console.picture("activity")
    expect(console.card("Commits")).to_contain_text(f"1\N{EN DASH}25 of {len(newest_first)}")
    console.press("Next")
    expect(console.card("Commits").get_by_role("cell").first).to_have_text(f"v{newest_first[25]}")
    console.page.get_by_label("Prefix").fill("processed/page_views/")
    console.press("Filter")
    expect(console.row("Commits", "Stream page views")).to_contain_text("put \N{MULTIPLICATION SIGN} 48")

    console.go("Activity", view="jobs")
    expect(console.row("Jobs", "processed/sessions")).to_contain_text("12 files into 1")
    console.picture("jobs")
    console.press("Refusals", "link")
    expect(console.row("Refusals", "ImmutableObject")).to_contain_text("it was written by stripe-ingest")
    console.picture("refusals")
    console.page.get_by_label("Principal").fill("bi")
    console.press("Filter")
    expect(console.row("Refusals", "ImmutableObject")).to_have_count(0)
    expect(console.row("Refusals", "AccessDenied")).to_contain_text("entity=customers")
    console.press("Webhooks", "link")
    expect(console.row("Webhooks", "scheduler")).to_contain_text("No failure")
    console.picture("webhooks")
    console.press("Open transactions", "link")
    expect(console.row("Open transactions", "Atomic job")).to_contain_text(re.compile("processed/visits/.*2 files"))
    refresh = console.row("Open transactions", "Refresh revenue")
    expect(refresh).to_contain_text("1 file")
    console.picture("transactions")
    refresh.get_by_role("button", name="Abort").click()
    expect(console.page.get_by_role("dialog")).to_contain_text("processed/revenue/part-0.parquet")
    console.picture("abort")
    console.page.get_by_role("dialog").get_by_role("button", name="Abort").click()
    expect(console.card("Open transactions").get_by_role("row")).to_contain_text(["Owner", "Atomic job"])
    expect(refresh).to_have_count(0)


def test_an_auditor_verifies_and_gets_the_report(console, demo):
    console.sign_in(demo.key("auditor"))
    console.open("Audit")
    expect(console.card("Last verdict")).to_contain_text(re.compile("matches the ledger.*every byte"))
    expect(console.card("Legal holds")).to_contain_text("Contract dispute")
    expect(console.card("Erasures")).to_contain_text("Awaiting approval")
    expect(console.page.get_by_role("button", name="Approve")).to_have_count(0)
    console.picture("audit")
    console.press("Verify now")
    # The demo's key that cannot settle came after the recorded verdict.
    expect(console.card("Last verdict")).to_contain_text(
        re.compile("exceptions.*and ETags.*1 file could not be checked")
    )
    with console.page.expect_download() as saved:
        console.press("Download report")
    assert "Contract dispute" in saved.value.path().read_text()
    console.go("Activity", view="transactions")
    expect(console.card("Open transactions")).to_contain_text("No open transactions that you may see")


def test_a_second_principal_approves_an_erasure(console, demo):
    console.sign_in(demo.key("legal"))
    console.open("Audit")
    console.press("Approve")
    expect(console.page.get_by_role("dialog")).to_contain_text(re.compile("cannot be undone.*cus_42"))
    console.page.get_by_role("dialog").get_by_role("button", name="Approve").click()
    expect(console.row("Erasures", "Privacy request")).to_contain_text(re.compile("Approved|Running|Complete"))


def test_a_file_changed_behind_the_gateway_is_named(console, start_gateway):
    lake = start_gateway()
    lake.root.put("sandbox/a", b"as written")
    lake.settle()
    (lake.data / "bucket/sandbox/a").write_bytes(b"changed")
    console.sign_in(lake.root)
    console.open("Audit")
    console.press("Verify now")
    expect(console.row("Last verdict", "sandbox/a")).to_contain_text("altered")


def test_a_narrow_key_sees_only_its_own_and_is_never_refused(console, demo):
    console.sign_in(demo.key("web-ingest"))
    seen = ""
    for title in PAGES:
        console.open(title)
        seen += console.page.locator("main").inner_text()
    for view in ["transactions", "jobs", "refusals", "webhooks"]:
        console.go("Activity", view=view)
        expect(console.page.locator(f"a[aria-current][href*={view}]")).to_be_visible()
        console.shows("Activity")
        seen += console.page.locator("main").inner_text()
    assert "raw/source=web/entity=page_views" in seen
    assert not re.search("stripe|salesforce|processed|etl|forecast|scheduler", seen)
    for withheld in ["1 of them", "webhooks", "jobs", "audits", "everybody's access"]:
        assert f"You may not see {withheld}" in seen

    console.go("Files", prefix="raw/source=stripe/")
    expect(console.page.get_by_role("alert")).to_contain_text("does not have the list action")
    console.forgive(403)


def test_every_page_works_by_keyboard_on_an_empty_lake_and_a_phone(console, start_gateway):
    console.page.set_viewport_size(NARROW)
    console.page.emulate_media(color_scheme="dark")
    console.sign_in(start_gateway().root)
    for title in reversed(PAGES):
        link = console.page.get_by_role("navigation", name="Pages").get_by_role("link", name=title)
        for _ in range(len(PAGES) + 2):
            if not link.evaluate("link => link === document.activeElement"):
                console.page.keyboard.press("Shift+Tab")
        console.page.keyboard.press("Enter")
        console.shows(title)
        expect(console.page.get_by_role("alert")).to_have_count(0)
        assert console.page.evaluate("document.documentElement.scrollWidth") == 390, title
    console.picture("empty-lake")


def test_names_that_are_markup_stay_text(console, start_gateway):
    lake = start_gateway(rules=ZONES + grant("etl", "list read write", "sandbox/*"))
    dataset, etl = "sandbox/<b>bold", lake.key("etl")
    content = json.dumps({MARKUP: MARKUP}).encode()
    etl.put(f"{dataset}/{MARKUP} & ü+#.jsonl", content)
    lake.cli("dataset", "set", dataset, "--comment", MARKUP)
    lake.settle()

    console.sign_in(etl)
    console.go("Datasets", name=dataset)
    expect(console.row("Schema", MARKUP).get_by_role("cell").first).to_have_text(MARKUP)
    console.open("Activity")
    console.card("Commits").get_by_role("link", name=".jsonl").click()
    expect(console.page.get_by_role("dialog").get_by_role("heading").first).to_have_text(f"{MARKUP} & ü+#.jsonl")
    with console.page.expect_download() as saved:
        console.press("Download")
    assert saved.value.path().read_bytes() == content
    expect(console.page.locator(":is(main, dialog) :is(img, b)")).to_have_count(0)
    assert console.page.title() == "Files · lakegate"


def test_a_stored_page_cannot_act_as_the_user(console, start_gateway):
    lake = start_gateway()
    page = b"<title>stored</title><script>document.title = 'ran'</script>"
    lake.root.s3.put_object(Bucket="lake", Key="sandbox/page.html", Body=page, ContentType="text/html")
    console.sign_in(lake.root)
    console.page.goto(lake.root.s3.generate_presigned_url("get_object", {"Bucket": "lake", "Key": "sandbox/page.html"}))
    assert (console.page.title(), console.page.evaluate("origin")) == ("stored", "null")
    assert any("sandbox" in error for error in console.errors)
    console.errors.clear()
    # Even the browser's own requests to this origin carry nothing that the API accepts.
    assert console.page.goto(f"{lake.endpoint}/_lakegate/v1/session").status == 403
    console.errors.clear()


def test_a_gateway_that_is_away_is_explained_and_tried_again(console, start_gateway):
    lake = start_gateway()
    console.sign_in(lake.root)
    lake.stop()
    console.press("Datasets", "link")
    expect(console.page.get_by_role("alert")).to_contain_text("does not answer")
    lake.start()
    console.press("Try again")
    console.shows("Datasets")
    assert {error.rpartition("net::")[2] for error in console.errors} == {"ERR_CONNECTION_REFUSED"}
    console.errors.clear()
