//! Shows a failure in Flux's conditions.

use std::time::Duration;

use api::conditions::{READY, RECONCILING, RELEASED, STALLED, TEST_SUCCESS, reason};
use api::find_condition;

use super::requests::acknowledge_request;
use crate::Delivery;
use crate::helmrelease::hold::{Alert, Stall, is_awaited_by_health_check};
use crate::helmrelease::reconciliation::Reconciliation;
use crate::helmrelease::status::{Edit, state_of};
use crate::runtime::conditions::State;
use crate::runtime::events::Tone;
use crate::runtime::{Failure, Outcome, Severity};

/// Returns how soon the report has to be reviewed, if it has.
pub(crate) async fn report(reconciliation: &mut Reconciliation, failure: &Failure) -> Outcome<Option<Duration>> {
    let is_about_values = !is_about_release(failure)
        && ![reason::DEPENDENCY_NOT_READY, reason::UNSUPPORTED_FIELD, reason::API_ERROR].contains(&failure.reason);
    if is_about_values {
        return report_hold(reconciliation, failure).await;
    }
    report_release(reconciliation, failure).await.map(|()| None)
}

/// The values are not there, and so helm is not run.
async fn report_hold(reconciliation: &mut Reconciliation, failure: &Failure) -> Outcome<Option<Duration>> {
    let release = reconciliation.latest.clone();
    let applied = reconciliation.commit.as_ref().map(|commit| &commit.revision);
    let is_released = release.is_ready() && reconciliation.ours().published_revision.as_ref() == applied;
    if failure.reason == reason::REVISION_SUPERSEDED && is_released && is_awaited_by_health_check(reconciliation) {
        // The health check is about the commit that is released.
        return Ok(None);
    }
    let stall = match failure.severity {
        Severity::Stall => Stall { is_stalled: true, review_after: None },
        _ => Stall::decide(reconciliation, failure),
    };
    let alert = Alert::decide(reconciliation, failure);
    let writing = reconciliation.update_status_of_this_spec(|edit| {
        edit.fail_decryption(Delivery::Helm, failure);
        alert.write(edit);
        // The other conditions are then helm-controller's.
        if failure.reason == reason::CONTROLLER_CONFLICT {
            return;
        }
        // `flux reconcile` takes False for the final word, so a wait is not reported as that.
        edit.set(READY, state_of(failure), failure.reason, &failure.message);
        mark_retrying(edit);
        stall.write(&release, failure, edit);
        edit.status.observed_generation = release.metadata.generation;
        acknowledge_request(&release, edit);
    });
    writing.await?;
    alert.send(reconciliation, failure);
    Ok([stall.review_after, alert.due_in].into_iter().flatten().min())
}

async fn report_release(reconciliation: &mut Reconciliation, failure: &Failure) -> Outcome<()> {
    let release = reconciliation.release.clone();
    let is_given_up = failure.reason == reason::RETRIES_EXCEEDED;
    let known = find_condition(&reconciliation.status().conditions, if is_given_up { STALLED } else { READY });
    let is_news =
        known.is_none_or(|known| known.reason != failure.reason || !failure.message.starts_with(&known.message));
    let writing = reconciliation.update_status(|edit| {
        edit.ours().delivery = Some(Delivery::Helm.name().into());
        let mut causes =
            [RELEASED, TEST_SUCCESS].into_iter().filter_map(|type_| find_condition(&edit.status.conditions, type_));
        match causes.find(|cause| is_given_up && cause.status == "False").cloned() {
            Some(cause) => edit.set(READY, State::False, &cause.reason, &cause.message),
            None => edit.set(READY, State::False, failure.reason, &failure.message),
        }
        if failure.severity == Severity::Stall {
            edit.remove(&[RECONCILING]);
            edit.set(STALLED, State::True, failure.reason, &failure.message);
        } else {
            edit.remove(&[STALLED]);
            mark_retrying(edit);
        }
        edit.status.observed_generation = release.metadata.generation;
        acknowledge_request(&release, edit);
    });
    writing.await?;
    if is_news {
        let tone = if failure.severity == Severity::Wait { Tone::Info } else { Tone::Error };
        reconciliation.announce(tone, failure.reason, &failure.message);
    }
    Ok(())
}

fn mark_retrying(edit: &mut Edit<'_>) {
    edit.set(
        RECONCILING,
        State::True,
        reason::PROGRESSING_WITH_RETRY,
        "the last reconciliation did not finish; another follows",
    );
}

/// Whether a failure comes from helm's own work, and so says nothing against the values.
fn is_about_release(failure: &Failure) -> bool {
    use reason::{INSTALL_FAILED, RETRIES_EXCEEDED, TEST_FAILED, UNINSTALL_FAILED, UPGRADE_FAILED};
    [INSTALL_FAILED, UPGRADE_FAILED, TEST_FAILED, UNINSTALL_FAILED, RETRIES_EXCEEDED].contains(&failure.reason)
}
