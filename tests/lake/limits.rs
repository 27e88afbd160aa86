//! Slow, idle, oversized and too many clients get a clear answer, and cost a bounded amount of memory.

use std::io::{Read as _, Write as _};
use std::net::TcpStream;

use crate::support::{Lake, PATIENCE, Reply, Setup, eventually};

const MIB: usize = 1 << 20;

fn connect(lake: &Lake, first_bytes: &str) -> TcpStream {
    let mut stream = TcpStream::connect(lake.root.address()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(first_bytes.as_bytes()).unwrap();
    stream
}

/// An upload of one MiB that the gateway has begun to read.
fn begun_upload(lake: &Lake, key: &str) -> TcpStream {
    let mut upload = lake.root.s3("PUT", key).header("expect", "100-continue").open(MIB);
    upload.read_exact(&mut [0; b"HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    upload
}

#[test]
fn too_many_or_too_large_headers_are_refused() {
    let lake = Setup::new().start();
    for headers in [format!("x-large: {}\r\n", "x".repeat(70_000)), "x-many: x\r\n".repeat(300)] {
        Reply::read(connect(&lake, &format!("GET /lake HTTP/1.1\r\n{headers}\r\n"))).is(431);
    }
    let many = (0..150).fold(lake.root.s3("PUT", "sandbox/a"), |put, n| put.header(&format!("x-amz-meta-{n}"), "x"));
    many.send().ok();
}

#[test]
fn a_client_that_is_idle_or_never_ends_its_headers_is_dropped() {
    let lake = Setup::new().flags("--client-timeout 1s").start();
    for first_bytes in ["", "GET /lake HTTP/1.1\r\nhost: ", "GET /_lakegate/health HTTP/1.1\r\n\r\n"] {
        connect(&lake, first_bytes).read_to_end(&mut Vec::new()).unwrap();
    }
}

#[test]
fn a_body_that_stalls_times_out_and_can_be_sent_again() {
    let lake = Setup::new().flags("--client-timeout 2s").start();
    for request in [lake.root.s3("PUT", "sandbox/a"), lake.root.api("POST", "/transactions")] {
        let mut stalled = request.open(MIB);
        stalled.write_all(b"the start").unwrap();
        Reply::read(stalled).refused(400, "RequestTimeout");
    }
    lake.root.head("sandbox/a").is(404);
    lake.root.put("sandbox/a", "a").ok();
}

#[test]
fn a_client_that_stops_reading_gives_up_its_place() {
    let lake = Setup::new().flags("--client-timeout 2s --max-transfers 1").start();
    lake.root.put("sandbox/large", vec![1; 32 * MIB]).ok();
    let mut stalled = lake.root.s3("GET", "sandbox/large").open(0);
    stalled.read_exact(&mut [0; 1]).unwrap();
    eventually("another download gets through", || lake.root.get("sandbox/large").status == 200);
    let mut rest = Vec::new();
    let _ = stalled.read_to_end(&mut rest);
    assert!(rest.len() < 32 * MIB);
}

#[test]
fn beyond_the_limit_on_connections_clients_are_told_to_slow_down() {
    let lake = Setup::new().flags("--max-connections 4").start();
    let idle: Vec<_> = (0..4).map(|_| connect(&lake, "")).collect();
    assert_eq!(lake.root.get("sandbox/a").refused(503, "SlowDown").header("retry-after"), "1");
    lake.root.api("GET", "/status").send().refused(503, "SlowDown").saying("--max-connections");
    lake.root.request("GET", "/_lakegate/health").send().ok();
    drop(idle);
    eventually("there is room again", || lake.root.put("sandbox/a", "a").status == 200);
}

#[test]
fn slow_transfers_keep_out_other_transfers_but_no_small_request() {
    let lake = Setup::new().flags("--max-transfers 2").start();
    lake.root.put("sandbox/large", vec![1; MIB]).ok();
    let slow = ["sandbox/1", "sandbox/2"].map(|key| begun_upload(&lake, key));

    lake.root.put("sandbox/3", vec![1; MIB]).refused(503, "SlowDown").saying("--max-transfers");
    lake.root.get("sandbox/large").refused(503, "SlowDown");
    lake.root.put("sandbox/small", "a").ok();
    assert_eq!(lake.root.list(""), ["sandbox/large", "sandbox/small"]);
    for mut upload in slow {
        upload.write_all(&vec![1; MIB]).unwrap();
        Reply::read(upload).ok();
    }
    lake.root.get("sandbox/large").ok();
}

#[test]
fn a_client_that_sends_a_whole_refused_body_first_still_reads_the_reason() {
    let lake = Setup::new().start();
    let mut upload = lake.root.s3("PUT", "elsewhere/a").open(32 * MIB);
    upload.write_all(&vec![0; 32 * MIB]).unwrap();
    Reply::read(upload).refused(400, "LayoutViolation");
}

#[test]
fn deeply_nested_xml_is_refused() {
    let lake = Setup::new().start();
    let nested = format!("<Delete>{}", "<Object>".repeat(500_000));
    lake.root.bulk_delete(nested).send().refused(400, "MalformedXML");
}

#[test]
fn one_principal_at_its_limit_of_transactions_holds_up_no_other() {
    let lake = Lake::start();
    let (etl, options) = (lake.user("etl"), || serde_json::json!({}));
    let (first, _) = etl.begin(options());
    std::thread::scope(|scope| {
        for _ in 0..27 {
            scope.spawn(|| (0..37).for_each(|_| drop(etl.begin(options()))));
        }
    });
    etl.api("POST", "/transactions").send().refused(400, "LimitExceeded").saying("1000 open transactions");
    lake.root.begin(options());
    etl.abort(&first).ok();
    etl.begin(options());
}

/// Linux counts the heap and every thread's stack against this limit, and the allocator aborts at it.
#[cfg(target_os = "linux")]
#[test]
fn under_a_memory_cap_a_flood_twice_its_size_is_served_or_told_to_slow_down() {
    const CAP_MIB: usize = 512;
    const CLIENTS: usize = 600;
    const BODY: usize = 2 * MIB;
    let setup = Setup::new().after_shell(&format!("ulimit -d {}", CAP_MIB * 1024)).env("TOKIO_WORKER_THREADS", "2");
    let lake = setup.flags("--client-timeout 5m").start();
    let (body, all_but_sent) = (vec![7; BODY], std::sync::Barrier::new(CLIENTS));

    let send = |client: usize| {
        let request = match client % 3 {
            0 => lake.root.s3("PUT", &format!("sandbox/{client}")),
            1 => lake.root.bulk_delete(""),
            _ => lake.root.api("PUT", "/rules"),
        };
        let mut stream = request.open(BODY);
        // Nobody finishes until everybody has sent nearly all, so a server that buffered bodies would hold them at once.
        let sent = stream.write_all(&body[1..]);
        all_but_sent.wait();
        let _ = sent.and_then(|()| stream.write_all(&body[..1]));
        let mut status_line = [0; 12];
        stream.read_exact(&mut status_line).unwrap();
        String::from_utf8_lossy(&status_line[9..]).into_owned()
    };
    let statuses: Vec<_> = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|client| scope.spawn(move || send(client))).collect();
        clients.into_iter().map(|client| client.join().unwrap()).collect()
    });

    let count = |status: &str| statuses.iter().filter(|seen| *seen == status).count();
    assert!(count("200") > 0 && count("503") > 0, "{statuses:?}");
    assert_eq!(count("200") + count("400") + count("503"), CLIENTS, "{statuses:?}");
    assert_eq!(lake.root.list("").len(), count("200"));
}
