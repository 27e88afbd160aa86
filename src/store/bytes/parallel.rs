//! Runs the settler's and the sweeper's tasks side by side, so that a slow one holds up no other.

use std::collections::VecDeque;
use std::time::Duration;

use futures::StreamExt as _;
use futures::future::{Fuse, FusedFuture as _, FutureExt as _};
use futures::stream::FuturesUnordered;

use crate::model::{Result, Version};

/// How long the last tasks of one scan may run before the next scan starts without them.
const RESCAN_AFTER: Duration = Duration::from_millis(50);

/// Work on one path of the backing store.
#[derive(Clone)]
pub(super) struct Task<T> {
    pub path: String,
    /// The version that called for it.
    pub version: Version,
    pub is_retry: bool,
    pub subject: T,
}

/// Does what `scan` gives until none of it is running, and counts the tasks that say they are done. `scan` is told
/// which tasks may still be running. A task's error is the outcome only if none was done.
pub(super) async fn run_tasks<T: Clone, Scan, Work>(
    at_once: usize,
    scan: impl Fn(Vec<Task<T>>) -> Scan,
    work: impl Fn(Task<T>) -> Work,
) -> Result<usize>
where
    Scan: Future<Output = Result<Vec<Task<T>>>>,
    Work: Future<Output = Result<bool>>,
{
    let mut waiting = VecDeque::from(scan(Vec::new()).await?);
    let (mut running, mut busy) = (FuturesUnordered::new(), Vec::<Task<T>>::new());
    // The scan runs beside the tasks, which may hold what it needs.
    let mut rescan = std::pin::pin!(Fuse::terminated());
    let (mut done, mut fault) = (0, None);
    loop {
        // Tasks that start together share their writes to the catalog, and their looks at the store.
        let has_room = running.len() <= at_once - at_once / 4;
        while has_room
            && running.len() < at_once
            && let Some(task) = waiting.pop_front()
        {
            if busy.iter().all(|other| other.path != task.path) {
                let path = task.path.clone();
                busy.push(task.clone());
                running.push(work(task).map(|outcome| (path, outcome)));
            }
        }
        if waiting.is_empty() && rescan.is_terminated() {
            let (busy, scan) = (busy.clone(), &scan);
            let later = async move {
                tokio::time::sleep(RESCAN_AFTER).await;
                scan(busy).await
            };
            rescan.set(later.fuse());
        }
        tokio::select! {
            biased;
            ended = running.next() => {
                let Some((path, outcome)) = ended else { break };
                busy.retain(|task| task.path != path);
                match outcome {
                    Ok(is_done) => done += usize::from(is_done),
                    Err(error) => fault = Some(error),
                }
            }
            tasks = &mut rescan => match tasks {
                Ok(tasks) => waiting = tasks.into(),
                Err(error) => fault = Some(error),
            },
        }
    }
    fault.filter(|_| done == 0).map_or(Ok(done), Err)
}
