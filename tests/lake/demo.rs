//! `lakegate demo` keeps what it shows true, and leaves nothing behind.

use std::io::{BufRead as _, BufReader, Write as _, read_to_string};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{Cli, Run, column, eventually};

struct Demo(Child);

impl Drop for Demo {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn every_command_that_the_demo_suggests_works_and_it_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let mut cli = Cli::new("demo --listen 127.0.0.1:0").env("TMPDIR", folder.path());
    cli = cli
        .env("LAKEGATE_BACKING", folder.path().join("real-lake"))
        .env("LAKEGATE_DATA", folder.path().join("real-data"));
    let mut demo = Demo(cli.0.stdout(Stdio::piped()).spawn().unwrap());
    let lines = BufReader::new(demo.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let tour: Vec<_> = lines.take_while(|line| !line.contains("Ctrl-C")).collect();

    let export = tour.iter().filter(|line| line.contains("export")).cloned().collect::<Vec<_>>().join(";");
    let shell = |line: &str| {
        let script = format!("{export}; lakegate() {{ \"$0\" \"$@\"; }}; {line}");
        let mut cli = Cli::through(Command::new("sh"), "-c").arg(script).arg(env!("CARGO_BIN_EXE_lakegate"));
        cli.0.current_dir(folder.path());
        Run::from(cli.0.output().unwrap()).ok().stdout
    };
    let refused: Vec<_> = shell("lakegate log --refused --json").lines().map(|line| line.parse().unwrap()).collect();
    assert!(column(&refused, "code").ends_with(&["LayoutViolation", "ImmutableObject", "AccessDenied"]));
    let key_for = |tool: &str| shell(&format!("echo {tool}"));
    assert_eq!(
        key_for("$AWS_ENDPOINT_URL $AWS_ACCESS_KEY_ID $AWS_SECRET_ACCESS_KEY"),
        key_for("$LAKEGATE_ENDPOINT $LAKEGATE_ACCESS_KEY $LAKEGATE_SECRET_KEY")
    );
    let json = |line: &str| -> Vec<Value> { shell(line).lines().map(|line| line.parse().unwrap()).collect() };
    let jobs: Vec<_> = json("lakegate txn list --json").into_iter().filter(|it| it["job"] == true).collect();
    assert!(jobs.len() == 1 && jobs[0]["files"] == 2, "{jobs:?}");
    let visits = json("lakegate log processed/visits/ --json");
    assert!(visits.len() == 3 && visits[0]["version"] == visits[2]["version"], "{visits:?}");
    let status = json("lakegate status --json").remove(0);
    assert_eq!(column(status["stuck"].as_array().unwrap(), "key"), ["sandbox/forecast/accounts.csv"]);

    let last_word = |command: &str| {
        let line = tour.iter().find(|line| line.trim_start().starts_with(command)).unwrap();
        line.rsplit(' ').next().unwrap().to_owned()
    };
    let receiver = last_word("curl ").replace("http://", "").replace('/', "");
    eventually("the job's commit to reach the receiver", || {
        let mut stream = TcpStream::connect(&receiver).unwrap();
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        read_to_string(stream).unwrap().contains("processed/visits")
    });

    let is_ours = |line: &&String| line.starts_with("  lakegate ") || line.starts_with("  rm ");
    let suggested: Vec<_> = tour.iter().filter(is_ours).collect();
    let works = |line: &&String| shell(line).is_empty() == line.starts_with("  rm ");
    assert!(suggested.len() >= 5 && suggested.iter().all(works), "{tour:#?}");
    assert!(shell(&format!("cat {}", last_word("rm "))).starts_with("account_id,"));

    kill_process(Pid::from_child(&demo.0), Signal::INT).unwrap();
    assert!(demo.0.wait().unwrap().success());
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
