//! The one Event for a failure, or for a wait that lasts.

use std::time::Duration;

use api::conditions::{Reason, VALUES_DECRYPTED};
use api::{HelmRelease, find_condition};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::helmrelease::object::reconciliation::{Audience, Reconciliation};
use crate::runtime::Failure;
use crate::runtime::kubernetes::conditions::State;
use crate::runtime::kubernetes::events::Tone;
use crate::runtime::kubernetes::names::short_hash;

/// A wait that lasts this long is worth an Event.
const LASTING: Duration = Duration::from_secs(60);

pub(super) fn age(condition: &Condition) -> Duration {
    Timestamp::now()
        .duration_since(condition.last_transition_time.0)
        .try_into()
        .unwrap_or_default()
}

/// How long `ValuesDecrypted` has had this state.
pub(super) fn time_in(release: &HelmRelease, state: State) -> Duration {
    let condition = find_condition(&release.status.conditions, VALUES_DECRYPTED);
    condition
        .filter(|condition| condition.status == state.name())
        .map_or(Duration::ZERO, age)
}

pub(crate) fn is_held_for_long(release: &HelmRelease) -> bool {
    !release.spec.suspend && time_in(release, State::Unknown) >= LASTING
}

/// Sends the Event unless it has been sent. Returns when a wait will have lasted.
///
/// Call it once the status is written, so that a refused write repeats no Event.
pub(crate) fn alert(reconciliation: &Reconciliation, failure: &Failure) -> Option<Duration> {
    if !failure.is_waiting() && is_new_fault(reconciliation, failure) {
        reconciliation.announce(Tone::Error, failure.reason(), failure.message());
        return None;
    }
    tracing::debug!(reason = %failure.reason(), "{}", failure.message());
    if !failure.is_waiting() {
        return None;
    }
    let left = LASTING.saturating_sub(time_in(&reconciliation.latest, State::Unknown));
    if !left.is_zero() {
        return Some(left);
    }
    let id = Reason::ReleaseHeld.to_string();
    if reconciliation.with_memory(|remembered| remembered.alert.replace(id.clone())) != Some(id) {
        let tone = if reconciliation.audience == Audience::Suspended {
            Tone::Info
        } else {
            Tone::Error
        };
        reconciliation.announce(tone, Reason::ReleaseHeld, failure.message());
    }
    None
}

fn is_new_fault(reconciliation: &Reconciliation, failure: &Failure) -> bool {
    // A count of seconds or a line number makes no new fault.
    let words = failure.message().replace(|c: char| c.is_ascii_digit(), "");
    let id = short_hash([failure.reason().to_string().as_str(), &words]);
    match reconciliation.with_memory(|remembered| remembered.alert.replace(id.clone())) {
        Some(sent) => sent != id,
        // After a restart, only the condition tells what was reported.
        None => {
            let before =
                find_condition(&reconciliation.release.status.conditions, VALUES_DECRYPTED);
            !before.is_some_and(|before| {
                before.status == "False" && failure.reason().is_reason_of(before)
            })
        }
    }
}
