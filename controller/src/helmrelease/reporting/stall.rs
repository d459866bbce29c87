//! When a held release sets `Stalled`.
//!
//! `Stalled` makes a health check or `flux reconcile` fail at once, with our message, and not at
//! its timeout. It is set only while one of them waits: left standing, it would also fail the
//! health check of the commit with the fix.

use std::time::Duration;

use api::conditions::{RECONCILING, STALLED, VALUES_DECRYPTED};
use api::names::{OWN_REQUEST_PREFIX, RECONCILE_ANNOTATION};
use api::{HelmRelease, find_condition};
use kube::ResourceExt;

use super::alerts::{age, time_in};
use crate::helmrelease::object::reconciliation::{Audience, Reconciliation};
use crate::helmrelease::object::status::{Edit, state_of};
use crate::runtime::Failure;
use crate::runtime::kubernetes::conditions::State;

/// A failure may still pass by itself for this long. A health check looks every five seconds.
const GRACE: Duration = Duration::from_secs(2);
/// The flux CLI looks every two seconds.
const ANSWER_TIME: Duration = Duration::from_secs(6);

/// Whether to set `Stalled`, and when to decide again.
pub(crate) struct Stall {
    pub is_stalled: bool,
    pub review_after: Option<Duration>,
}

impl Stall {
    pub const NO: Self = Self {
        is_stalled: false,
        review_after: None,
    };
    pub const YES: Self = Self {
        is_stalled: true,
        review_after: None,
    };

    pub fn decide(reconciliation: &Reconciliation, failure: &Failure) -> Self {
        let release = &reconciliation.latest;
        match reconciliation.audience {
            Audience::BlockedHealthCheck { .. } => Self::after_grace(release, failure),
            _ if failure.is_waiting() => Self::NO,
            Audience::HealthCheck => Self::after_grace(release, failure),
            Audience::Applying => Self::NO,
            Audience::Nobody | Audience::Suspended => Self::for_flux_cli(release, failure),
        }
    }

    fn after_grace(release: &HelmRelease, failure: &Failure) -> Self {
        let left = GRACE.saturating_sub(time_in(release, state_of(failure)));
        if left.is_zero() {
            Self::YES
        } else {
            Self {
                is_stalled: false,
                review_after: Some(left),
            }
        }
    }

    fn for_flux_cli(release: &HelmRelease, failure: &Failure) -> Self {
        let status = &release.status;
        let is_requested = users_request(release)
            .is_some_and(|request| Some(request) != status.last_handled_reconcile_at.as_ref());
        // `flux resume` changes the spec.
        let reported_for = find_condition(&status.conditions, VALUES_DECRYPTED)
            .and_then(|ours| ours.observed_generation);
        let is_new_spec = reported_for != release.metadata.generation;
        let answer = find_condition(&status.conditions, STALLED)
            .filter(|stalled| failure.reason().is_reason_of(stalled));
        let left = if is_requested || is_new_spec {
            ANSWER_TIME
        } else {
            answer.map_or(Duration::ZERO, |since| {
                ANSWER_TIME.saturating_sub(age(since))
            })
        };
        if left.is_zero() {
            Self::NO
        } else {
            Self {
                is_stalled: true,
                review_after: Some(left),
            }
        }
    }

    pub fn write(&self, release: &HelmRelease, failure: &Failure, edit: &mut Edit<'_>) {
        if !self.is_stalled {
            return edit.remove(&[STALLED]);
        }
        // Those who wait ignore `Stalled` while this field is behind. But helm-controller takes the
        // present generation in it to mean that it has released the `postRenderers`, so it is
        // removed.
        edit.status
            .observed_generation
            .take_if(|observed| Some(*observed) != release.metadata.generation);
        if let Some(request) = users_request(release) {
            edit.status.last_handled_reconcile_at = Some(request.clone());
        }
        edit.remove(&[RECONCILING]);
        edit.set(STALLED, State::True, failure.reason(), failure.message());
    }
}

fn users_request(release: &HelmRelease) -> Option<&String> {
    release
        .annotations()
        .get(RECONCILE_ANNOTATION)
        .filter(|request| !request.starts_with(OWN_REQUEST_PREFIX))
}
