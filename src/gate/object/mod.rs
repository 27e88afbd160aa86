//! Reading, listing, writing and deleting objects.

mod browse;
mod delete;
mod judge;
mod list;
mod publish;
mod read;
mod write;

pub use browse::{FileHistory, FolderItem};
pub(super) use judge::{Judged, Write, admit};
pub(super) use list::rolled_up;
pub use list::{ListQuery, Listing};
pub(super) use publish::Supply;
pub use read::Found;
pub use write::Description;
