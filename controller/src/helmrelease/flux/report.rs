//! Holds a release that fails or waits, and shows why in `Ready`. The chart's policies keep helm-controller from
//! replacing that, and from starting on a spec that we have not bound.

use std::time::Duration;

use api::conditions::{READY, RECONCILING, RELEASED, STALLED, TEST_SUCCESS, VALUES_DECRYPTED, reason};
use api::{HelmRelease, Status, find_condition, is_condition_false, is_condition_true};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use release::HelmStatus;

use super::binding::{is_gate_open, is_overridden};
use crate::Delivery;
use crate::helmrelease::hold::{Alert, Stall, is_awaited_by_health_check};
use crate::helmrelease::reconciliation::Reconciliation;
use crate::helmrelease::status::state_of;
use crate::runtime::conditions::State;
use crate::runtime::names::random_hex;
use crate::runtime::{Failure, Outcome};

/// How far helm-controller has come with the bound spec and values.
enum Bound {
    /// Its condition `Released`.
    Released(Condition),
    UnderWay,
    /// It has failed, or was never admitted.
    NotReleased,
}

/// Returns how soon the report has to be reviewed, if it has.
pub(crate) async fn report(reconciliation: &mut Reconciliation, failure: &Failure) -> Outcome<Option<Duration>> {
    let release = reconciliation.latest.clone();
    let leaves_ready_alone =
        is_overridden(&release) || release.spec.suspend || release.metadata.deletion_timestamp.is_some();
    // A newer chart keeps helm-controller from ever reporting on the commit that a health check waits for.
    let is_overtaken = failure.reason == reason::REVISION_SUPERSEDED && is_awaited_by_health_check(reconciliation);
    let bound = if is_overtaken { bound(reconciliation) } else { Bound::NotReleased };
    let stall = match bound {
        Bound::NotReleased if !leaves_ready_alone => Stall::decide(reconciliation, failure),
        _ => Stall::NO,
    };
    let alert = Alert::decide(reconciliation, failure);
    // A token that no binding has closes the gate. A ConfigMap can change with no new generation.
    let closing_token = is_gate_open(&release).then(random_hex::<16>);
    let writing = reconciliation.update_status_of_this_spec(|edit| {
        edit.fail_decryption(Delivery::Flux, failure);
        alert.write(edit);
        if closing_token.is_some() {
            edit.ours().token = closing_token.clone();
        }
        if leaves_ready_alone {
            return;
        }
        if let Bound::Released(released) = &bound {
            edit.status.observed_generation = release.metadata.generation;
            edit.remove(&[RECONCILING, STALLED]);
            edit.set(READY, State::True, &released.reason, &released.message);
        } else {
            edit.set(READY, state_of(failure), failure.reason, &failure.message);
            stall.write(&release, failure, edit);
        }
    });
    writing.await?;
    alert.send(reconciliation, failure);
    Ok([stall.review_after, alert.due_in].into_iter().flatten().min())
}

fn bound(reconciliation: &Reconciliation) -> Bound {
    let release: &HelmRelease = &reconciliation.latest;
    let status = &release.status;
    let applied = reconciliation.commit.as_ref().map(|commit| &commit.revision);
    let is_of_applied_commit = reconciliation.ours().published_revision.as_ref() == applied;
    if !is_of_applied_commit || status.last_attempted_generation != release.metadata.generation {
        return Bound::NotReleased;
    }
    let last = status.history.first().filter(|last| {
        Some(&last.chart_version) == status.last_attempted_revision.as_ref()
            && Some(&last.config_digest) == status.last_attempted_config_digest.as_ref()
    });
    let needs_tests = release.spec.test.enable && !release.spec.test.ignore_failures;
    if status.failures.is_some_and(|count| count > 0)
        || (needs_tests && is_condition_false(&status.conditions, TEST_SUCCESS))
    {
        return Bound::NotReleased;
    }
    let is_deployed = last.is_some_and(|last| HelmStatus::from_name(&last.status) == HelmStatus::Deployed);
    let is_tested = !needs_tests || is_condition_true(&status.conditions, TEST_SUCCESS);
    match find_condition(&status.conditions, RELEASED) {
        Some(released) if released.status == "True" && is_deployed && is_tested => Bound::Released(released.clone()),
        _ => Bound::UnderWay,
    }
}

/// Whether `Ready` is a copy of `ValuesDecrypted`. The policy `flux-sops-gate` tells in the same way.
pub(super) fn is_ready_ours(status: &Status) -> bool {
    let message = |type_| find_condition(&status.conditions, type_).map(|condition| &condition.message);
    message(READY).is_some() && message(READY) == message(VALUES_DECRYPTED)
}
