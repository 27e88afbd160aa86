//! The console's files, and the routes that it reads. `integration/test_console.py` uses it in a browser.

use serde_json::{Value, json};

use crate::support::{Client, Lake, column, raw};

fn get(client: &Client, path: &str, query: &[(&str, &str)]) -> Value {
    query.iter().fold(client.api("GET", path), |request, (name, value)| request.query(name, value)).send().ok().json()
}

fn items(page: &Value) -> &[Value] {
    page["items"].as_array().unwrap()
}

#[test]
fn every_file_that_the_console_names_is_embedded_under_a_strict_policy() {
    let lake = Lake::start();
    let base: url::Url = format!("{}/_lakegate/ui/", lake.root.endpoint()).parse().unwrap();
    let (mut found, mut next) = (vec![base.clone()], 0);
    while let Some(url) = found.get(next).cloned() {
        let reply = lake.root.request("GET", url.path()).unsigned().send().is(200);
        assert!(reply.header("content-security-policy").starts_with("default-src 'none'; script-src 'self';"));
        for name in reply.text().split('"').filter(|word| [".js", ".css"].iter().any(|end| word.ends_with(end))) {
            let named = url.join(name).unwrap();
            assert!(named.as_str().starts_with(base.as_str()));
            found.extend((!found.contains(&named)).then_some(named));
        }
        next += 1;
    }
    assert!(found.contains(&base.join("pages/audit.js").unwrap()));
}

#[test]
fn a_session_tells_a_key_only_of_itself() {
    let lake = Lake::start();
    let ingest = lake.user("stripe-ingest");
    let session = get(&ingest, "/session", &[]);
    assert_eq!([&session["actions"], &session["oversees"]], [&json!(["list", "read", "write"]), &json!(false)]);
    assert_eq!(column(session["zones"].as_array().unwrap(), "name"), ["raw"]);
    ingest.api("GET", "/rules/outline").send().refused(403, "AccessDenied");
    let prefixes = json!(["processed/", "raw/", "raw/source=stripe/", "sandbox/"]);
    assert_eq!(get(&lake.root, "/rules/outline", &[])["prefixes"], prefixes);
}

#[test]
fn activity_counts_the_commits_and_refusals_that_the_caller_may_see() {
    let lake = Lake::start();
    let ingest = lake.user("stripe-ingest");
    let (id, job) = ingest.begin(json!({}));
    job.put_all(&[raw("a"), raw("b")]);
    ingest.commit(&id).ok();
    ingest.put(&raw("c"), "c").ok();
    ingest.delete(&raw("c")).is(403);
    lake.root.put("sandbox/a", "a").ok();
    lake.root.put("elsewhere", "a").is(400);

    let totals = |client| {
        let activity = get(client, "/activity", &[("step", "1m"), ("steps", "60")]);
        let points = activity["points"].as_array().unwrap();
        assert!(points.len() == 60 && points[0]["commits"] == 0 && activity["complete"] == true);
        ["commits", "refusals"].map(|name| points.iter().map(|point| point[name].as_u64().unwrap()).sum::<u64>())
    };
    assert_eq!([totals(&ingest), totals(&lake.root)], [[2, 1], [lake.version(), 2]]);
    for (step, steps) in [("0s", "1"), ("1h", "0"), ("1h", "201"), ("36500d", "200")] {
        lake.root
            .api("GET", "/activity")
            .query("step", step)
            .query("steps", steps)
            .send()
            .refused(400, "InvalidArgument");
    }
}

#[test]
fn folders_and_histories_show_writers_at_any_version_within_the_grant() {
    let lake = Lake::start();
    let (etl, ingest) = (lake.user("etl"), lake.user("stripe-ingest"));
    etl.put_all(&["processed/a", "processed/b/c"]);
    let then = format!("v{}", lake.version());
    lake.root.put("processed/a", "new").ok();
    etl.delete("processed/b/c").ok();

    let now = get(&etl, "/files", &[("prefix", "processed/")]);
    assert!(column(items(&now), "key") == ["processed/a"] && now["items"][0]["file"]["principal"] == "root");
    let past = get(&etl, "/files", &[("prefix", "processed/"), ("at", &then)]);
    assert_eq!(column(items(&past), "key"), ["processed/a", "processed/b/"]);
    let history = get(&etl, "/files/history", &[("key", "processed/a")]);
    assert_eq!(column(items(&history), "sha256"), [&past["items"][0]["file"]["sha256"]]);
    assert_eq!(history["items"][0]["until"], history["current"]["version"]);

    assert!(items(&get(&ingest, "/files", &[("at", &then)])).is_empty());
    ingest.api("GET", "/files/history").query("key", "processed/a").send().refused(403, "AccessDenied");
}
