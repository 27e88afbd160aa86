"""The console in Chromium, each test on a lake of its own: it never misleads, and its buttons finish the job."""

import gzip
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pyarrow
import pytest
from playwright.sync_api import expect

from harness.gateway import ZONES, grant
from harness.process import eventually
from harness.s3 import Key
from harness.standin import Answer, error, run_stand_in
from harness.tables import ERASERS, parquet
from harness.tools import BINARY, failure_of, run
from test_console import browser, console  # noqa: F401

RAW = "raw/source=shop/entity=orders/ingestion_date=2026-05-01"


@pytest.fixture
def tab(console):  # noqa: F811
    return console


def dialog(tab):
    return tab.page.get_by_role("dialog")


def do(tab, label, preview, **fields):
    """Opens an action, requires its preview to say this before it is offered and to change nothing, and does it."""
    sent = []

    def note(request):
        sent.append(request)

    tab.page.on("request", note)
    tab.press(label)
    for name, value in fields.items():
        dialog(tab).locator(f"[name={name}]").fill(value)
    if fields:
        expect(dialog(tab).get_by_role("button", name=label, exact=True)).to_have_count(0)
        tab.press("Preview")
    expect(dialog(tab)).to_contain_text(preview)
    tab.picture(label.lower().replace(" ", "-"))
    tab.page.remove_listener("request", note)
    assert [it.url for it in sent if it.method != "GET" and not (it.post_data_json or {}).get("dry_run")] == []
    dialog(tab).get_by_role("button", name=label, exact=True).click()


def done(tab, title):
    expect(dialog(tab)).to_have_count(0)
    tab.shows(title)


def still_running(route):
    """Answers as if the newest job had not ended, since so small a job is over before the page asks."""
    jobs = route.fetch().json()
    jobs["items"][0]["state"] = "running"
    route.fulfill(json=jobs)


def test_an_empty_lake_gives_commands_that_work_as_pasted(tab, start_gateway):
    lake = start_gateway()
    tab.sign_in(lake.root)
    tab.picture("first-steps")
    commands = tab.card("Land a first file").locator("pre").inner_text()
    script = f"echo {lake.root.secret_key} | {{ {commands}; }}"
    run("bash", "-c", script, env={"PATH": os.environ["PATH"]})
    (key,) = lake.root.keys()
    assert lake.root.get(key) == b'{"id": 1}\n'


def test_an_approver_sees_all_that_changes_and_stays_and_the_list_puts_waiting_requests_first(tab, start_gateway):
    lake = start_gateway(rules=ERASERS)
    for index in range(6):
        lake.root.put(f"processed/t/{index}.jsonl", json.dumps({"id": "x", "n": index}).encode())
    lake.root.put("processed/t/broken.parquet", b"PAR1")
    lake.root.put("sandbox/copy.jsonl", json.dumps({"id": "x", "n": 0}).encode())
    tab.sign_in(lake.key("ann"))
    tab.open("Audit")
    for reason in ["older", "newer"]:
        do(tab, "Request erasure", "the rows where id=x", prefix="processed/t/", where="id=x", reason=reason)
        expect(dialog(tab)).to_contain_text("Requested")
        tab.press("Close")
        expect(tab.row("Erasures", reason)).to_contain_text("Awaiting approval")
    tab.row("Erasures", "newer").get_by_role("button", name="Cancel erasure").click()
    dialog(tab).get_by_role("button", name="Cancel erasure").click()
    expect(tab.card("Erasures").get_by_role("row")).to_contain_text(["State", "Awaiting approval", "Cancelled"])

    tab.sign_in(lake.key("bob"))
    tab.open("Audit")
    held = []
    tab.page.route(re.compile(r"/erasures/\w+$"), lambda route: held.append(route))
    with tab.page.expect_request(re.compile(r"/erasures/\w+$")):
        tab.press("Approve")
    expect(dialog(tab)).to_contain_text("Loading")
    expect(dialog(tab).get_by_role("button", name="Approve")).to_have_count(0)
    held[0].continue_()
    for shown in ["id = x", "Will change (6)", "sandbox/copy.jsonl", "processed/t/broken.parquet"]:
        expect(dialog(tab)).to_contain_text(shown)
    tab.picture("approve")
    dialog(tab).get_by_role("button", name="Approve").click()
    expect(tab.row("Erasures", "older")).to_contain_text(re.compile("Approved|Running|Incomplete"))


