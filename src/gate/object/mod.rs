//! Reading, listing, writing and deleting objects.

mod delete;
mod found;
mod grace;
mod judge;
mod list;
mod outside;
mod publish;
mod read;
mod repeat;
mod storage;
mod vacancies;
mod write;

pub use self::found::Recording;
pub use self::judge::{Write, require_vacant};
pub use self::list::{ListQuery, Listing, rolled_up};
pub use self::publish::{Closing, Supply};
pub use self::read::Found;
pub use self::vacancies::Vacancies;
pub use self::write::Description;
