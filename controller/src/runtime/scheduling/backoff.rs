//! How long an object rests after a reconciliation.

use std::time::Duration;

use crate::runtime::Next;

const FIRST_BACKOFF: Duration = Duration::from_millis(750);
pub(crate) const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
const FIRST_PAUSE_WHEN_STALE: Duration = Duration::from_millis(10);
/// Short enough that a Vault lease is still renewed in time.
const LONGEST_PAUSE_WHEN_STALE: Duration = Duration::from_secs(1);
/// Each time this many reads in a row were stale, the log says so.
const STALE_READS_PER_WARNING: u32 = 30;

/// How many reconciliations of one object in a row have ended badly.
#[derive(Default)]
pub(crate) struct Streaks {
    failures: u32,
    stale_reads: u32,
}

impl Streaks {
    /// A changed input may be the fix, so earlier failures no longer count.
    pub fn note_change(&mut self) {
        self.failures = 0;
    }

    /// `None` if the object needs no further reconciliation.
    pub fn pause_after(&mut self, next: Next) -> Option<Duration> {
        let Self {
            failures,
            stale_reads,
        } = std::mem::take(self);
        match next {
            Next::Never => None,
            Next::After(pause) => Some(pause),
            Next::Backoff(longest) => {
                self.failures = failures + 1;
                Some(
                    doubled(FIRST_BACKOFF, failures)
                        .min(LONGEST_BACKOFF)
                        .min(longest),
                )
            }
            Next::Again => {
                *self = Self {
                    failures,
                    stale_reads: stale_reads + 1,
                };
                Some(doubled(FIRST_PAUSE_WHEN_STALE, stale_reads).min(LONGEST_PAUSE_WHEN_STALE))
            }
        }
    }

    pub fn is_stuck(&self) -> bool {
        self.stale_reads > 0 && self.stale_reads.is_multiple_of(STALE_READS_PER_WARNING)
    }
}

fn doubled(first: Duration, times: u32) -> Duration {
    first.saturating_mul(1 << times.min(16))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stale_reads_never_wait_long_and_are_reported() {
        let mut streaks = Streaks::default();
        let mut warnings = 0;
        for _ in 0..2 * STALE_READS_PER_WARNING {
            assert!(streaks.pause_after(Next::Again).unwrap() <= LONGEST_PAUSE_WHEN_STALE);
            warnings += u32::from(streaks.is_stuck());
        }
        assert_eq!(warnings, 2);
        assert_eq!(
            streaks.pause_after(Next::Backoff(LONGEST_BACKOFF)),
            Some(FIRST_BACKOFF)
        );
    }
}