def test_an_approver_who_may_not_see_the_files_is_told_so_and_shown_none(tab, start_gateway):
    lake = start_gateway(rules=ERASERS + grant("blind", "erase", "processed/*"))
    lake.root.put("processed/t/secret.jsonl", b'{"id": "x"}')
    lake.root.put("sandbox/secret.jsonl", b'{"id": "x"}')
    ann = lake.key("ann")
    lake.cli("erase", "request", "processed/t/", "--reason", "whole", key=ann)
    lake.cli("erase", "request", "processed/t/", "--where", "id=x", "--reason", "by value", key=ann)
    tab.sign_in(lake.key("blind"))
    tab.open("Audit")
    for reason, note in [("whole", "copies that you may not list"), ("by value", "they were not searched")]:
        tab.page.keyboard.press("Escape")
        tab.row("Erasures", reason).get_by_role("button", name="Approve").click()
        expect(dialog(tab)).to_contain_text(re.compile(f"You may not see all that will change or stay.*{note}"))
        assert not re.search(r"secret|\b0 (file|row)|null", dialog(tab).inner_text())
    tab.picture("approve-unseen")
    dialog(tab).get_by_role("button", name="Approve").click()
    expect(tab.row("Erasures", "by value")).to_contain_text("Complete")
    assert b'"x"' not in lake.root.get("processed/t/secret.jsonl")


def test_every_finding_is_listed_and_an_acknowledged_one_is_never_green(tab, start_gateway):
    lake = start_gateway()
    keys = [f"sandbox/{index:02}" for index in range(11)]
    for key in keys:
        lake.root.put(key, b"as written")
    lake.settle()
    # Size and time stay, so only a deep run sees it.
    for path in (lake.data / "bucket" / key for key in keys):
        before = path.stat()
        path.write_bytes(b"as changed")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    lake.run("audit", "verify", "--deep", "--record", check=False)
    tab.sign_in(lake.root)
    tab.open("Audit")
    expect(tab.card("Last verdict")).to_contain_text("names 8 of its 11 findings")
    tab.picture("findings")
    tab.press("List all findings")
    expect(tab.card("Last verdict")).to_contain_text(re.compile("every byte hashed.*1\N{EN DASH}10 of 11"))
    tab.card("Last verdict").get_by_role("button", name="Next").click()
    expect(tab.card("Last verdict")).to_contain_text("11\N{EN DASH}11 of 11")
    do(tab, "Acknowledge", keys[-1], reason="disk fault")
    expect(tab.row("Last verdict", keys[-1])).to_contain_text(re.compile("altered, acknowledged.*root: disk fault"))

    for key in keys[:-1]:
        lake.cli("audit", "acknowledge", key, "--reason", "disk fault")
    tab.open("Audit")
    expect(tab.row("Last verdict", keys[0])).to_contain_text("altered, acknowledged")
    expect(tab.page.get_by_role("button", name="Acknowledge")).to_have_count(0)
    tab.press("Findings")
    expect(dialog(tab).get_by_role("row").filter(has_text="disk fault")).to_have_count(8)
    tab.picture("recorded-findings")
    tab.press("Close")
    tab.press("Verify now")
    expect(tab.card("Last verdict")).to_contain_text("Passed with exceptions")
    tab.open("Lake")
    tab.open("Audit")
    expect(tab.card("Last verdict")).to_contain_text(re.compile("Passed with exceptions.*11 findings acknowledged"))
    expect(tab.card("Last verdict").locator(".good")).to_have_count(0)
    expect(tab.card("Recorded verdicts").get_by_role("row").nth(1)).to_contain_text("With exceptions")


