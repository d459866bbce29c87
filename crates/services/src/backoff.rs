//! Deadlines, and slowing down when a service asks for it.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::Scope;
use crate::keys::KeyError;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// For each namespace and service that is being throttled: when to call again, and the last pause.
#[derive(Default)]
pub(super) struct Backoff(Mutex<HashMap<(String, String), (Instant, Duration)>>);

impl Scope {
    /// Makes a call within the deadline. A throttled call is repeated after a pause that doubles, and
    /// the tenant's other calls to that service wait too.
    pub async fn call<T, Attempt: Future<Output = Result<T, KeyError>>>(
        &self,
        service: &str,
        attempt: impl Fn() -> Attempt,
    ) -> Result<T, KeyError> {
        let (pauses, key) = (&self.remote.backoff.0, (self.namespace.to_string(), service.to_owned()));
        let deadline = Instant::now() + self.config().deadline;
        loop {
            let paused_until = pauses.lock().get(&key).map(|(until, _)| *until);
            if let Some(until) = paused_until {
                if until >= deadline {
                    let seconds = (until - Instant::now()).as_secs() + 1;
                    return Err(KeyError::new(format!("{service} is throttling requests; backing off for {seconds}s")));
                }
                sleep_until(until).await;
            }
            let silent = || KeyError::new(format!("{service} did not answer within {:?}", self.config().deadline));
            let outcome = timeout_at(deadline, attempt()).await.map_err(|_| silent())?;
            let mut pauses = pauses.lock();
            let Some(asked) = outcome.as_ref().err().and_then(|error| error.throttled) else {
                pauses.remove(&key);
                return outcome;
            };
            let now = Instant::now();
            pauses.retain(|_, (until, _)| *until + LONGEST_PAUSE > now);
            let pause = pauses.get(&key).map_or(FIRST_PAUSE, |(_, last)| *last * 2).max(asked).min(LONGEST_PAUSE);
            pauses.insert(key.clone(), (now + pause, pause));
        }
    }
}
