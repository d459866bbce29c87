//! What a release that fails or waits tells a Kustomization, the flux CLI and an alert. Both deliveries share this.

use std::time::Duration;

use api::conditions::{RECONCILING, STALLED, VALUES_DECRYPTED, reason};
use api::names::RECONCILE_ANNOTATION;
use api::{HelmRelease, find_condition};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;

use super::kustomization::Progress;
use super::reconciliation::Reconciliation;
use super::status::{Edit, state_of};
use crate::runtime::conditions::State;
use crate::runtime::events::Tone;
use crate::runtime::names::stable_hash;
use crate::runtime::{Failure, Severity};

/// A wait that lasts this long is worth an Event.
const LASTING: Duration = Duration::from_secs(60);
/// A failure may still pass by itself for this long. A health check looks every five seconds.
const GRACE: Duration = Duration::from_secs(2);
/// The flux CLI looks every two seconds.
const ANSWER_TIME: Duration = Duration::from_secs(6);

fn age(condition: &Condition) -> Duration {
    Timestamp::now().duration_since(condition.last_transition_time.0).try_into().unwrap_or_default()
}

/// How long `ValuesDecrypted` has had this state.
fn time_in(release: &HelmRelease, state: State) -> Duration {
    let condition = find_condition(&release.status.conditions, VALUES_DECRYPTED);
    condition.filter(|condition| condition.status == state.name()).map_or(Duration::ZERO, age)
}

pub(super) fn is_held_for_long(release: &HelmRelease) -> bool {
    !release.spec.suspend && time_in(release, State::Unknown) >= LASTING
}

pub(super) fn is_awaited_by_health_check(reconciliation: &Reconciliation) -> bool {
    reconciliation.applier.as_ref().is_some_and(|kustomization| Progress::of(kustomization).is_checking_health())
}

/// Whether to set `Stalled`, and when to decide again.
pub(super) struct Stall {
    pub is_stalled: bool,
    pub review_after: Option<Duration>,
}

impl Stall {
    pub const NO: Self = Self { is_stalled: false, review_after: None };

    /// `Stalled` makes a health check or `flux reconcile` fail at once, with our message, and not at its timeout. It is
    /// set only while one of them waits: left standing, it would also fail the health check of the commit with the fix.
    pub fn decide(reconciliation: &Reconciliation, failure: &Failure) -> Self {
        let release = &reconciliation.latest;
        if failure.severity == Severity::Wait && failure.reason != reason::REVISION_SUPERSEDED {
            return Self::NO;
        }
        if is_awaited_by_health_check(reconciliation) {
            let left = GRACE.saturating_sub(time_in(release, state_of(failure)));
            return Self { is_stalled: left.is_zero(), review_after: (!left.is_zero()).then_some(left) };
        }
        let is_applying = reconciliation.applier.as_ref().is_some_and(|applier| Progress::of(applier).is_applying());
        let request = release.annotations().get(RECONCILE_ANNOTATION);
        let is_asked = request
            .is_some_and(|request| Some(request) != release.status.last_handled_reconcile_at.as_ref())
            || release.status.observed_generation != release.metadata.generation;
        let answering =
            find_condition(&release.status.conditions, STALLED).filter(|stalled| stalled.reason == failure.reason);
        let left = if is_asked {
            ANSWER_TIME
        } else {
            answering.map_or(Duration::ZERO, |since| ANSWER_TIME.saturating_sub(age(since)))
        };
        if is_applying || left.is_zero() { Self::NO } else { Self { is_stalled: true, review_after: Some(left) } }
    }

    pub fn write(&self, release: &HelmRelease, failure: &Failure, edit: &mut Edit<'_>) {
        if !self.is_stalled {
            return edit.remove(&[STALLED]);
        }
        // Those who wait go by these too.
        edit.status.observed_generation = release.metadata.generation;
        if let Some(request) = release.annotations().get(RECONCILE_ANNOTATION) {
            edit.status.last_handled_reconcile_at = Some(request.clone());
        }
        edit.remove(&[RECONCILING]);
        edit.set(STALLED, State::True, failure.reason, &failure.message);
    }
}

/// The one Event for a failure, or for a wait that lasts.
pub(super) struct Alert {
    /// As `status.encryptedValues.lastAlert` has it. `None` if there is nothing to send.
    id: Option<String>,
    /// When a wait will have lasted.
    pub due_in: Option<Duration>,
}

impl Alert {
    pub fn decide(reconciliation: &Reconciliation, failure: &Failure) -> Self {
        let id = if failure.severity == Severity::Wait {
            let left = LASTING.saturating_sub(time_in(&reconciliation.latest, State::Unknown));
            if !left.is_zero() {
                return Self { id: None, due_in: Some(left) };
            }
            reason::RELEASE_HELD.to_owned()
        } else {
            // A count of seconds or a line number makes no new fault.
            let words = failure.message.replace(|c: char| c.is_ascii_digit(), "");
            format!("{}-{:.12}", failure.reason, stable_hash([words.as_str()]))
        };
        Self { id: Some(id).filter(|id| reconciliation.ours().last_alert.as_ref() != Some(id)), due_in: None }
    }

    pub fn write(&self, edit: &mut Edit<'_>) {
        if self.id.is_some() {
            edit.ours().last_alert = self.id.clone();
        }
    }

    /// Call it once the status is written, so that a refused write repeats no Event.
    pub fn send(&self, reconciliation: &Reconciliation, failure: &Failure) {
        if self.id.is_none() {
            return tracing::debug!(reason = failure.reason, "{}", failure.message);
        }
        if failure.severity != Severity::Wait {
            return reconciliation.announce(Tone::Error, failure.reason, &failure.message);
        }
        let is_intended = reconciliation.applier.as_ref().is_some_and(|kustomization| kustomization.spec.suspend);
        reconciliation.announce(
            if is_intended { Tone::Info } else { Tone::Error },
            reason::RELEASE_HELD,
            &failure.message,
        );
    }
}