def test_an_auditor_of_one_prefix_verifies_it_gets_its_report_and_a_proof_and_is_told_what_is_withheld(
    tab, start_gateway, tmp_path
):
    lake = start_gateway(rules=ZONES + grant("auditor", "audit", "raw/source=shop/*"))
    lake.root.put(f"{RAW}/a.jsonl", b"{}")
    lake.root.put("sandbox/a.jsonl", b"{}")
    lake.settle()
    lake.cli("audit", "checkpoint", "--out", str(tmp_path / "checkpoint"))
    tab.sign_in(lake.key("auditor"))
    expect(tab.card("Sources")).to_contain_text("You may not see this")
    expect(tab.card("raw")).to_contain_text("You may not see its files")
    tab.picture("lake-withheld")
    tab.open("Datasets")
    expect(tab.card("Datasets")).to_contain_text("You may not see datasets")
    tab.open("Audit")
    for card in ["Last verdict", "Report"]:
        tab.card(card).get_by_label("Prefix").fill("raw/source=shop/")
    tab.press("Verify now")
    expect(tab.card("Last verdict")).to_contain_text(re.compile("matches the ledger.*1 file under raw/source=shop/"))
    with tab.page.expect_download() as report:
        tab.press("Download report")
    assert "source=shop" in report.value.path().read_text()
    tab.card("Proof of a file").get_by_label("Key").fill(f"{RAW}/a.jsonl")
    with tab.page.expect_download() as proof:
        tab.press("Download proof")
    checked = run(BINARY, "audit", "check", proof.value.path(), "--checkpoint", tmp_path / "checkpoint", "--json")
    assert json.loads(checked.stdout)["key"] == f"{RAW}/a.jsonl"


def test_a_dataset_has_exact_bounds_every_change_of_schema_and_findings_that_can_be_cleared(tab, start_gateway):
    lake = start_gateway()
    columns = {f"c{index:03}": [1] for index in range(110)}
    lake.root.put("processed/wide/0.parquet", parquet(pyarrow.table({"id": [2**53 + 1, 2**63 - 1]})))
    lake.root.put("processed/wide/1.parquet", parquet(pyarrow.table({"id": [2**60], **columns})))
    for index in range(3):
        lake.root.put(f"processed/t/part-{index}.jsonl", b'{"id": 1}')
        lake.root.put(f"processed/text/part-{index}.csv", b"id\n1\n")
        lake.root.put(f"processed/delta/part-{index}.parquet", parquet(pyarrow.table({"id": [index]})))
    for index in range(10):
        lake.root.put(f"processed/fine/day={index}/part-0.parquet", parquet(pyarrow.table({"id": [index]})))
    lake.root.put(f"processed/delta/_delta_log/{0:020}.json", b"{}")
    lake.cli("dataset", "set", "processed/t", "--freshness", "1d")
    lake.settle()
    tab.sign_in(lake.root)
    tab.go("Datasets", name="processed/wide")
    expect(tab.row("Schema", "9007199254740993")).to_contain_text("9223372036854775807")
    expect(tab.card("Schema history")).to_contain_text(re.compile(r"1\D12 of 11[01]"))
    for _ in range(9):
        tab.card("Schema history").get_by_role("button", name="Next").click()
        tab.shows("processed/wide")
    expect(tab.card("Schema history")).to_contain_text(re.compile(r"109\D11[01] of 11[01]"))
    tab.go("Datasets", name="processed/text")
    expect(tab.card("Health")).to_contain_text("No findings")
    do(tab, "Copy as Parquet", "3 files will become 1 under processed/table", into="processed/table")
    done(tab, "Activity")
    eventually(lambda: lake.root.keys("processed/table/"), "the copy")
    lake.settle()
    tab.go("Datasets", name="processed/table")
    expect(tab.card("Iceberg table")).to_contain_text('"processed"."table"')
    tab.go("Datasets", name="processed/fine")
    do(tab, "Repartition", "10 files will become 1", into="processed/coarse", partitions="none", cluster="day")
    done(tab, "Activity")
    (coarse,) = eventually(lambda: lake.root.keys("processed/coarse/"), "the copy")
    assert "day=" not in coarse
    tab.go("Datasets", name="processed/delta")
    expect(tab.page.locator("main")).to_contain_text("Its own log says which of its files count")
    expect(tab.page.get_by_role("button", name="Compact")).to_have_count(0)
    for name, is_advised in [("text", False), ("delta", False), ("t", True)]:
        health = lake.run("dataset", "health", f"processed/{name}", check=False)
        assert ("lakegate compact" in health.stdout) == is_advised, name

    tab.go("Datasets", name="processed/t")
    expect(tab.card("Health")).to_contain_text("Small files")
    expect(tab.page.get_by_text("Fresh", exact=True)).to_have_count(1)
    tab.page.route(re.compile(r"/v1/jobs$"), still_running, times=1)
    do(tab, "Compact", "3 files will become 1")
    done(tab, "Activity")
    expect(tab.card("Jobs").get_by_role("row").nth(1)).to_contain_text(re.compile("processed/t.*done.*3 files into 1"))
    lake.settle()
    (merged,) = lake.root.keys("processed/t/")
    tab.go("Datasets", name="processed/t")
    expect(tab.card("Health")).to_contain_text("No findings")
    lake.root.s3.delete_object(Bucket="lake", Key=merged)
    lake.settle()
    for title in ["Lake", "Datasets"]:
        tab.open(title)
        expect(tab.page.get_by_text("Empty", exact=True)).to_have_count(1)
        expect(tab.page.get_by_text("Fresh", exact=True)).to_have_count(0)
    tab.go("Datasets", name="processed/t")
    expect(tab.card("Health")).to_contain_text("Empty")
    expect(tab.page.get_by_text("Fresh", exact=True)).to_have_count(0)


