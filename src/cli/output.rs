//! Everything that commands print. Results go to standard output, as tables or JSON, and remarks to standard error.
//!
//! Keys and messages are other people's text, so nothing in them can steer a terminal. A closed pipe ends the
//! printing, but neither the command nor its exit status.

use std::io::{self, IsTerminal as _, Write as _};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context as _, Result};
use comfy_table::{ColumnConstraint, Table, Width, presets};
use futures::{Stream, TryStreamExt as _};
use serde::Serialize;

use crate::api::{Failure, Problem};
use crate::model::{Error, Time};

/// The keys that an error lists for people. JSON has all that the gateway sent.
const KEYS_SHOWN: usize = 20;
const REMARK_WIDTH: usize = 100;

/// An item of a list.
pub trait Row: Serialize {
    const HEADER: &[&str];
    /// What people are told when the list is empty.
    const NONE: &str;

    fn cells(&self) -> Vec<String>;

    /// Text that is too long for a cell. It is set below the row.
    fn remark(&self) -> &str {
        ""
    }
}

pub struct Output {
    pub json: bool,
    closed: AtomicBool,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self { json, closed: AtomicBool::new(false) }
    }

    /// One result: as JSON, or as the text that `describe` makes of it.
    pub fn one<T: Serialize>(&self, value: &T, describe: impl FnOnce(&T) -> String) -> Result<()> {
        self.line(&if self.json { serde_json::to_string(value)? } else { describe(value) })
    }

    pub fn line(&self, text: &str) -> Result<()> {
        self.write(&(escape(text, "\n\t") + "\n"))
    }

    /// A file's text: byte for byte, unless it goes to a terminal.
    pub fn document(&self, text: &str) -> Result<()> {
        if io::stdout().is_terminal() { self.line(text.replace("\r\n", "\n").trim_end()) } else { self.write(text) }
    }

    pub async fn list<T: Row>(&self, rows: Vec<T>) -> Result<()> {
        self.pages(futures::stream::iter([Ok(rows)])).await
    }

    /// Prints each page as it comes, so that a list of any length takes little memory.
    pub async fn pages<T: Row>(&self, pages: impl Stream<Item = Result<Vec<T>>>) -> Result<()> {
        let mut pages = std::pin::pin!(pages);
        let (mut widths, mut is_empty) = (Vec::new(), true);
        while !self.closed.load(Ordering::Relaxed)
            && let Some(rows) = pages.try_next().await?
        {
            if rows.is_empty() {
                continue;
            }
            let text = if self.json {
                rows.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?.join("\n")
            } else {
                let header = is_empty.then(|| T::HEADER.iter().map(ToString::to_string).collect());
                let table = columns(header.into_iter().chain(rows.iter().map(Row::cells)), &mut widths);
                let remarks = is_empty.then_some("").into_iter().chain(rows.iter().map(Row::remark));
                let lines = table.lines().zip(remarks).map(|(line, remark)| line.to_owned() + &indented(remark));
                lines.collect::<Vec<_>>().join("\n")
            };
            self.line(&text)?;
            is_empty = false;
        }
        if is_empty && !self.json {
            note(T::NONE);
        }
        Ok(())
    }

    pub fn failure(&self, error: &anyhow::Error) {
        let known = error.downcast_ref::<Problem>().cloned().or_else(|| error.downcast_ref::<Error>().map(Into::into));
        let message = format!("{error:#}");
        note(&format!("error: {message}"));
        let problem = known.unwrap_or(Problem { code: "Failed".into(), message, keys: Vec::new() });
        for key in problem.keys.iter().take(KEYS_SHOWN) {
            note(&format!("  {}", escape(key, "")));
        }
        if problem.keys.len() > KEYS_SHOWN {
            note(&format!("  and {} more", problem.keys.len() - KEYS_SHOWN));
        }
        if self.json {
            let _ = self.one(&Failure { error: problem }, |_| String::new());
        }
    }

    fn write(&self, text: &str) -> Result<()> {
        let mut stdout = io::stdout().lock();
        match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                self.closed.store(true, Ordering::Relaxed);
                Ok(())
            }
            written => written.context("cannot write the output"),
        }
    }
}

/// A remark for people, on standard error.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", escape(text, "\n\t"));
}

/// Labelled values, one a line. Empty ones are left out.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let filled = fields.into_iter().filter(|(_, value)| !value.is_empty());
    columns(filled.map(|(label, value)| vec![label.to_owned(), value]), &mut Vec::new())
}

/// A table within a longer text. Without rows it is empty.
pub fn table(header: &[&str], rows: Vec<Vec<String>>) -> String {
    let header = (!rows.is_empty()).then(|| header.iter().map(ToString::to_string).collect());
    header.map(|header| columns(std::iter::once(header).chain(rows), &mut Vec::new())).unwrap_or_default()
}

/// A time to the second.
pub fn time(time: Time) -> String {
    format!("{time:.0}")
}

/// A value that may be absent, as a cell.
pub fn optional(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// `1 file`, `2 files`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Aligned columns, each at least as wide as `widths` says it was on the page before.
fn columns(rows: impl Iterator<Item = Vec<String>>, widths: &mut Vec<u16>) -> String {
    const GAP: u16 = 2;
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.map(|cells| cells.iter().map(|cell| escape(cell, "")).collect::<Vec<_>>()));
    let needed = table.column_max_content_widths();
    widths.resize(widths.len().max(needed.len()), 0);
    for ((column, width), needed) in table.column_iter_mut().zip(widths).zip(needed) {
        *width = needed.max(*width);
        let at_least = ColumnConstraint::LowerBoundary(Width::Fixed(width.saturating_add(GAP)));
        column.set_padding((0, GAP)).set_constraint(at_least);
    }
    table.trim_fmt()
}

/// Lines to add to another, broken between words.
fn indented(text: &str) -> String {
    let (mut lines, mut width) = (String::new(), REMARK_WIDTH);
    for word in text.split_whitespace() {
        let length = word.chars().count() + 1;
        if width + length > REMARK_WIDTH {
            lines.push_str("\n   ");
            width = 3;
        }
        lines.extend([" ", word]);
        width += length;
    }
    lines
}

/// Spells out control characters, but those in `keep`, and the marks that reverse text. The form is JSON's, so
/// escaping a JSON line leaves its meaning alone.
fn escape(text: &str, keep: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        if (c.is_control() && !keep.contains(c)) || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            plain.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            plain.push(c);
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_steer_the_terminal_or_start_a_row() {
        let shown = fields([("key", "a\u{1b}[2J\nb\u{9b}\u{202e}é".to_owned())]);
        assert_eq!(shown, r"key  a\u001b[2J\u000ab\u009b\u202eé");
    }

    #[test]
    fn a_later_page_keeps_the_columns_of_the_first() {
        let (row, mut widths) = (|first: &str| std::iter::once(vec![first.to_owned(), "x".to_owned()]), Vec::new());
        assert_eq!(columns(row("longer"), &mut widths), "longer  x");
        assert_eq!(columns(row("a"), &mut widths), "a       x");
    }
}
