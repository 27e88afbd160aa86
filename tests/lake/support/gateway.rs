//! The real binary, serving a temporary folder on a free port.

use std::fs::{self, File};
use std::io::{BufRead as _, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{Cli, Client, RULES, Run};

pub const ROOT_ACCESS_KEY: &str = "test-root";
pub const ROOT_SECRET_KEY: &str = "test-root-secret";
const MASTER_KEY: &str = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";

/// How a gateway is started. Every setting is a variable, so a later one replaces an earlier one.
pub struct Setup {
    folder: tempfile::TempDir,
    variables: Vec<(String, String)>,
    flags: Vec<String>,
    shell: Option<String>,
}

impl Setup {
    /// The default rules, redb, and fixed root and master keys.
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), variables: Vec::new(), flags: Vec::new(), shell: None }
            .env("LAKEGATE_LISTEN", "127.0.0.1:0")
            .env("LAKEGATE_ROOT_ACCESS_KEY", ROOT_ACCESS_KEY)
            .env("LAKEGATE_ROOT_SECRET_KEY", ROOT_SECRET_KEY)
            .env("LAKEGATE_MASTER_KEY", MASTER_KEY)
    }

    pub fn rules(self, text: &str) -> Self {
        self.file("rules.toml", text).env("LAKEGATE_RULES", "rules.toml")
    }

    pub fn engine(self, engine: &str) -> Self {
        self.env("LAKEGATE_CATALOG", engine)
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// More flags for `serve`, split at spaces.
    pub fn flags(mut self, flags: &str) -> Self {
        self.flags.push(flags.to_owned());
        self
    }

    /// A shell command, such as `ulimit`, to run in the server's process before it starts.
    pub fn after_shell(mut self, command: &str) -> Self {
        self.shell = Some(command.to_owned());
        self
    }

    /// Writes a file below the server's working folder.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        write(&self.folder.path().join(name), content.as_ref());
        self
    }

    pub fn start(self) -> Lake {
        let (process, endpoint) = self.spawn();
        Lake { root: Client::new(&endpoint, ROOT_ACCESS_KEY, ROOT_SECRET_KEY), process, setup: self }
    }

    /// Runs a server that is expected not to start.
    pub fn run(&self) -> Run {
        self.command().run()
    }

    fn command(&self) -> Cli {
        let line = format!("serve --json {}", self.flags.join(" "));
        let mut cli = self.shell.as_ref().map_or_else(
            || Cli::new(&line),
            |first| {
                let mut shell = Command::new("sh");
                shell.args(["-c", &format!(r#"{first} && exec "$0" "$@""#), env!("CARGO_BIN_EXE_lakegate")]);
                Cli::through(shell, &line)
            },
        );
        cli.0.current_dir(self.folder.path()).envs(self.variables.iter().cloned());
        cli
    }

    fn spawn(&self) -> (Child, String) {
        let log = self.folder.path().join("server.log");
        let stderr = File::options().create(true).append(true).open(&log).unwrap();
        let mut process = self.command().0.stdout(Stdio::piped()).stderr(stderr).spawn().unwrap();
        let mut ready = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut ready).unwrap();
        let ready: Value = serde_json::from_str(&ready).unwrap_or_default();
        let Some(endpoint) = ready["endpoint"].as_str() else {
            panic!("the server ended with {:?}:\n{}", process.wait(), fs::read_to_string(log).unwrap());
        };
        (process, endpoint.to_owned())
    }
}

/// A running gateway. It is killed when dropped, and shows its log if the test failed.
pub struct Lake {
    pub root: Client,
    process: Child,
    setup: Setup,
}

impl Lake {
    /// A lake under [`RULES`].
    pub fn start() -> Self {
        Setup::new().rules(RULES).start()
    }

    /// A client with a new key of `principal`.
    #[track_caller]
    pub fn user(&self, principal: &str) -> Client {
        self.root.with_key(&self.root.api("POST", "/keys").json(&json!({ "principal": principal })).send().ok().json())
    }

    /// A command run as root in the server's working folder.
    pub fn cli(&self, line: &str) -> Cli {
        self.cli_as(&self.root, line)
    }

    pub fn cli_as(&self, client: &Client, line: &str) -> Cli {
        let mut cli = Cli::new(line).signed_by(client);
        cli.0.current_dir(self.path(""));
        cli
    }

    pub fn apply_rules(&self, text: &str) -> Run {
        self.write("next.toml", text);
        self.cli("rules apply next.toml").run()
    }

    /// Waits until background work is done, and gives the status.
    #[track_caller]
    pub fn settle(&self) -> Value {
        let mut status = Value::Null;
        super::eventually("the lake is idle", || {
            status = self.root.api("GET", "/status").query("wait", "true").send().ok().json();
            status["idle"] == true
        });
        status
    }

    pub fn version(&self) -> u64 {
        self.root.api("GET", "/status").send().ok().json()["version"].as_u64().unwrap()
    }

    /// A path below the server's working folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.setup.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        write(&self.path(name), content.as_ref());
    }

    /// Where `key` lies in the backing folder.
    pub fn backing(&self, key: &str) -> PathBuf {
        self.path("lakegate-data/bucket").join(key)
    }

    /// The sorted paths of the files in the backing folder that start with `prefix`. The gateway's own are included
    /// only if the prefix names them.
    pub fn stored(&self, prefix: &str) -> Vec<String> {
        let (mut found, mut folders) = (Vec::new(), vec![self.backing("")]);
        while let Some(folder) = folders.pop() {
            // The gateway may remove a folder while this walks.
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                if entry.file_type().unwrap().is_dir() {
                    folders.push(entry.path());
                } else {
                    found.push(entry.path().strip_prefix(self.backing("")).unwrap().to_str().unwrap().to_owned());
                }
            }
        }
        let is_own = |path: &str| path.starts_with("_lakegate/");
        found.retain(|path| path.starts_with(prefix) && is_own(path) == is_own(prefix));
        found.sort();
        found
    }

    /// The text of every ledger segment in the backing folder.
    pub fn ledger(&self) -> String {
        self.stored("_lakegate/ledger/").iter().filter_map(|path| fs::read_to_string(self.backing(path)).ok()).collect()
    }

    /// `log --refused`, once it has at least `count` lines: refusals are recorded off the request's path.
    #[track_caller]
    pub fn refusals(&self, count: usize) -> Vec<Value> {
        super::eventually("the refusals are logged", || self.cli("log --refused").lines().len() >= count);
        self.cli("log --refused").lines()
    }

    /// Everything that the server has logged, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("server.log")).unwrap()).into_owned()
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.process.wait().unwrap()
    }

    /// Stops the server with SIGTERM, which must go cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.wait().success());
    }

    /// As `kill -9`.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.wait();
    }

    /// Starts a stopped server again. It has a new port, which every client of this lake follows.
    pub fn resume(&mut self) {
        let (process, endpoint) = self.setup.spawn();
        self.process = process;
        self.root.move_to(&endpoint);
    }

    pub fn restart(&mut self) {
        self.stop();
        self.resume();
    }

    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.resume();
    }

    /// Changes a variable for the next start.
    pub fn set(&mut self, name: &str, value: &str) {
        self.setup.variables.push((name.to_owned(), value.to_owned()));
    }

    /// Runs another server with the same settings, which is expected not to start.
    pub fn start_again(&self) -> Run {
        self.setup.run()
    }
}

impl Drop for Lake {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            let log = self.log();
            let mut last: Vec<_> = log.lines().rev().take(15).collect();
            last.reverse();
            eprintln!("the end of the server's log:\n{}", last.join("\n"));
        }
    }
}

fn write(path: &Path, content: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}