def test_files_are_filtered_linked_downloaded_as_stored_tagged_restored_and_reverted(tab, start_gateway):
    lake, zipped = start_gateway(), gzip.compress(b"text")
    lake.root.s3.put_object(Bucket="lake", Key="sandbox/d/Apple.gz", Body=zipped, ContentEncoding="gzip")
    lake.root.put("sandbox/d/pear", b"pear")
    tab.sign_in(lake.root)
    tab.go("Files", prefix="sandbox/d/", part="apple", at="now")
    expect(tab.card("Folder").get_by_role("row")).to_contain_text(["Name", "Apple.gz"])
    expect(tab.row("Folder", "pear")).to_have_count(0)
    tab.press("Apple.gz")
    with tab.page.expect_download() as saved:
        tab.press("Download")
    assert saved.value.path().read_bytes() == zipped
    with tab.page.expect_download() as proof:
        tab.press("Download proof")
    assert "sandbox/d/Apple.gz" in proof.value.path().read_text()
    tab.press("Link to this file", "link")
    tab.page.wait_for_url(re.compile("file=sandbox%2Fd%2FApple.gz"))
    tab.type_key(lake.root, tab.page.url)
    expect(dialog(tab)).to_contain_text("s3://lake/sandbox/d/Apple.gz")

    tab.go("Files", prefix="sandbox/d/")
    do(tab, "Tag", "both will name sandbox/d/", name="both")
    done(tab, "Files")
    lake.root.s3.delete_object(Bucket="lake", Key="sandbox/d/pear")
    tab.press("Show")
    expect(tab.row("Folder", "Apple.gz")).to_have_count(1)
    expect(tab.row("Folder", "pear")).to_have_count(0)
    tab.press("Deleted", "link")
    expect(tab.row("Folder", "pear")).to_contain_text("root")
    tab.picture("deleted")
    tab.go("Files", prefix="sandbox/d/", at=datetime.now(UTC).date().isoformat())
    expect(tab.row("Folder", "Apple.gz")).to_have_count(1)

    tab.go("Files", prefix="sandbox/d/", at="both")
    expect(tab.row("Folder", "pear")).to_have_count(1)
    tab.press("Deleted", "link")
    expect(tab.card("Folder")).to_contain_text("Deleted by")
    expect(tab.page.locator("main")).not_to_contain_text(re.compile("as of", re.IGNORECASE))
    tab.press("Then", "link")
    do(tab, "Restore", "1 file will be written and 0 files deleted")
    done(tab, "Files")
    assert lake.root.get("sandbox/d/pear") == b"pear"
    tab.open("Activity")
    tab.page.get_by_role("button", name="Revert").first.click()
    expect(dialog(tab)).to_contain_text("0 files will be written and 1 file deleted")
    assert lake.root.get("sandbox/d/pear") == b"pear"
    dialog(tab).get_by_role("button", name="Revert").click()
    done(tab, "Activity")
    assert lake.root.keys() == ["sandbox/d/Apple.gz"]


