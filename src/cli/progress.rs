//! Progress, drawn on standard error only when that is a terminal, and erased when it is dropped.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const REDRAW: Duration = Duration::from_millis(100);

/// For work of unknown length.
pub fn spinner(message: &str) -> ProgressBar {
    styled("{spinner} {msg} ({elapsed})", message)
}

/// `template` is indicatif's. Call `set_length` once the total is known.
pub fn styled(template: &str, message: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = ProgressBar::no_length().with_style(style).with_message(message.to_owned());
    if !bar.is_hidden() {
        bar.enable_steady_tick(REDRAW);
    }
    bar.with_finish(ProgressFinish::AndClear)
}
