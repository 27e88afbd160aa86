//! Signatures, routing and limits: what must be refused before any operation runs.

use std::io::Write as _;
use std::net::TcpStream;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::support::{Client, Lake, Reply, Setup, encode_key, sha256, signature};

const KEY: &str = "sandbox/file";

fn stamp(minutes_from_now: i64) -> String {
    (Timestamp::now() + SignedDuration::from_mins(minutes_from_now)).strftime("%Y%m%dT%H%M%SZ").to_string()
}

/// The path and query of a presigned URL that covers only `Host`.
fn presign(client: &Client, method: &str, key: &str, time: &str, seconds: i64) -> String {
    let (path, scope) = (format!("/lake/{}", encode_key(key)), format!("{}%2Fus-east-1%2Fs3", &time[..8]));
    let query = format!(
        "X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={}%2F{scope}%2Faws4_request&X-Amz-Date={time}\
         &X-Amz-Expires={seconds}&X-Amz-SignedHeaders=host",
        client.access_key
    );
    let canonical = format!("{method}\n{path}\n{query}\nhost:{}\n\nhost\nUNSIGNED-PAYLOAD", client.address());
    format!("{path}?{query}&X-Amz-Signature={}", signature(&client.secret_key, time, "", &sha256(canonical)))
}

/// Sends a request without signing it. Each line of `headers` ends in CRLF.
fn unsigned(client: &Client, method: &str, target: &str, headers: &[u8]) -> Reply {
    let start = format!("{method} {target} HTTP/1.1\r\nhost: {}\r\nconnection: close\r\n", client.address());
    let mut stream = TcpStream::connect(client.address()).unwrap();
    stream.write_all(&[start.as_bytes(), headers, b"content-length: 0\r\n\r\n"].concat()).unwrap();
    Reply::read(stream)
}

#[test]
fn a_request_needs_a_current_signature_by_a_known_key() {
    let lake = Lake::start();
    let root = &lake.root;
    let with = |access: &str, secret: &str| root.with_key(&json!({ "access_key": access, "secret_key": secret }));
    with("stranger", &root.secret_key).put(KEY, "x").refused(403, "InvalidAccessKeyId");
    with(&root.access_key, "guess").put(KEY, "x").refused(403, "SignatureDoesNotMatch");
    for minutes in [-20, 20] {
        root.s3("PUT", KEY).header("x-amz-date", &stamp(minutes)).send().refused(403, "RequestTimeTooSkewed");
    }
    unsigned(root, "PUT", "/lake/sandbox/file", b"").refused(403, "AccessDenied");
    let malformed = b"authorization: AWS4-HMAC-SHA256 Credential=test-root\r\n";
    unsigned(root, "PUT", "/lake/sandbox/file", malformed).refused(400, "AuthorizationHeaderMalformed");
    assert!(root.list("").is_empty());
}

#[test]
fn an_unsigned_header_cannot_turn_a_presigned_put_into_a_copy() {
    let lake = Lake::start();
    lake.root.put("sandbox/secret", "secret").ok();
    let url = presign(&lake.root, "PUT", KEY, &stamp(0), 600);
    for header in [&b"x-amz-copy-source: lake/sandbox/secret\r\n"[..], b"x-amz-meta-a: \xff\r\n"] {
        unsigned(&lake.root, "PUT", &url, header).refused(403, "AccessDenied").saying("is not signed");
    }
    let in_query = format!("{url}&x-amz-copy-source=lake%2Fsandbox%2Fsecret");
    unsigned(&lake.root, "PUT", &in_query, b"").refused(403, "SignatureDoesNotMatch");
    unsigned(&lake.root, "PUT", &url, b"content-type: \xff\r\n").refused(400, "InvalidArgument");
    lake.root.head(KEY).is(404);
    unsigned(&lake.root, "PUT", &url, b"").ok();
    assert_eq!(lake.root.read(KEY), "");
}

#[test]
fn a_presigned_url_lasts_as_it_says_and_seven_days_at_most() {
    let lake = Lake::start();
    lake.root.put(KEY, "x").ok();
    let get =
        |minutes, seconds| unsigned(&lake.root, "GET", &presign(&lake.root, "GET", KEY, &stamp(minutes), seconds), b"");
    get(-6 * 24 * 60, 604_800).ok();
    get(-2, 60).refused(403, "AccessDenied").saying("expired");
    get(0, 604_801).refused(400, "AuthorizationQueryParametersError").saying("seven days");
    get(0, -1).refused(400, "AuthorizationQueryParametersError");
}

#[test]
fn signature_version_2_and_forms_are_refused_with_the_alternative() {
    let lake = Lake::start();
    let root = &lake.root;
    let query = "/lake/sandbox/file?AWSAccessKeyId=test-root&Expires=9999999999&Signature=abc";
    for reply in [unsigned(root, "GET", query, b""), unsigned(root, "GET", "/", b"authorization: AWS test-root:a\r\n")]
    {
        reply.refused(400, "InvalidRequest").saying("AWS4-HMAC-SHA256");
    }
    // The answer comes although none of the body is ever sent.
    let form = root.s3("POST", "").header("content-type", "multipart/form-data; boundary=b").open(1 << 30);
    Reply::read(form).refused(501, "NotImplemented").saying("presigned PUT");
}

