//! The command line: a file for each command group. A command that needs the lake asks the JSON API, so it can do
//! nothing that its key could not do by HTTP.

mod adopt;
mod audit;
mod catalog;
mod client;
mod dataset;
mod demo;
mod doctor;
mod erase;
mod events;
mod grant;
mod history;
mod hold;
mod jobs;
mod key;
mod log;
mod login;
mod output;
mod progress;
mod rules;
mod serve;
mod session;
mod status;
mod tag;
mod trail;
mod txn;
mod txn_run;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args as _, CommandFactory as _, FromArgMatches as _, Parser, Subcommand};

use self::client::{Client, Connection};
use self::output::Output;

/// An S3 gateway that makes a plain bucket a governed data lake
#[derive(Parser)]
#[command(name = "lakegate", version, max_term_width = 120)]
#[command(after_help = "Examples:\n  lakegate demo\n  lakegate serve\n  lakegate status\n  lakegate log raw/ --json")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object, or one a line for lists
    #[arg(long, global = true, env = "LAKEGATE_JSON", help_heading = "Common options")]
    #[arg(value_parser = clap::builder::FalseyValueParser::new())]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

/// Each command's help comes from its own type, and needs an example.
#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Serve>),
    Doctor(Box<doctor::Doctor>),
    Demo(demo::Demo),
    Status(status::Status),
    #[command(subcommand)]
    Rules(rules::Rules),
    #[command(subcommand)]
    Key(key::Key),
    #[command(subcommand)]
    Grant(grant::Grant),
    #[command(subcommand)]
    Subject(grant::Subject),
    Login(login::Login),
    Logout(login::Logout),
    Credentials(login::Credentials),
    Log(log::Log),
    Adopt(adopt::Adopt),
    #[command(subcommand)]
    Txn(txn::Txn),
    #[command(subcommand)]
    Tag(tag::Tag),
    Diff(history::Diff),
    Restore(history::Restore),
    Revert(history::Revert),
    Watch(events::Watch),
    #[command(subcommand)]
    Webhook(events::Webhook),
    Compact(jobs::Compact),
    Expire(jobs::Expire),
    Jobs(jobs::Jobs),
    #[command(subcommand)]
    Dataset(dataset::Dataset),
    #[command(subcommand)]
    Audit(audit::Audit),
    #[command(subcommand)]
    Hold(hold::Hold),
    #[command(subcommand)]
    Erase(erase::Erase),
    #[command(subcommand)]
    Catalog(catalog::Catalog),
    /// Print the completion script for a shell
    #[command(after_help = "Example:\n  lakegate completions bash > /etc/bash_completion.d/lakegate")]
    Completions {
        shell: clap_complete::Shell,
    },
    /// Print the OpenAPI description of the JSON API
    #[command(after_help = "Example:\n  lakegate openapi > openapi.json")]
    Openapi,
}

impl Command {
    async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Serve(command) => command.run(cx).await,
            Self::Doctor(command) => command.run(cx).await,
            Self::Demo(command) => command.run(cx).await,
            Self::Status(command) => command.run(cx).await,
            Self::Rules(command) => command.run(cx).await,
            Self::Key(command) => command.run(cx).await,
            Self::Grant(command) => command.run(cx).await,
            Self::Subject(command) => command.run(cx).await,
            Self::Login(command) => command.run(cx).await,
            Self::Logout(command) => command.run(cx).await,
            Self::Credentials(command) => command.run(cx).await,
            Self::Log(command) => command.run(cx).await,
            Self::Adopt(command) => command.run(cx).await,
            Self::Txn(command) => command.run(cx).await,
            Self::Tag(command) => command.run(cx).await,
            Self::Diff(command) => command.run(cx).await,
            Self::Restore(command) => command.run(cx).await,
            Self::Revert(command) => command.run(cx).await,
            Self::Watch(command) => command.run(cx).await,
            Self::Webhook(command) => command.run(cx).await,
            Self::Compact(command) => command.run(cx).await,
            Self::Expire(command) => command.run(cx).await,
            Self::Jobs(command) => command.run(cx).await,
            Self::Dataset(command) => command.run(cx).await,
            Self::Audit(command) => command.run(cx).await,
            Self::Hold(command) => command.run(cx).await,
            Self::Erase(command) => command.run(cx).await,
            Self::Catalog(command) => command.run(cx).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "lakegate", &mut script);
                cx.out.document(&String::from_utf8_lossy(&script))
            }
            Self::Openapi => cx.out.document(&(crate::api::description().to_pretty_json()? + "\n")),
        }
    }
}

/// What every command is given.
struct Context {
    out: Output,
    connection: Connection,
}

impl Context {
    fn client(&self) -> Result<Client> {
        self.connection.client()
    }
}

/// The error of a command that has already said what there is to say, such as a check that found a fault.
#[derive(Debug, thiserror::Error)]
#[error("exit status {0}")]
struct Exit(u8);

/// Checks a duration early, as a usage error, and passes it on as typed.
fn duration(text: &str) -> crate::model::Result<String> {
    crate::model::units::parse_duration(text).map(|_| text.to_owned())
}

/// Commands that call no gateway take the options for one, which may come from variables, and do not show them.
fn command_line() -> clap::Command {
    let connection = Connection::augment_args(clap::Command::new("connection"));
    let offline = |command: clap::Command| command.args(connection.get_arguments().map(|it| it.clone().hide(true)));
    Cli::command()
        .mut_subcommand("audit", |audit| audit.mut_subcommand("check", offline))
        .mut_subcommand("rules", |rules| rules.mut_subcommand("check", offline))
        .mut_subcommand("completions", offline)
        .mut_subcommand("openapi", offline)
}

/// Runs the command that the process's arguments name: 0 when done, 1 when refused or failed, 2 for wrong usage.
pub fn run() -> ExitCode {
    let cli = Cli::from_arg_matches(&command_line().get_matches()).unwrap_or_else(|error| error.exit());
    let cx = Context { out: Output::new(cli.json), connection: cli.connection };
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(cli.command.run(&cx));
        // Whatever had to finish was awaited; a blocked background read must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome.map_err(anyhow::Error::downcast) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Ok(Exit(status))) => status.into(),
        Err(Err(error)) => {
            cx.out.failure(&error);
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words of a shell command, up to a redirection or a pipe.
    fn words(line: &str) -> Vec<String> {
        let (mut words, mut quote) = (vec![String::new()], None);
        for c in line.chars() {
            match (quote, c) {
                (None, '>' | '|' | '#') => break,
                (None, ' ') => words.push(String::new()),
                (None, '"' | '\'') => quote = Some(c),
                (Some(open), c) if c == open => quote = None,
                _ => words.last_mut().unwrap().push(c),
            }
        }
        words.retain(|word| !word.is_empty());
        words
    }

    fn check_examples(command: &clap::Command, name: &str) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples: Vec<_> = help.lines().filter_map(|line| line.strip_prefix("  ")).collect();
        assert!(command.get_about().is_some(), "{name} does not say what it does");
        assert!(examples.iter().any(|line| line.starts_with(name)), "{name} has no example");
        for example in examples.iter().filter(|line| line.starts_with("lakegate ")) {
            Cli::try_parse_from(words(example)).map_err(|error| format!("{example}: {error}")).map(drop).unwrap();
        }
        for inner in command.get_subcommands() {
            check_examples(inner, &format!("{name} {}", inner.get_name()));
        }
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        command_line().debug_assert();
        check_examples(&Cli::command(), "lakegate");
    }
}
