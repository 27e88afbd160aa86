//! Typed rows over the key-value store: how they are laid out, written and read at a version.

mod overlay;
mod policy;
mod records;
mod table;
mod tx;
mod view;

pub use overlay::{Layer, Overlay};
pub use policy::{Policy, rules_at};
pub use records::*;
pub use table::{Found, Row, Table};
pub(super) use tx::Group;
pub use tx::Tx;
pub use view::{Cursor, View};
