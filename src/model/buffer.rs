//! Memory for request bodies that must be held whole. However many arrive at once, they share one budget.

use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Code, Result};

/// Small pieces of a body are joined up to this size. One growing vector would take twice what the budget counts.
const PIECE_BYTES: usize = 16 << 10;

pub struct Budget(Semaphore);

impl Budget {
    pub const fn new(bytes: usize) -> Self {
        Self(Semaphore::const_new(bytes))
    }

    pub fn buffer(&self) -> Buffer<'_> {
        Buffer { budget: self, pieces: Vec::new(), taken: None }
    }
}

/// Counts against its budget until it is dropped or finished.
pub struct Buffer<'a> {
    budget: &'a Budget,
    pieces: Vec<Vec<u8>>,
    taken: Option<SemaphorePermit<'a>>,
}

impl Buffer<'_> {
    pub fn size(&self) -> usize {
        self.taken.as_ref().map_or(0, SemaphorePermit::num_permits)
    }

    /// Never waits: bodies that each held a part of the budget would wait for one another.
    pub fn push(&mut self, piece: &[u8]) -> Result<()> {
        let more = u32::try_from(piece.len()).ok().and_then(|bytes| self.budget.0.try_acquire_many(bytes).ok());
        let more =
            more.ok_or_else(|| Code::SlowDown.because("too many large requests are arriving at once; try again"))?;
        match &mut self.taken {
            Some(taken) => taken.merge(more),
            None => self.taken = Some(more),
        }
        match self.pieces.last_mut().filter(|last| last.len() + piece.len() <= PIECE_BYTES) {
            Some(last) => last.extend_from_slice(piece),
            None => self.pieces.push(piece.to_vec()),
        }
        Ok(())
    }

    pub fn finish(self) -> Vec<u8> {
        self.pieces.concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_share_a_budget_and_give_it_back() {
        let budget = Budget::new(5);
        let (mut first, mut second) = (budget.buffer(), budget.buffer());
        first.push(b"ab").and_then(|()| first.push(b"cd")).unwrap();
        assert_eq!(second.push(b"ef").unwrap_err().code, Code::SlowDown);
        assert_eq!(first.finish(), b"abcd");
        second.push(b"efghi").unwrap();
    }
}
