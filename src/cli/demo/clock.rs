//! The demo's clock starts in the past and jumps ahead, so that a few seconds' work leaves two weeks of history.

use std::time::Duration;

use parking_lot::Mutex;

use crate::model::{Clock, SystemClock, Time};

/// How far it is behind the real time.
pub struct Lagging(Mutex<Duration>);

impl Lagging {
    pub fn at(time: Time) -> Self {
        let clock = Self(Mutex::new(Duration::MAX));
        clock.advance_to(time);
        clock
    }

    /// It goes neither back nor past the present.
    pub fn advance_to(&self, time: Time) {
        let lag = SystemClock.now().duration_since(time).try_into().unwrap_or_default();
        let mut current = self.0.lock();
        *current = current.min(lag);
    }
}

impl Clock for Lagging {
    fn now(&self) -> Time {
        SystemClock.now() - *self.0.lock()
    }
}
