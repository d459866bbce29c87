//! Holds a release that fails or waits, and shows why in `Ready`. The gate keeps helm-controller
//! from replacing that, and from starting on a spec that we have not bound.

use std::time::Duration;

use api::conditions::{
    READY, RECONCILING, RELEASED, Reason, STALLED, TEST_SUCCESS, VALUES_DECRYPTED,
};
use api::names::OVERRIDE_ANNOTATION;
use api::{HelmRelease, find_condition, is_condition_false, is_condition_true};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use release::HelmStatus;

use super::gate;
use crate::helmrelease::object::reconciliation::{Audience, Reconciliation};
use crate::helmrelease::object::status::state_of;
use crate::helmrelease::reporting::alerts::alert;
use crate::helmrelease::reporting::stall::Stall;
use crate::runtime::kubernetes::conditions::State;
use crate::runtime::kubernetes::events::Tone;
use crate::runtime::{Failure, Outcome};

/// How far helm-controller has come with the values that were bound last.
enum Progress {
    /// Its condition `Released`.
    Released(Condition),
    UnderWay,
    /// It has failed, or was never admitted.
    NotReleased,
}

/// Returns how soon the report has to be reviewed, if it has.
pub(crate) async fn report(
    reconciliation: &mut Reconciliation,
    failure: &Failure,
) -> Outcome<Option<Duration>> {
    // A refusal of this write is reported below all the same, with the failure itself.
    let closing = reconciliation.annotate(gate::closing).await;
    let release = reconciliation.latest.clone();
    let is_overridden = gate::is_overridden(&release) && release.spec.uses_our_fields();
    let leaves_ready_alone =
        is_overridden || release.spec.suspend || release.metadata.deletion_timestamp.is_some();
    // A newer chart keeps helm-controller from ever reporting on the commit that a health check
    // waits for.
    let progress = match reconciliation.audience {
        Audience::BlockedHealthCheck {
            is_for_published_commit: true,
        } => progress(&release),
        _ => Progress::NotReleased,
    };
    let stall = match progress {
        Progress::NotReleased if !leaves_ready_alone => Stall::decide(reconciliation, failure),
        _ => Stall::NO,
    };
    let override_notice = format!(
        "{OVERRIDE_ANNOTATION} is in force, so changes are released with the last good values"
    );
    let message = if is_overridden {
        format!("{override_notice}; {}", failure.message())
    } else {
        failure.message().to_owned()
    };
    let shown = find_condition(&release.status.conditions, VALUES_DECRYPTED);
    let was_notice_shown = shown.is_some_and(|shown| shown.message.starts_with(&override_notice));

    let writing = reconciliation.update_status_of_this_spec(|edit| {
        edit.set(
            VALUES_DECRYPTED,
            state_of(failure),
            failure.reason(),
            &message,
        );
        if leaves_ready_alone {
            return;
        }
        if let Progress::Released(released) = &progress {
            edit.status.observed_generation = release.metadata.generation;
            edit.remove(&[RECONCILING, STALLED]);
            edit.set(READY, State::True, &released.reason, &released.message);
        } else {
            edit.set_failure(READY, failure);
            stall.write(&release, failure, edit);
        }
    });
    writing.await?;
    if is_overridden && !was_notice_shown {
        reconciliation.announce(Tone::Error, Reason::ValuesWarning, &override_notice);
    }
    let alert_due_in = alert(reconciliation, failure);
    closing?;
    Ok([stall.review_after, alert_due_in]
        .into_iter()
        .flatten()
        .min())
}

fn progress(release: &HelmRelease) -> Progress {
    let status = &release.status;
    let needs_tests = release.spec.test.enable && !release.spec.test.ignore_failures;
    let has_failed_tests = needs_tests && is_condition_false(&status.conditions, TEST_SUCCESS);
    let has_failed = has_failed_tests || status.failures.is_some_and(|count| count > 0);
    if has_failed || !gate::is_binding_used(release) {
        return Progress::NotReleased;
    }
    let is_deployed = status.history.first().is_some_and(|last| {
        HelmStatus::from_name(&last.status) == HelmStatus::Deployed
            && Some(&last.chart_version) == status.last_attempted_revision.as_ref()
            && Some(&last.config_digest) == status.last_attempted_config_digest.as_ref()
    });
    let is_tested = !needs_tests || is_condition_true(&status.conditions, TEST_SUCCESS);
    match find_condition(&status.conditions, RELEASED) {
        Some(released) if released.status == "True" && is_deployed && is_tested => {
            Progress::Released(released.clone())
        }
        _ => Progress::UnderWay,
    }
}
