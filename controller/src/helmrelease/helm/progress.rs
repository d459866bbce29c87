//! What the status says before helm has run.

use api::conditions::{READY, RECONCILING, STALLED, TEST_SUCCESS, reason};

use super::desired::Desired;
use super::plan::{Plan, Round, Step, config_digest};
use super::requests::{pending_force, pending_reset};
use crate::helmrelease::reconciliation::Reconciliation;
use crate::helmrelease::record::Record;
use crate::helmrelease::status::Edit;
use crate::runtime::Outcome;
use crate::runtime::conditions::State;

/// `Reconciling` and the last attempt stay as they are, since the next plan reads them.
pub(super) async fn record_queued(reconciliation: &mut Reconciliation, record: &Record) -> Outcome<()> {
    let edit = |edit: &mut Edit<'_>| {
        record.write(edit);
        edit.ours().observed_inputs = None;
        edit.remove(&[STALLED]);
        edit.set(READY, State::Unknown, reason::PROGRESSING, "Waiting for the Helm actions of other releases");
    };
    reconciliation.record_with_warnings(&record.warnings, edit).await
}

/// Fails as stale if the spec has changed, as by `suspend`.
pub(super) async fn record_replacing(reconciliation: &mut Reconciliation) -> Outcome<()> {
    let edit = |edit: &mut Edit<'_>| {
        edit.ours().observed_inputs = None;
        edit.remove(&[STALLED]);
        edit.set(READY, State::Unknown, reason::PROGRESSING, "Running 'uninstall' action");
    };
    reconciliation.update_status_of_this_spec(edit).await
}

/// helm may act on the plan only once this has succeeded.
pub(super) async fn record_start(
    reconciliation: &mut Reconciliation,
    record: &Record,
    plan: Plan,
    desired: &Desired,
    storage_namespace: &str,
) -> Outcome<()> {
    let release = reconciliation.latest.clone();
    let running = if plan.step == Step::Test { "test" } else { plan.action.name() };
    let message = format!("Running '{running}' action");
    let edit = |edit: &mut Edit<'_>| {
        record.write(edit);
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
            edit.ours().observed_inputs = None;
            edit.remove(&[STALLED, TEST_SUCCESS]);
            edit.set(RECONCILING, State::True, reason::PROGRESSING, &message);
            edit.set(READY, State::Unknown, reason::PROGRESSING, &message);
        }
    };
    reconciliation.record_with_warnings(&record.warnings, edit).await
}
