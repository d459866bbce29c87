//! Shows a failure in Flux's conditions.

use api::conditions::{READY, RECONCILING, STALLED, reason};

use super::requests::acknowledge_request;
use crate::Delivery;
use crate::helmrelease::reconciliation::Reconciliation;
use crate::runtime::conditions::State;
use crate::runtime::{Failure, Outcome, Severity};

pub(crate) async fn report(reconciliation: &mut Reconciliation, failure: &Failure) -> Outcome<()> {
    let release = reconciliation.release.clone();
    let is_given_up = failure.reason == reason::RETRIES_EXCEEDED;
    reconciliation.announce_failure(if is_given_up { STALLED } else { READY }, failure);
    let is_about_values = !is_about_release(failure)
        && ![reason::DEPENDENCY_NOT_READY, reason::UNSUPPORTED_FIELD, reason::API_ERROR].contains(&failure.reason);
    reconciliation
        .update_status(|edit| {
            if is_about_values {
                edit.fail_decryption(Delivery::Helm, failure);
            }
            edit.ours().delivery = Some(Delivery::Helm.name().into());
            let conditions = &edit.status.conditions;
            let mut causes = [api::conditions::RELEASED, api::conditions::TEST_SUCCESS]
                .into_iter()
                .filter_map(|type_| api::find_condition(conditions, type_));
            match causes.find(|cause| is_given_up && cause.status == "False").cloned() {
                Some(cause) => edit.set(READY, State::False, &cause.reason, &cause.message),
                // `flux reconcile` takes False for the final word, so a source that is catching up is not reported as that.
                None if failure.severity == Severity::Wait && failure.reason == reason::SOURCE_NOT_READY => {
                    edit.set(READY, State::Unknown, failure.reason, &failure.message);
                }
                None => edit.set(READY, State::False, failure.reason, &failure.message),
            }
            if failure.severity == Severity::Stall {
                edit.remove(&[RECONCILING]);
                edit.set(STALLED, State::True, failure.reason, &failure.message);
            } else {
                edit.remove(&[STALLED]);
                edit.set(
                    RECONCILING,
                    State::True,
                    reason::PROGRESSING_WITH_RETRY,
                    "the last reconciliation did not finish; another follows",
                );
            }
            edit.status.observed_generation = release.metadata.generation;
            acknowledge_request(&release, edit);
        })
        .await
}

/// Whether a failure comes from helm's own work, and so says nothing against the values.
fn is_about_release(failure: &Failure) -> bool {
    use reason::{INSTALL_FAILED, RETRIES_EXCEEDED, TEST_FAILED, UNINSTALL_FAILED, UPGRADE_FAILED};
    [INSTALL_FAILED, UPGRADE_FAILED, TEST_FAILED, UNINSTALL_FAILED, RETRIES_EXCEEDED].contains(&failure.reason)
}
