//! Every form that a body takes. One that is cut short, too long or altered stores nothing.

use std::io::{Read as _, Write as _};
use std::net::Shutdown;

use crate::support::{Client, Lake, Reply, raw, sha256, signature};

const KEY: &str = "sandbox/file";
const BODY: &[u8] = b"123456789";
const TRAILER: &str = "x-amz-checksum-crc32:y/Q5Jg==";

const SIGNED: &str = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD";
const SIGNED_TRAILER: &str = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER";
const UNSIGNED_TRAILER: &str = "STREAMING-UNSIGNED-PAYLOAD-TRAILER";

/// An `aws-chunked` PUT, sent in HTTP chunks.
struct Chunked<'a> {
    form: &'a str,
    chunks: Vec<&'a [u8]>,
    declared: usize,
    trailer: &'a str,
    /// The most bytes in one HTTP chunk.
    piece: usize,
}

impl<'a> Chunked<'a> {
    fn new(form: &'a str) -> Self {
        Self { form, chunks: BODY.chunks(5).collect(), declared: BODY.len(), trailer: TRAILER, piece: usize::MAX }
    }

    fn send(self, client: &Client) -> Reply {
        self.send_altered(client, |text| text)
    }

    fn send_altered(self, client: &Client, alter: impl FnOnce(String) -> String) -> Reply {
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
        let request = client.s3("PUT", KEY).header("x-amz-date", &time).header("x-amz-content-sha256", self.form);
        let request = request.header("x-amz-decoded-content-length", &self.declared.to_string());
        let request =
            if self.form == SIGNED { request } else { request.header("x-amz-trailer", "x-amz-checksum-crc32") };
        let (mut stream, mut previous) = request.header("transfer-encoding", "chunked").open_unsized();
        let mut sign = |label: &str, kind: &str, hashes: String| {
            previous = signature(&client.secret_key, &time, kind, &format!("{previous}\n{hashes}"));
            if self.form == UNSIGNED_TRAILER { String::new() } else { format!("{label}{previous}") }
        };

        let mut text = String::new();
        for chunk in self.chunks.iter().chain([&&b""[..]]) {
            let proof = sign(";chunk-signature=", "-PAYLOAD", format!("{}\n{}", sha256(""), sha256(chunk)));
            text += &format!("{:x}{proof}\r\n{}", chunk.len(), str::from_utf8(chunk).unwrap());
            text += if chunk.is_empty() { "" } else { "\r\n" };
        }
        if self.form != SIGNED {
            let proof = sign("\r\nx-amz-trailer-signature:", "-TRAILER", sha256(format!("{}\n", self.trailer)));
            text += &format!("{}{proof}\r\n", self.trailer);
        }
        for piece in alter(text + "\r\n").as_bytes().chunks(self.piece).chain([&b""[..]]) {
            stream.write_all(&[format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat()).unwrap();
        }
        Reply::read(stream)
    }
}

#[test]
fn every_chunked_form_is_decoded_however_it_is_split() {
    let lake = Lake::start();
    for form in [SIGNED, SIGNED_TRAILER, UNSIGNED_TRAILER] {
        for piece in [1, 7, usize::MAX] {
            let reply = Chunked { piece, ..Chunked::new(form) }.send(&lake.root).ok();
            assert_eq!(reply.header("x-amz-checksum-crc32"), if form == SIGNED { "" } else { "y/Q5Jg==" });
            assert_eq!(lake.root.get(KEY).ok().body, BODY);
            lake.root.delete(KEY).ok();
        }
        let trailer = "x-amz-checksum-crc32:AAAAAA==";
        Chunked { chunks: Vec::new(), declared: 0, trailer, ..Chunked::new(form) }.send(&lake.root).ok();
        assert_eq!(lake.root.read(KEY), "");
    }
}

#[test]
fn one_chunk_may_hold_the_whole_file() {
    let lake = Lake::start();
    let body = vec![b'x'; 40 << 20];
    Chunked { chunks: vec![&body], declared: body.len(), ..Chunked::new(SIGNED) }.send(&lake.root).ok();
    assert!(lake.root.get(KEY).ok().body == body);
}

#[test]
fn a_chunked_body_that_breaks_a_promise_stores_nothing() {
    let lake = Lake::start();
    let root = &lake.root;
    for form in [SIGNED, SIGNED_TRAILER, UNSIGNED_TRAILER] {
        for declared in [0, 5, 10] {
            Chunked { declared, ..Chunked::new(form) }.send(root).refused(400, "IncompleteBody");
        }
        let altered = |alter: fn(String) -> String| Chunked::new(form).send_altered(root, alter);
        altered(|text| text[..text.find("6789\r\n").unwrap() + 6].to_owned()).refused(400, "IncompleteBody");
        altered(|text| text.replace("6789\r\n", "67890\r\n")).refused(400, "InvalidRequest");
        altered(|text| text + "x-amz-meta-late:1\r\n").refused(400, "InvalidRequest");
        altered(|text| "0".repeat(5000) + &text).refused(400, "InvalidRequest");
        altered(|text| text + &"\r\n".repeat(100)).refused(400, "InvalidRequest");
        let (status, code) = if form == UNSIGNED_TRAILER { (400, "BadDigest") } else { (403, "SignatureDoesNotMatch") };
        altered(|text| text.replace("\r\n6789", "\r\n6780")).refused(status, code);
        if form != SIGNED {
            altered(|text| text.replace("y/Q5Jg==", "AAAAAA==")).refused(status, code);
            altered(|text| text.replace(TRAILER, "")).refused(400, "InvalidRequest");
            Chunked { trailer: "x-amz-checksum-crc32:AAAAAA==", ..Chunked::new(form) }
                .send(root)
                .refused(400, "BadDigest");
        }
    }
    lake.settle();
    assert!(root.list("").is_empty() && lake.stored("").is_empty());
}

#[test]
fn a_plain_body_that_breaks_a_promise_stores_nothing() {
    let lake = Lake::start();
    let key = raw("file");
    for size in [0, 9, 12 << 20] {
        let put = |name, value| lake.root.s3("PUT", &key).header(name, value).body(vec![b'x'; size]).send();
        let other = sha256("other");
        put("x-amz-content-sha256", other.as_str()).refused(400, "XAmzContentSHA256Mismatch");
        put("content-md5", "AAAAAAAAAAAAAAAAAAAAAA==").refused(400, "BadDigest");
        put("x-amz-checksum-crc32", "y/Q5Jg==").refused(400, "BadDigest");

        let mut short = lake.root.s3("PUT", &key).open(size + 1);
        short.write_all(&vec![b'x'; size]).unwrap();
        short.shutdown(Shutdown::Write).unwrap();
        Reply::read(short).refused(400, "IncompleteBody");
    }
    lake.settle();
    assert!(lake.root.list("").is_empty() && lake.stored("").is_empty());
    lake.root.put(&key, BODY).ok();
}

#[test]
fn a_put_must_state_a_length_within_the_limit() {
    let lake = Lake::start();
    let put = || lake.root.s3("PUT", KEY);
    Reply::read(put().open_unsized().0).refused(411, "MissingContentLength");
    Reply::read(put().open((5 << 30) + 1)).refused(400, "EntityTooLarge");
}

#[test]
fn a_refusal_comes_in_place_of_100_continue() {
    let lake = Lake::start();
    let (writer, key) = (lake.user("stripe-ingest"), raw("file"));
    let expecting = |client: &Client, key: &str| client.s3("PUT", key).header("expect", "100-continue").open(9);
    let mut accepted = expecting(&writer, &key);
    let mut interim = [0; 25];
    accepted.read_exact(&mut interim).unwrap();
    assert_eq!(&interim, b"HTTP/1.1 100 Continue\r\n\r\n");
    accepted.write_all(BODY).unwrap();
    Reply::read(accepted).ok();

    Reply::read(expecting(&writer, KEY)).refused(403, "AccessDenied");
    Reply::read(expecting(&writer, "raw/source=stripe/file")).refused(400, "LayoutViolation");
    Reply::read(expecting(&lake.root, &key)).refused(403, "ImmutableObject");
}

#[test]
fn a_client_that_reads_only_after_sending_sees_its_refusal() {
    let lake = Lake::start();
    let mut stream = lake.root.s3("PUT", "outside/every/zone").open(64 << 20);
    stream.write_all(&vec![0; 64 << 20]).unwrap();
    Reply::read(stream).refused(400, "LayoutViolation");
}

#[test]
fn a_connection_with_an_unread_body_is_announced_as_closing() {
    let lake = Lake::start();
    assert_eq!(lake.root.put("outside/every/zone", BODY).is(400).header("connection"), "close");
    assert_eq!(lake.root.put(KEY, BODY).ok().header("connection"), "");
}