def test_an_admin_places_holds_issues_keys_and_applies_rules_and_a_revoked_key_is_signed_out(tab, start_gateway):
    rules = ZONES + "".join(grant("etl", "list read", f"sandbox/{index}/*") for index in range(9))
    lake = start_gateway(rules=rules)
    lake.root.put("sandbox/a", b"a")
    tab.sign_in(lake.root)
    tab.open("Audit")
    do(tab, "Place hold", "No file under sandbox/", prefix="sandbox/", reason="x" * 400)
    done(tab, "Audit")
    assert tab.card("Legal holds").locator(".scroll").evaluate("it => it.scrollWidth <= it.clientWidth")
    assert "hold" in failure_of(lake.root.put, "sandbox/a", b"b")
    do(tab, "Release", "can change again")
    done(tab, "Audit")
    lake.root.put("sandbox/a", b"b")

    tab.open("Access")
    tab.press("More prefixes", "link")
    expect(tab.card("Who may do what")).to_contain_text("sandbox/8/")
    tab.page.get_by_label("Principal").fill("elt")
    tab.page.get_by_label("Key", exact=True).last.fill("sandbox/a")
    tab.press("Explain")
    expect(tab.card("Explain a decision")).to_contain_text("The rules do not name elt")
    do(tab, "Apply rules", re.compile("etl.*gains"), text=rules + grant("etl", "read", "sandbox/*"))
    done(tab, "Access")
    do(tab, "Create key", "acts as etl", principal="etl")
    expect(dialog(tab)).to_contain_text("shown only now")
    etl = Key(lake.endpoint, *dialog(tab).locator("code").all_inner_texts())
    assert etl.get("sandbox/a") == b"b"
    tab.press("Close")
    expect(tab.row("Keys", etl.access_key)).to_contain_text("In force")
    do(tab, "Revoke", "etl's jobs with this key fail")
    expect(tab.row("Keys", etl.access_key)).to_contain_text("Revoked")

    lake.cli("grant", "add", "--to", "guest", "--allow", "read", "--on", "sandbox/*")
    guest = lake.key("guest")
    assert guest.get("sandbox/a") == b"b"
    tab.open("Access")
    tab.picture("access-of-an-admin")
    do(tab, "Revoke", re.compile("guest will lose what it gives.*loses their keys too"))
    done(tab, "Access")
    assert "was revoked" in failure_of(guest.get, "sandbox/a")

    other = lake.key("etl")
    tab.sign_in(other)
    lake.cli("key", "revoke", other.access_key)
    tab.press("Files", "link")
    expect(tab.page.get_by_role("heading", level=1)).to_have_text("Sign in to your lake")
    expect(tab.page.get_by_role("alert")).to_contain_text("revoked")
    tab.forgive(403)


def test_dozens_of_edges_are_listed_with_the_nearest_drawn(tab, start_gateway):
    lake = start_gateway()
    lake.root.put("processed/t/a.jsonl", b"{}")
    body = {"name": "processed/t", "upstream": [f"warehouse:table_{index}" for index in range(40)]}
    assert lake.root.api("POST", "datasets/set", body)[0] == 200
    tab.sign_in(lake.root)
    tab.go("Datasets", name="processed/t")
    expect(tab.card("Lineage").locator(".node")).to_have_count(9)
    expect(tab.card("Lineage")).to_contain_text("of 40")
    tab.picture("lineage")


def test_a_long_list_is_counted_on_request_and_a_long_key_breaks_no_page(tab, start_gateway):
    lake, word = start_gateway(), "w" * 200
    key = f"processed/{word}/{word}={word[:40]}/{word}.jsonl"
    lake.root.put(key, json.dumps({word: word}).encode())
    failure_of(lake.root.put, f"raw/{word}", b"")
    lake.settle()
    tab.sign_in(lake.root)
    for title, state in [
        ("Datasets", {}),
        ("Datasets", {"name": f"processed/{word}"}),
        ("Activity", {}),
        ("Activity", {"view": "refusals"}),
        ("Files", {"prefix": key.removesuffix(f"{word}.jsonl")}),
        ("Files", {"file": key}),
    ]:
        tab.go(title, **state)
        expect(tab.page.locator("body")).to_contain_text(word)
        tab.picture("-".join(["long", title.lower(), *state]))

    # A folder is listed 1,000 names at a time. Markers have no bytes to store.
    transaction, job = lake.begin(lake.root)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: job.put(f"sandbox/{index}/", b""), range(1001)))
    lake.run("txn", "commit", transaction)
    tab.go("Files", prefix="sandbox/")
    expect(tab.card("Folder")).to_contain_text("of at least 1,000")
    tab.press("Count all")
    expect(tab.card("Folder")).to_contain_text("1\N{EN DASH}50 of 1,001")


