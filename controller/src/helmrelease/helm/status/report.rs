//! Shows a failure in Flux's conditions.

use std::time::Duration;

use api::conditions::{
    READY, RECONCILING, RELEASED, Reason, STALLED, TEST_SUCCESS, VALUES_DECRYPTED,
};
use api::find_condition;

use crate::helmrelease::object::reconciliation::{Audience, Reconciliation};
use crate::helmrelease::object::requests::acknowledge_request;
use crate::helmrelease::object::status::Edit;
use crate::helmrelease::reporting::alerts::alert;
use crate::helmrelease::reporting::stall::Stall;
use crate::runtime::kubernetes::conditions::State;
use crate::runtime::kubernetes::events::Tone;
use crate::runtime::{Failure, Outcome};

/// Returns how soon the report has to be reviewed, if it has.
pub(crate) async fn report(
    reconciliation: &mut Reconciliation,
    failure: &Failure,
) -> Outcome<Option<Duration>> {
    if is_about_values(failure) {
        return report_hold(reconciliation, failure).await;
    }
    report_release(reconciliation, failure).await.map(|()| None)
}

/// The values are not there, and so helm is not run.
async fn report_hold(
    reconciliation: &mut Reconciliation,
    failure: &Failure,
) -> Outcome<Option<Duration>> {
    let release = reconciliation.latest.clone();
    let awaits_published_commit = reconciliation.audience
        == Audience::BlockedHealthCheck {
            is_for_published_commit: true,
        };
    if awaits_published_commit && release.is_ready() {
        // The health check is about the commit that is released.
        return Ok(None);
    }
    let stall = match failure {
        Failure::Stalled(_) => Stall::YES,
        _ => Stall::decide(reconciliation, failure),
    };
    let writing = reconciliation.update_status_of_this_spec(|edit| {
        edit.set_failure(VALUES_DECRYPTED, failure);
        // The other conditions are then helm-controller's.
        if failure.reason() == Reason::ControllerConflict {
            return;
        }
        // `flux reconcile` takes False for the final word, so a wait is not reported as that.
        edit.set_failure(READY, failure);
        mark_retrying(edit);
        stall.write(&release, failure, edit);
        edit.status.observed_generation = release.metadata.generation;
        acknowledge_request(&release, edit);
    });
    writing.await?;
    let alert_due_in = alert(reconciliation, failure);
    Ok([stall.review_after, alert_due_in]
        .into_iter()
        .flatten()
        .min())
}

async fn report_release(reconciliation: &mut Reconciliation, failure: &Failure) -> Outcome<()> {
    let release = reconciliation.release.clone();
    let is_given_up = failure.reason() == Reason::RetriesExceeded;
    let known = find_condition(
        &reconciliation.status().conditions,
        if is_given_up { STALLED } else { READY },
    );
    let is_news = known.is_none_or(|known| {
        !failure.reason().is_reason_of(known) || !failure.message().starts_with(&known.message)
    });
    let writing = reconciliation.update_status(|edit| {
        let mut causes = [RELEASED, TEST_SUCCESS]
            .into_iter()
            .filter_map(|type_| find_condition(&edit.status.conditions, type_));
        match causes
            .find(|cause| is_given_up && cause.status == "False")
            .cloned()
        {
            Some(cause) => edit.set(READY, State::False, &cause.reason, &cause.message),
            None => edit.set(READY, State::False, failure.reason(), failure.message()),
        }
        if matches!(failure, Failure::Stalled(_)) {
            edit.remove(&[RECONCILING]);
            edit.set(STALLED, State::True, failure.reason(), failure.message());
        } else {
            edit.remove(&[STALLED]);
            mark_retrying(edit);
        }
        edit.status.observed_generation = release.metadata.generation;
        acknowledge_request(&release, edit);
    });
    writing.await?;
    if is_news {
        let tone = if failure.is_waiting() {
            Tone::Info
        } else {
            Tone::Error
        };
        reconciliation.announce(tone, failure.reason(), failure.message());
    }
    Ok(())
}

fn mark_retrying(edit: &mut Edit<'_>) {
    edit.set(
        RECONCILING,
        State::True,
        Reason::ProgressingWithRetry,
        "the last reconciliation did not finish; another follows",
    );
}

/// Otherwise it comes from helm's own work or its preconditions, and says nothing against the
/// values.
fn is_about_values(failure: &Failure) -> bool {
    !matches!(
        failure.reason(),
        Reason::InstallFailed
            | Reason::UpgradeFailed
            | Reason::TestFailed
            | Reason::UninstallFailed
            | Reason::RetriesExceeded
            | Reason::DependencyNotReady
            | Reason::UnsupportedField
            | Reason::ApiError
    )
}
