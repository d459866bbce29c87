//! Runs one pass at a time for each object, and keeps one tenant from holding up the others.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::context::Context;
use crate::store::Key;

/// A pass that takes longer is waiting for something, and gives its slot to the next.
const SLOT_TIME: Duration = Duration::from_millis(250);
/// Passes that may be waiting, for each slot.
const WAITING_PER_SLOT: usize = 32;
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

/// When to look at an object again, if no change comes first.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Next {
    Never,
    After(Duration),
    /// Soon, but later with each failure in a row, up to this long.
    Backoff(Duration),
    /// Our view was stale.
    Again,
}

pub(crate) struct Queue {
    workers: Mutex<HashMap<Key, Arc<Notify>>>,
    namespaces: Mutex<HashMap<String, Weak<Semaphore>>>,
    per_namespace: usize,
    slots: Semaphore,
    running: Semaphore,
    passes: TaskTracker,
}

impl Queue {
    pub fn new(concurrent: usize) -> Self {
        Self {
            workers: Mutex::default(),
            namespaces: Mutex::default(),
            per_namespace: concurrent.div_ceil(2),
            slots: Semaphore::new(concurrent),
            running: Semaphore::new(concurrent * WAITING_PER_SLOT),
            passes: TaskTracker::new(),
        }
    }

    /// Has a pass run soon. Wakes that come during a pass add up to one more.
    pub fn wake(&self, context: &Arc<Context>, key: &Key) {
        let mut workers = self.workers.lock();
        if let Some(wake) = workers.get(key) {
            return wake.notify_one();
        }
        let wake = Arc::new(Notify::new());
        workers.insert(key.clone(), wake.clone());
        tokio::spawn(work(context.clone(), key.clone(), wake));
    }

    /// Starts no more passes, and waits for those under way.
    pub async fn drain(&self) {
        self.passes.close();
        self.passes.wait().await;
    }

    fn namespace_slots(&self, namespace: &str) -> Arc<Semaphore> {
        let mut namespaces = self.namespaces.lock();
        namespaces.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            let slots = Arc::new(Semaphore::new(self.per_namespace));
            namespaces.retain(|_, slots| slots.strong_count() > 0);
            namespaces.insert(namespace.to_owned(), Arc::downgrade(&slots));
            slots
        })
    }
}

async fn work(context: Arc<Context>, key: Key, wake: Arc<Notify>) {
    let (queue, mut failures) = (&context.queue, 0u32);
    let namespace_slots = queue.namespace_slots(&key.namespace);
    loop {
        let next = {
            let _turn = (namespace_slots.acquire().await, queue.running.acquire().await);
            let slot = queue.slots.acquire().await;
            let _under_way = queue.passes.token();
            if queue.passes.is_closed() {
                return;
            }
            // This pass sees whatever woke us while we waited.
            wake.notified().now_or_never();
            let mut pass = Box::pin(pass(&context, &key));
            let quick = timeout(SLOT_TIME, &mut pass).await;
            drop(slot);
            if let Ok(next) = quick { next } else { pass.await }
        };
        let backoff = |first: Duration| first.saturating_mul(1 << failures.min(16)).min(LONGEST_BACKOFF);
        let pause = match next {
            Next::After(pause) => pause,
            Next::Backoff(longest) => backoff(Duration::from_millis(750)).min(longest),
            Next::Again => backoff(Duration::from_millis(10)),
            Next::Never => {
                let mut workers = queue.workers.lock();
                if wake.notified().now_or_never().is_none() {
                    workers.remove(&key);
                    return;
                }
                Duration::ZERO
            }
        };
        failures = if matches!(next, Next::Backoff(_) | Next::Again) { failures + 1 } else { 0 };
        let _ = timeout(pause, wake.notified()).await;
    }
}

async fn pass(context: &Arc<Context>, key: &Key) -> Next {
    let span = tracing::info_span!("reconcile", kind = key.kind.name(), namespace = key.namespace, object = key.name);
    let started = Instant::now();
    let outcome = AssertUnwindSafe(crate::reconcile::reconcile(context, key).instrument(span)).catch_unwind().await;
    context.metrics.observe_pass(key.kind, started.elapsed());
    outcome.unwrap_or(Next::Backoff(LONGEST_BACKOFF))
}