def test_a_dead_atomic_job_shows_its_files_and_is_committed_or_aborted(tab, start_gateway):
    lake = start_gateway()
    for table in ["kept", "dropped"]:
        due = [f"processed/{table}/_temporary/0/task_1_0000_m_00000{task}/part-{task}.csv" for task in range(2)]
        for key in due:
            lake.root.put(key, b"id\n1\n")
        lake.root.s3.copy_object(Bucket="lake", Key=f"processed/{table}/part-0.csv", CopySource=f"lake/{due[0]}")
    assert lake.cli_lines("log", "processed/") == []
    tab.sign_in(lake.root)
    tab.go("Activity", view="transactions")
    for table, label, preview in [("kept", "Commit", "may be incomplete"), ("dropped", "Abort", "will be discarded")]:
        job = tab.row("Open transactions", f"processed/{table}/")
        expect(job).to_contain_text(re.compile("Atomic job.*1 file.*in 7 days"))
        job.get_by_role("button", name=label).click()
        expect(dialog(tab)).to_contain_text(re.compile(f"{preview}.*processed/{table}/part-0.csv"))
        tab.picture(f"{label.lower()}-job")
        dialog(tab).get_by_role("button", name=label).click()
        done(tab, "Activity")
    expect(tab.card("Open transactions")).to_contain_text("No open transactions")
    assert [line["key"] for line in lake.cli_lines("log", "processed/")] == ["processed/kept/part-0.csv"]


def test_a_failing_webhook_is_told_on_the_first_page_until_it_delivers(tab, start_gateway):
    answer = Answer(503)
    with run_stand_in("", lambda _: answer) as receiver:
        hook = f"[[webhooks]]\nname = 'scheduler'\nurl = '{receiver.endpoint}/in'\n"
        lake = start_gateway(rules=ZONES + hook, flags=["--webhook-hosts", f"127.0.0.1:{receiver.server_port}"])
        lake.root.put("processed/t/a.csv", b"id\n1\n")
        eventually(lambda: lake.cli("status")["webhooks"][0]["error"], "a delivery to fail")
        tab.sign_in(lake.root)
        expect(tab.page.locator("main")).to_contain_text("1 webhook cannot deliver")
        tab.press("See why", "link")
        expect(tab.row("Webhooks", "scheduler")).to_contain_text(re.compile("Failing.*it answered 503"))
        tab.picture("webhook-failing")

        answer = Answer(204)
        eventually(lambda: not lake.cli("status")["webhooks"][0]["error"], "the delivery")
        tab.press("Webhooks", "link")
        (written,) = lake.cli_lines("log", "processed/")
        delivered = lake.cli("status")["webhooks"][0]["delivered"]
        assert delivered >= written["version"]
        expect(tab.row("Webhooks", "scheduler")).to_contain_text(re.compile(f"v{delivered}.*No failure"))
        tab.open("Lake")
        expect(tab.page.locator("main")).not_to_contain_text("cannot deliver")


def test_a_key_that_cannot_settle_is_named_to_those_who_may_list_it_and_tried_again(tab, start_gateway, behind):
    refused = {"processed/t/a.csv"}

    def policy(request):
        if request.method == "PUT" and request.key in refused:
            return error(403, "AccessDenied", "explicit deny")

    lake = start_gateway(backing=behind(policy)[1], rules=ZONES + grant("other", "list", "sandbox/*"))
    transaction, job = lake.begin(lake.root)
    job.put("processed/t/a.csv", b"id\n1\n")
    lake.run("txn", "commit", transaction)
    assert lake.cli("status", "--wait", check=False)["stuck_count"] == 1
    tab.sign_in(lake.key("other"))
    expect(tab.card("Keys that cannot settle")).to_contain_text("You may not see 1 of them")
    expect(tab.page.locator("main")).not_to_contain_text("a.csv")

    tab.sign_in(lake.root)
    expect(tab.row("Keys that cannot settle", "processed/t/a.csv")).to_contain_text("explicit deny")
    expect(tab.page.locator("main")).to_contain_text("The bucket is behind")
    refused.clear()
    tab.press("Try again now")
    expect(tab.page.locator("main")).to_contain_text("The bucket is up to date")
    expect(tab.card("Keys that cannot settle")).to_have_count(0)
    assert lake.stored("processed/") == ["processed/t/a.csv"]
