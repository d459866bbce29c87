//! What the status says before helm has run.

use api::conditions::{READY, RECONCILING, Reason, STALLED, TEST_SUCCESS};
use api::names::{CONTROLLER_ANNOTATIONS, RECORD_ANNOTATION};

use crate::helmrelease::helm::desired::Desired;
use crate::helmrelease::helm::plan::{Plan, Round, Step, config_digest};
use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::object::record::Record;
use crate::helmrelease::object::requests::{pending_force, pending_reset};
use crate::helmrelease::object::status::Edit;
use crate::helmrelease::reporting::success::Success;
use crate::runtime::Outcome;
use crate::runtime::kubernetes::conditions::State;

/// Also removes what `flux` delivery has bound. It would be out of date if the release went back.
pub(crate) async fn write_record(
    reconciliation: &mut Reconciliation,
    record: &Record,
) -> Outcome<()> {
    let value_of = |name| match name {
        RECORD_ANNOTATION => (name, Some(record.to_json())),
        _ => (name, None),
    };
    reconciliation
        .annotate(|_| CONTROLLER_ANNOTATIONS.map(value_of).into())
        .await
}

/// Records the commit as decrypted, but not yet delivered.
async fn record_undelivered(
    reconciliation: &mut Reconciliation,
    success: &mut Success,
    edit: impl Fn(&mut Edit<'_>),
) -> Outcome<()> {
    let showing = reconciliation.update_status_of_this_spec(|status| {
        success.write(status);
        edit(status);
    });
    showing.await?;
    if success.is_new {
        success.record.delivered = None;
        write_record(reconciliation, &success.record).await?;
    }
    success.conclude(reconciliation).await;
    Ok(())
}

/// `Reconciling` and the last attempt stay as they are, since the next plan reads them.
pub(crate) async fn record_queued(
    reconciliation: &mut Reconciliation,
    success: &mut Success,
) -> Outcome<()> {
    let edit = |edit: &mut Edit<'_>| {
        edit.remove(&[STALLED]);
        edit.set(
            READY,
            State::Unknown,
            Reason::Progressing,
            "Waiting for the Helm actions of other releases",
        );
    };
    record_undelivered(reconciliation, success, edit).await
}

/// Fails as stale if the spec has changed, as by `suspend`.
pub(crate) async fn record_replacing(reconciliation: &mut Reconciliation) -> Outcome<()> {
    let edit = |edit: &mut Edit<'_>| {
        edit.remove(&[STALLED]);
        edit.set(
            READY,
            State::Unknown,
            Reason::Progressing,
            "Running 'uninstall' action",
        );
    };
    reconciliation.update_status_of_this_spec(edit).await
}

/// helm may act on the plan only once this has succeeded.
pub(crate) async fn record_start(
    reconciliation: &mut Reconciliation,
    success: &mut Success,
    plan: Plan,
    desired: &Desired,
    storage_namespace: &str,
) -> Outcome<()> {
    let release = reconciliation.latest.clone();
    let running = if plan.step == Step::Test {
        "test"
    } else {
        plan.action.name()
    };
    let message = format!("Running '{running}' action");
    let edit = |edit: &mut Edit<'_>| {
        let status = &mut *edit.status;
        if plan.round == Round::First {
            status.failures = None;
            status.install_failures = None;
            status.upgrade_failures = None;
        }
        status.storage_namespace = Some(storage_namespace.to_owned());
        status.last_attempted_generation = release.metadata.generation;
        status.last_attempted_revision = Some(desired.chart.version.clone());
        status.last_attempted_config_digest = Some(config_digest(&desired.digest));
        status.last_attempted_release_action = Some(plan.action.name().into());
        if let Some(request) = pending_force(&release) {
            status.last_handled_force_at = Some(request.clone());
        }
        if let Some(request) = pending_reset(&release) {
            status.last_handled_reset_at = Some(request.clone());
        }
        if plan.step != Step::Finish {
            edit.remove(&[STALLED, TEST_SUCCESS]);
            edit.set(RECONCILING, State::True, Reason::Progressing, &message);
            edit.set(READY, State::Unknown, Reason::Progressing, &message);
        }
    };
    record_undelivered(reconciliation, success, edit).await
}
