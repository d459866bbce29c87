//! Where messages for the user go while a command runs.

use std::pin::pin;
use std::time::Duration;

use values::mask::Mask;

/// A step that takes longer says what it is doing.
const QUIET_TIME: Duration = Duration::from_secs(2);

pub trait Console: Sync {
    fn note(&self, message: &str);

    fn warning(&self, message: &str);

    /// Only of use to a person who is waiting.
    fn progress(&self, doing: &str);

    /// From now on, no message may show these secrets, nor may the error that ends the command.
    fn hide(&self, secrets: Mask);
}

/// Awaits a step, and reports it if it takes a while.
pub async fn slow<T>(console: &dyn Console, doing: &str, step: impl Future<Output = T>) -> T {
    let mut step = pin!(step);
    if let Ok(outcome) = tokio::time::timeout(QUIET_TIME, &mut step).await {
        return outcome;
    }
    console.progress(doing);
    step.await
}