#[test]
fn an_unknown_sub_resource_is_never_a_plain_operation() {
    let lake = Lake::start();
    let (root, other) = (&lake.root, lake.root.bucket("other"));
    root.put(KEY, "kept").ok();
    other.s3("PUT", "").send().ok();
    for (name, value) in [("acl", ""), ("retention", ""), ("future", ""), ("future", "1"), ("partNumber", "1")] {
        for method in ["PUT", "DELETE", "POST"] {
            root.s3(method, KEY).query(name, value).body("new").send().refused(501, "NotImplemented");
            other.s3(method, "").query(name, value).send().refused(501, "NotImplemented");
        }
    }
    root.s3("PUT", KEY).query("uploadId", "1").body("new").send().refused(400, "InvalidArgument");
    root.s3("DELETE", KEY).query("uploadId", "").send().refused(404, "NoSuchUpload");
    root.s3("GET", KEY).query("future", "").send().refused(501, "NotImplemented");
    root.s3("PATCH", KEY).send().refused(501, "NotImplemented");
    assert_eq!(root.s3("GET", KEY).query("x-id", "GetObject").query("nocache", "7").send().ok().text(), "kept");
    other.head("").ok();
}

#[test]
fn oversized_xml_is_the_clients_fault() {
    let lake = Lake::start();
    let delete = || lake.root.s3("POST", "").query("delete", "").header("x-amz-checksum-crc32", "AAAAAA==");
    delete().body(vec![b' '; 9 << 20]).send().refused(400, "MaxMessageLengthExceeded");
    let mut unannounced = delete().header("transfer-encoding", "chunked").open_unsized().0;
    unannounced.write_all(&[b"900000\r\n", &[b' '; 9 << 20][..], b"\r\n0\r\n\r\n"].concat()).unwrap();
    Reply::read(unannounced).refused(400, "MaxMessageLengthExceeded");
}

#[test]
fn cdata_and_character_references_name_the_key_that_they_spell() {
    let lake = Lake::start();
    for key in ["sandbox/a", "sandbox/a<b", "sandbox/😀&\u{1}"] {
        lake.root.put(key, "x").ok();
    }
    let body = "\u{feff}<?xml version=\"1.0\"?><Delete><Object><Key>sandbox/a<![CDATA[<b]]></Key></Object>\
                <Object><Key>sandbox/&#x1F600;&#38;&#1;</Key></Object></Delete>";
    lake.root.bulk_delete(body).send().ok();
    assert_eq!(lake.root.list(""), ["sandbox/a"]);
}

#[test]
fn a_domain_adds_virtual_hosts_and_takes_nothing_away() {
    let lake = Setup::new().flags("--domain s3.example.test").start();
    let at = |host: &str, method, path| lake.root.request(method, path).header("host", host);
    at("lake.S3.example.test:9000", "PUT", "/sandbox/file").body("x").send().ok();
    assert_eq!(at("lake.s3.example.test", "GET", "/").send().ok().all("Key"), [KEY]);
    for host in ["s3.example.test", "localhost:9000", "[::1]:9000", "gateway.internal", "not-s3.example.test"] {
        assert_eq!(at(host, "GET", "/lake/sandbox/file").send().ok().text(), "x", "{host}");
    }
    at("with.dots.s3.example.test", "PUT", "/").send().ok();
    at("with.dots.s3.example.test", "PUT", "/_lakegate/health").body("mine").send().ok();
    assert_eq!(lake.root.bucket("with.dots").read("_lakegate/health"), "mine");
    at("localhost", "GET", "/_lakegate/v1/status").send().ok();
}

#[test]
fn a_stored_page_cannot_script_on_this_origin() {
    let lake = Lake::start();
    lake.root.s3("PUT", KEY).header("content-type", "text/html").body("<script>1</script>").send().ok();
    let overridden = lake.root.s3("GET", KEY).query("response-content-type", "image/svg+xml");
    for reply in [lake.root.get(KEY), overridden.header("range", "bytes=0-").send()] {
        assert_eq!(reply.header("content-security-policy"), "sandbox");
        assert_eq!(reply.header("x-content-type-options"), "nosniff");
    }
}

#[test]
fn no_signature_reaches_the_most_detailed_log() {
    let mut lake = Setup::new().env("LAKEGATE_LOG_LEVEL", "trace").start();
    let url = presign(&lake.root, "PUT", KEY, &stamp(0), 600);
    unsigned(&lake.root, "PUT", &url, b"").ok();
    unsigned(&lake.root, "GET", &url, b"").refused(403, "SignatureDoesNotMatch");
    lake.stop();
    let log = lake.log();
    assert!(log.contains("PutObject") && !log.contains(url.rsplit('=').next().unwrap()), "{log}");
}
