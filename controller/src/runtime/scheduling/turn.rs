//! A reconciliation's places in the queue, which it gives up while it only waits.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

/// A reconciliation that takes longer is waiting for something, and gives its slot to the next.
const SLOT_TIME: Duration = Duration::from_millis(250);

tokio::task_local! {
    static TURN: Arc<Turn>;
}

pub(crate) struct Turn {
    /// The namespace's share, the reconciliations under way, and the slots. They are taken in this
    /// order.
    limits: [Arc<Semaphore>; 3],
    held: Mutex<[Option<OwnedSemaphorePermit>; 3]>,
}

impl Turn {
    pub async fn take(limits: [Arc<Semaphore>; 3]) -> Arc<Self> {
        let turn = Arc::new(Self {
            limits,
            held: Mutex::default(),
        });
        for (position, limit) in turn.limits.iter().enumerate() {
            let permit = limit.clone().acquire_owned().await.ok();
            turn.held.lock()[position] = permit;
        }
        turn
    }

    /// Waits only for a slot, which always comes free. Those who have taken its other places may be
    /// waiting for memory that this reconciliation holds.
    async fn resume(&self) {
        let [namespace, running, slots] = self.limits.clone();
        let slot = slots.acquire_owned().await.ok();
        *self.held.lock() = [
            namespace.try_acquire_owned().ok(),
            running.try_acquire_owned().ok(),
            slot,
        ];
    }

    pub async fn run<T>(self: Arc<Self>, work: impl Future<Output = T>) -> T {
        let mut work = Box::pin(TURN.scope(self.clone(), work));
        loop {
            match timeout(SLOT_TIME, &mut work).await {
                Ok(outcome) => return outcome,
                Err(_) => self.held.lock()[2] = None,
            }
        }
    }
}

/// Awaits something whose own limits are kept elsewhere. After `patience`, other reconciliations
/// get this one's places.
pub(crate) async fn give_way<T>(patience: Duration, waiting: impl Future<Output = T>) -> T {
    let mut waiting = pin!(waiting);
    if let Ok(outcome) = timeout(patience, &mut waiting).await {
        return outcome;
    }
    let Ok(turn) = TURN.try_with(Arc::clone) else {
        return waiting.await;
    };
    *turn.held.lock() = Default::default();
    let outcome = waiting.await;
    turn.resume().await;
    outcome
}

/// Keeps `held` until the work ends, but no longer than `longest`.
pub(crate) async fn hold_at_first<T>(
    held: impl Sized,
    longest: Duration,
    work: impl Future<Output = T>,
) -> T {
    let mut work = pin!(work);
    if let Ok(outcome) = timeout(longest, &mut work).await {
        return outcome;
    }
    drop(held);
    work.await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn one_that_gave_way_does_not_wait_for_those_who_wait_for_it() {
        let limits = [1, 1, 1].map(|count| Arc::new(Semaphore::new(count)));
        let memory = Semaphore::new(1);
        let (has_started, started) = tokio::sync::oneshot::channel();
        let first = Turn::take(limits.clone()).await.run(async {
            let _share = memory.acquire().await;
            give_way(Duration::ZERO, started).await.unwrap();
        });
        let second = async {
            let needs_memory = async {
                has_started.send(()).unwrap();
                drop(memory.acquire().await);
            };
            Turn::take(limits.clone()).await.run(needs_memory).await;
        };
        timeout(
            Duration::from_secs(60),
            futures::future::join(first, second),
        )
        .await
        .unwrap();
    }
}
