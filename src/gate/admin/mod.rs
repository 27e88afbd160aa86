//! Running the lake: rules, keys, the log and the state of the background work.

mod access;
mod keys;
mod log;
mod overview;
mod readings;
mod refusals;
mod request;
mod rules;
mod status;
mod typed;

pub(super) use access::AccessLog;
pub use access::AccessRecord;
pub use keys::{KeyInfo, NewKey};
pub use log::{LogLine, LogQuery};
pub use overview::{Activity, Outline, Session};
pub use readings::{Measure, Reading};
pub(super) use refusals::Pending;
pub use refusals::Refusal;
pub use request::{Request, Visit};
pub(super) use rules::file_mark;
pub use rules::{RulesApplied, RulesText};
pub use status::Status;
pub(super) use typed::check_prefix;

use crate::model::{Code, Error};

pub(super) fn bad_cursor() -> Error {
    Code::InvalidArgument.because("`after` must be the `next` of an earlier page of the same list")
}
