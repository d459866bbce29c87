//! Deadlines, retries, and slowing down when a service asks for it.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::Error;

/// Each retry waits this much longer than the one before, and up to half as long again by chance.
const RETRY_STEP: Duration = Duration::from_millis(300);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// For each namespace and service that is being throttled: when to call again, and the last pause.
#[derive(Default)]
pub(crate) struct Backoff(Mutex<HashMap<(String, String), (Instant, Duration)>>);

impl Backoff {
    /// Makes a call within `time_limit`. A throttled call is repeated after a pause that doubles,
    /// and the namespace's other calls to that service wait too. After a transient fault it is
    /// repeated up to `retries` times.
    pub async fn call<T, Attempt: Future<Output = Result<T, Error>>>(
        &self,
        namespace: &str,
        service: &str,
        time_limit: Duration,
        retries: u32,
        attempt: impl Fn() -> Attempt,
    ) -> Result<T, Error> {
        let key = (namespace.to_owned(), service.to_owned());
        let deadline = Instant::now() + time_limit;
        let mut retried = 0;
        loop {
            let paused_until = self.0.lock().get(&key).map(|(until, _)| *until);
            if let Some(until) = paused_until {
                if until >= deadline {
                    let seconds = (until - Instant::now()).as_secs() + 1;
                    return Err(Error::outage(format!(
                        "{service} is throttling requests; backing off for {seconds}s"
                    )));
                }
                sleep_until(until).await;
            }
            let silent =
                || Error::outage(format!("{service} did not answer within {time_limit:?}"));
            let outcome = timeout_at(deadline, attempt())
                .await
                .map_err(|_| silent())?;
            if retried < retries && outcome.as_ref().is_err_and(|error| error.is_transient) {
                retried += 1;
                let retry_at =
                    Instant::now() + (RETRY_STEP * retried).mul_f32(1.0 + fastrand::f32() / 2.0);
                if retry_at < deadline {
                    sleep_until(retry_at).await;
                    continue;
                }
            }
            let mut pauses = self.0.lock();
            let Some(asked) = outcome.as_ref().err().and_then(|error| error.throttled) else {
                pauses.remove(&key);
                return outcome;
            };
            let now = Instant::now();
            pauses.retain(|_, (until, _)| *until + LONGEST_PAUSE > now);
            let pause = pauses
                .get(&key)
                .map_or(FIRST_PAUSE, |(_, last)| *last * 2)
                .max(asked)
                .min(LONGEST_PAUSE);
            pauses.insert(key.clone(), (now + pause, pause));
        }
    }
}
