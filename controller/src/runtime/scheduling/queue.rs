//! Runs one reconciliation at a time for each object, and keeps one tenant from holding up the
//! others.
//!
//! This and the store stand in for kube's `Controller`, which has one limit on concurrency for all
//! namespaces, and whose store keeps whole objects and cannot be told of our own writes.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::backoff::{LONGEST_BACKOFF, Streaks};
use super::turn::Turn;
use crate::runtime::metrics::Metrics;
use crate::runtime::{Key, Next, Reconciler};

/// Reconciliations that may be under way, most of them waiting, for each slot.
const WAITING_PER_SLOT: usize = 32;

pub(crate) struct Queue {
    reconcilers: OnceLock<Vec<Arc<dyn Reconciler>>>,
    metrics: Arc<Metrics>,
    /// Each object has a task of its own, which sleeps until it is notified.
    workers: Mutex<HashMap<Key, Arc<Notify>>>,
    namespaces: Mutex<HashMap<String, Weak<Semaphore>>>,
    per_namespace: usize,
    slots: Arc<Semaphore>,
    running: Arc<Semaphore>,
    under_way: TaskTracker,
    draining: CancellationToken,
}

impl Queue {
    pub fn new(concurrent: usize, metrics: Arc<Metrics>) -> Self {
        Self {
            reconcilers: OnceLock::new(),
            metrics,
            workers: Mutex::default(),
            namespaces: Mutex::default(),
            per_namespace: concurrent.div_ceil(2),
            slots: Arc::new(Semaphore::new(concurrent)),
            running: Arc::new(Semaphore::new(concurrent * WAITING_PER_SLOT)),
            under_way: TaskTracker::new(),
            draining: CancellationToken::new(),
        }
    }

    /// Call it once, before any watch starts.
    pub fn start(&self, reconcilers: Vec<Arc<dyn Reconciler>>) {
        self.reconcilers.get_or_init(|| reconcilers);
    }

    /// Has the object reconciled soon, if its kind has a reconciler. Requests during a
    /// reconciliation add up to one more.
    pub fn enqueue(self: &Arc<Self>, key: &Key) {
        let mut reconcilers = self.reconcilers.get().into_iter().flatten();
        let Some(reconciler) = reconcilers.find(|reconciler| reconciler.kind() == key.kind) else {
            return;
        };
        let mut workers = self.workers.lock();
        if let Some(request) = workers.get(key) {
            return request.notify_one();
        }
        let request = Arc::new(Notify::new());
        workers.insert(key.clone(), request.clone());
        tokio::spawn(self.clone().work(reconciler.clone(), key.clone(), request));
    }

    /// Starts no more reconciliations, and waits for those under way.
    pub async fn drain(&self) {
        self.under_way.close();
        self.draining.cancel();
        self.under_way.wait().await;
    }

    /// For a wait that a shutdown should not sit out.
    pub async fn unless_draining<T>(&self, waiting: impl Future<Output = T>) -> Option<T> {
        self.draining.run_until_cancelled(waiting).await
    }

    fn namespace_slots(&self, namespace: &str) -> Arc<Semaphore> {
        let mut namespaces = self.namespaces.lock();
        namespaces
            .get(namespace)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let slots = Arc::new(Semaphore::new(self.per_namespace));
                namespaces.retain(|_, slots| slots.strong_count() > 0);
                namespaces.insert(namespace.to_owned(), Arc::downgrade(&slots));
                slots
            })
    }

    async fn work(
        self: Arc<Self>,
        reconciler: Arc<dyn Reconciler>,
        key: Key,
        request: Arc<Notify>,
    ) {
        let namespace_slots = self.namespace_slots(&key.namespace);
        let mut streaks = Streaks::default();
        loop {
            let turn = Turn::take([
                namespace_slots.clone(),
                self.running.clone(),
                self.slots.clone(),
            ])
            .await;
            let under_way = self.under_way.token();
            if self.under_way.is_closed() {
                return;
            }
            // This reconciliation also answers the requests that came while it waited for a slot.
            if request.notified().now_or_never().is_some() {
                streaks.note_change();
            }
            // Boxed, so that a task which sleeps is small.
            let next = Box::pin(turn.run(self.reconcile(&*reconciler, &key))).await;
            drop(under_way);
            let pause = match streaks.pause_after(next) {
                Some(pause) => pause,
                None => {
                    let mut workers = self.workers.lock();
                    if request.notified().now_or_never().is_none() {
                        workers.remove(&key);
                        return;
                    }
                    Duration::ZERO
                }
            };
            if streaks.is_stuck() {
                tracing::warn!(
                    "{key} keeps changing while it is reconciled, or a watch lags; still trying"
                );
            }
            if timeout(pause, request.notified()).await.is_ok() {
                streaks.note_change();
            }
        }
    }

    async fn reconcile(&self, reconciler: &dyn Reconciler, key: &Key) -> Next {
        let span = tracing::info_span!(
            "reconcile",
            kind = key.kind.name(),
            namespace = key.namespace,
            object = key.name
        );
        let started = Instant::now();
        let outcome = AssertUnwindSafe(reconciler.reconcile(key).instrument(span))
            .catch_unwind()
            .await;
        self.metrics
            .observe_reconciliation(key.kind, started.elapsed());
        outcome.unwrap_or(Next::Backoff(LONGEST_BACKOFF))
    }
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;
    use kube::api::ApiResource;
    use tokio::sync::mpsc;

    use super::*;
    use crate::runtime::Kind;

    /// Fails twenty times in a row, sleeps until an input changes, and then gives `after_change`.
    struct Scripted {
        after_change: Next,
        calls: Mutex<usize>,
        on_call: mpsc::UnboundedSender<usize>,
    }

    const FAILURES: usize = 20;

    #[async_trait]
    impl Reconciler for Scripted {
        fn kind(&self) -> Kind {
            Kind::SECRET
        }

        fn watched_resources(&self) -> Vec<ApiResource> {
            Vec::new()
        }

        async fn start_watches(&self) {}

        async fn reconcile(&self, _: &Key) -> Next {
            let mut calls = self.calls.lock();
            *calls += 1;
            self.on_call.send(*calls).unwrap();
            match *calls {
                ..FAILURES => Next::Backoff(Duration::ZERO),
                FAILURES => Next::Backoff(LONGEST_BACKOFF),
                _ => self.after_change,
            }
        }
    }

    #[tokio::test]
    async fn no_back_off_outlasts_a_change() {
        for after_change in [Next::Again, Next::Backoff(LONGEST_BACKOFF)] {
            let (on_call, mut calls) = mpsc::unbounded_channel();
            let queue = Arc::new(Queue::new(1, Arc::new(Metrics::new())));
            let key = Kind::SECRET.key("team", "shop");
            queue.start(vec![Arc::new(Scripted {
                after_change,
                calls: Mutex::default(),
                on_call,
            })]);
            queue.enqueue(&key);
            while calls.recv().await != Some(FAILURES) {}
            queue.enqueue(&key);
            calls.recv().await;
            assert!(
                timeout(LONGEST_BACKOFF / 20, calls.recv()).await.is_ok(),
                "{after_change:?}"
            );
            queue.drain().await;
        }
    }
}
