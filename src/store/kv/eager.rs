//! A turn on a distant engine that reads ahead by itself, as a file system does. Work on many files asks each table
//! for one neighbour after the other, and a round trip for each would keep every other writer waiting for seconds.

use std::collections::{HashMap, HashSet};
use std::ops::{ControlFlow, Range};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{Batch, Known, Pair, Source, Turn, Wanted, successor};
use crate::model::Result;

/// The rows of one read: at first, and at most.
const FEWEST_ROWS: usize = 8;
const MOST_ROWS: usize = 512;
/// Past this many rows, the turn forgets them all.
const ROWS_KEPT: usize = 50_000;

pub struct Eager {
    turn: Box<dyn Turn>,
    /// Nothing changes during a turn, so what was read holds to its end.
    known: Mutex<Known>,
    /// By the table's name.
    habits: Mutex<HashMap<Vec<u8>, Habit>>,
}

#[derive(Default)]
struct Habit {
    asked: HashSet<Vec<u8>>,
    /// How many rows the last read took; none for a table's first, which takes only what is asked.
    rows: usize,
    /// Whether that has answered a new question since.
    has_paid: bool,
}

impl Habit {
    fn next_rows(&mut self) -> usize {
        if self.asked.len() > 1 {
            let rows = if std::mem::take(&mut self.has_paid) { self.rows * 4 } else { self.rows / 2 };
            self.rows = rows.clamp(FEWEST_ROWS, MOST_ROWS);
        }
        self.rows
    }
}

impl Eager {
    pub fn new(turn: Box<dyn Turn>) -> Self {
        Self { turn, known: Mutex::default(), habits: Mutex::default() }
    }

    /// Answers from what is known, or else says what to read in place of the first `limit` rows of `asked`.
    fn recall(&self, asked: Range<&[u8]>, limit: usize) -> ControlFlow<Vec<Pair>, Wanted> {
        let table = asked.start.split(|byte| *byte == b':').next().unwrap_or_default();
        let mut habits = self.habits.lock();
        let habit = habits.entry(table.to_vec()).or_default();
        let is_new = habit.asked.insert(asked.start.to_vec());
        if let Some(pairs) = self.known.lock().scan(asked.start, asked.end, limit) {
            habit.has_paid |= is_new;
            return ControlFlow::Break(pairs);
        }
        let (rows, mut end) = (habit.next_rows(), asked.end.to_vec());
        if rows > 0 {
            // `;` follows `:`, so this is the end of the table.
            end = end.max([table, b";"].concat());
        }
        ControlFlow::Continue(Wanted {
            ranges: vec![asked.start.to_vec()..end],
            limit: rows.max(limit),
            ..Wanted::default()
        })
    }
}

#[async_trait]
impl Source for Eager {
    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.scan(key, &successor(key), 1).await?.pop().map(|(_, value)| value))
    }

    async fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Pair>> {
        if from >= to || limit == 0 {
            return Ok(Vec::new());
        }
        let wanted = match self.recall(from..to, limit) {
            ControlFlow::Break(pairs) => return Ok(pairs),
            ControlFlow::Continue(wanted) => wanted,
        };
        let rows = self.turn.scan(from, &wanted.ranges[0].end, wanted.limit).await?;
        let pairs = rows.iter().take_while(|(key, _)| key.as_slice() < to).take(limit).cloned().collect();
        let mut known = self.known.lock();
        if known.rows() > ROWS_KEPT {
            *known = Known::default();
        }
        known.add(Known::new(&wanted, rows.into_iter().collect()));
        Ok(pairs)
    }

    async fn read_ahead(&self, wanted: &Wanted) -> Result<Known> {
        self.turn.read_ahead(wanted).await
    }
}

#[async_trait]
impl Turn for Eager {
    async fn commit(self: Box<Self>, batch: Batch) -> Result<()> {
        self.turn.commit(batch).await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::store::kv::{Kv as _, MemoryKv};

    /// Notes how many rows each read gave.
    struct Counting(Box<dyn Turn>, Arc<Mutex<Vec<usize>>>);

    #[async_trait]
    impl Source for Counting {
        async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
            self.0.get(key).await
        }

        async fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Pair>> {
            self.0.scan(from, to, limit).await.inspect(|pairs| self.1.lock().push(pairs.len()))
        }
    }

    #[async_trait]
    impl Turn for Counting {
        async fn commit(self: Box<Self>, batch: Batch) -> Result<()> {
            self.0.commit(batch).await
        }
    }

    fn key(table: &str, number: usize) -> Vec<u8> {
        format!("{table}:{number:05}").into()
    }

    /// Two tables, each with a row at every even number below 10,000.
    async fn eager() -> (MemoryKv, Eager, Arc<Mutex<Vec<usize>>>) {
        let (store, reads) = (MemoryKv::default(), Arc::default());
        let keys = (0..10_000).step_by(2).flat_map(|number| [key("a", number), key("b", number)]);
        store.turn().await.unwrap().commit(keys.map(|key| (key.clone(), Some(key))).collect()).await.unwrap();
        let eager = Eager::new(Box::new(Counting(store.turn().await.unwrap(), Arc::clone(&reads))));
        (store, eager, reads)
    }

    #[tokio::test]
    async fn it_answers_as_the_store_does() {
        let ((store, eager, _), mut dice) = (eager().await, fastrand::Rng::with_seed(1));
        for _ in 0..500 {
            let [from, to] = [(); 2].map(|()| key(["a", "b", "c"][dice.usize(..3)], dice.usize(9000..10_100)));
            let limit = [0, 1, 5, 100][dice.usize(..4)];
            assert_eq!(eager.get(&to).await.unwrap(), store.get(&to).await.unwrap());
            assert_eq!(eager.scan(&from, &to, limit).await.unwrap(), store.scan(&from, &to, limit).await.unwrap());
        }
    }

    #[tokio::test]
    async fn neighbours_cost_few_reads_and_strangers_few_rows() {
        let (_store, eager, reads) = eager().await;
        for number in 0..1000 {
            assert_eq!(eager.get(&key("a", number)).await.unwrap().is_some(), number % 2 == 0);
        }
        assert_eq!(std::mem::take(&mut *reads.lock()), [1, 8, 32, 128, 512]);
        for number in (0..10_000).step_by(500).flat_map(|number| [number, number]) {
            eager.get(&key("b", number)).await.unwrap();
        }
        assert_eq!(reads.lock().iter().max(), Some(&FEWEST_ROWS));
    }
}
