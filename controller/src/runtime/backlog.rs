//! Writes that can wait until the queue is idle. A commit to a monorepo calls for one on each of its releases.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::Key;
use super::queue::Queue;

/// A queue that is never idle still lets one object through this often.
const LONGEST_WAIT: Duration = Duration::from_millis(200);
const POLL_TIME: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(crate) struct Backlog {
    state: Mutex<State>,
    has_grown: Notify,
}

#[derive(Default)]
struct State {
    order: VecDeque<Key>,
    waiting: HashSet<Key>,
    /// Their turn has come.
    due: HashSet<Key>,
}

impl Backlog {
    /// Whether the object may write now. If not, it is reconciled again when it may.
    pub fn take_turn(&self, key: &Key) -> bool {
        let mut state = self.state.lock();
        if state.due.remove(key) {
            return true;
        }
        if state.waiting.insert(key.clone()) {
            state.order.push_back(key.clone());
            self.has_grown.notify_one();
        }
        false
    }

    /// For an object that is gone.
    pub fn forget(&self, key: &Key) {
        self.state.lock().due.remove(key);
    }

    /// Runs forever.
    pub async fn feed(&self, queue: &Arc<Queue>) {
        loop {
            self.has_grown.notified().await;
            loop {
                let started = Instant::now();
                sleep(POLL_TIME).await;
                while !queue.is_idle() && started.elapsed() < LONGEST_WAIT {
                    sleep(POLL_TIME).await;
                }
                let Some(key) = self.advance() else { break };
                queue.enqueue(&key);
            }
        }
    }

    fn advance(&self) -> Option<Key> {
        let mut state = self.state.lock();
        let key = state.order.pop_front()?;
        state.waiting.remove(&key);
        state.due.insert(key.clone());
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Kind;

    #[test]
    fn an_object_that_asks_again_keeps_its_place() {
        let backlog = Backlog::default();
        let [first, second] = ["first", "second"].map(|name| Kind::HelmRelease.key("team", name));
        assert!([&first, &second, &second, &first].iter().all(|key| !backlog.take_turn(key)));
        assert_eq!(backlog.advance().as_ref(), Some(&first));
        assert!(!backlog.take_turn(&second) && backlog.take_turn(&first));
        assert_eq!([backlog.advance(), backlog.advance()], [Some(second), None]);
    }
}
