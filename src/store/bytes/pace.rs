//! Holds reads that run side by side to one rate.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt as _, TryStreamExt as _};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::model::{ByteStream, Code, Result};

pub struct Pacer {
    /// Bytes a second.
    rate: u64,
    /// When the bytes that were read so far are paid for.
    paid: Arc<Mutex<Instant>>,
}

impl Pacer {
    pub fn new(rate: u64) -> Result<Self> {
        if rate == 0 {
            return Err(Code::InvalidArgument.because("the rate must be above zero, such as 100MiB"));
        }
        Ok(Self { rate, paid: Arc::new(Mutex::new(Instant::now())) })
    }

    pub fn pace(&self, body: ByteStream) -> ByteStream {
        let (rate, paid) = (self.rate, self.paid.clone());
        let paced = body.and_then(move |chunk| {
            let mut paid = paid.lock();
            *paid = Instant::now().max(*paid) + Duration::from_secs_f64(chunk.len() as f64 / rate as f64);
            let due = sleep_until(*paid);
            async move {
                due.await;
                Ok(chunk)
            }
        });
        paced.boxed()
    }
}
