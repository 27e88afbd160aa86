//! Time is injected, so that tests can move it.

pub type Time = jiff::Timestamp;

pub trait Clock: Send + Sync {
    /// The present, to the millisecond.
    fn now(&self) -> Time;

    /// A fresh id. A simulation makes these from its seed.
    fn new_id(&self) -> super::Id {
        super::Id::new(self.now())
    }
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Time {
        let now = Time::now();
        Time::from_millisecond(now.as_millisecond()).unwrap_or(now)
    }
}

/// A clock that moves only when told to.
#[cfg(test)]
pub struct ManualClock(parking_lot::Mutex<Time>);

#[cfg(test)]
impl ManualClock {
    pub fn at(time: &str) -> std::sync::Arc<Self> {
        std::sync::Arc::new(Self(parking_lot::Mutex::new(time.parse().unwrap())))
    }

    pub fn advance(&self, by: std::time::Duration) {
        *self.0.lock() += by;
    }
}

#[cfg(test)]
impl Clock for ManualClock {
    fn now(&self) -> Time {
        *self.0.lock()
    }
}
