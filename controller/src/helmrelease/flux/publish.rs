//! The steps of a publication: close the gate, write the Secret, write the status, open the gate.
//! A closed gate or an outdated record marks unfinished work, so a restart after any step finishes
//! it.

use api::conditions::{
    READY, RELEASED, REMEDIATED, Reason, STALLED, TEST_SUCCESS, VALUES_DECRYPTED,
};
use api::names::RECORD_ANNOTATION;
use api::{Status, find_condition};

use super::secret_plan::{Content, plan_secret};
use super::{chart_identity, gate};
use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::object::status::Edit;
use crate::helmrelease::reporting::success::{Success, awaiting};
use crate::helmrelease::survey::Pairing;
use crate::helmrelease::watched::changes::is_ready_ours;
use crate::runtime::cache::store::version_of;
use crate::runtime::kubernetes::conditions::{State, set_condition};
use crate::runtime::kubernetes::events::Tone;
use crate::runtime::secrets::write_secret;
use crate::runtime::{Failure, Outcome};

pub(super) async fn publish(
    reconciliation: &mut Reconciliation,
    pairing: &Pairing,
    content: Content,
) -> Outcome<()> {
    let release = reconciliation.release.clone();
    let chart = pairing.chart.as_ref().map_err(Failure::clone)?;
    if !release.has_our_reference() {
        let message = format!(
            "helm-controller would not read the values; add `- {{kind: Secret, name: {}}}` to spec.valuesFrom",
            release.values_secret_name()
        );
        return Err(Failure::retry(Reason::ValuesFromMissing, message));
    }
    let mut plan = plan_secret(reconciliation, pairing, content).await?;
    let identity = chart_identity::identify(reconciliation, chart).await?;
    if plan.has_new_values {
        let warning = chart_identity::check_distinct(reconciliation, chart, &identity)?;
        plan.warnings.get_or_insert_default().extend(warning);
    }
    let mut success = Success::new(reconciliation, pairing, chart, plan.warnings);
    success.record.chart_identity = Some(identity.clone());

    // Only a new request makes helm-controller take `Ready` back after a hold.
    let ends_hold = is_ready_ours(&release.status) && pairing.incoming.is_none();
    let is_open =
        gate::admitted_chart(&release) == Some(&identity) && !gate::is_overridden(&release);
    let binds = pairing.is_news || plan.wanted.is_some() || !is_open || ends_hold;
    if binds {
        pairing.confirm(reconciliation).await?;
    }
    // If our Secret is all that a commit changes, an attempt is whole with either version of it.
    // The old record then marks the unfinished work, unless a secret manager has a part in it.
    let is_only_values =
        release.spec.values_from.len() == 1 && release.spec.values_references.is_none();
    let may_stay_open = pairing.is_news && is_open && is_only_values;
    if ends_hold || (plan.wanted.is_some() && !may_stay_open) {
        reconciliation.annotate(gate::closing).await?;
    }
    if let Some(wanted) = plan.wanted {
        let written =
            write_secret(reconciliation.runtime(), plan.existing.as_ref(), wanted).await?;
        plan.delivered.secret_version = Some(version_of(&written));
    }
    let must_record =
        binds || success.is_new || success.record.delivered.as_ref() != Some(&plan.delivered);
    success.record.delivered = Some(plan.delivered);

    // The status goes first. Written after the gate opens, it would make helm-controller's own
    // write fail and wait.
    let is_as_attempted = !pairing.is_news && !plan.has_new_values;
    let showing = reconciliation.update_status_of_this_spec(|edit| match &pairing.incoming {
        Some(applier) if !binds => {
            let wait = awaiting(applier);
            edit.set_failure(VALUES_DECRYPTED, &wait);
            edit.set_failure(READY, &wait);
            edit.remove(&[STALLED]);
        }
        _ => {
            if plan.has_new_values || is_ready_ours(edit.status) {
                hand_back_ready(edit, is_as_attempted);
            }
            success.write(edit);
        }
    });
    showing.await?;
    if must_record {
        let recording = reconciliation.annotate(|latest| {
            let mut annotations = if binds {
                gate::opening(latest, &identity)
            } else {
                Vec::new()
            };
            annotations.push((RECORD_ANNOTATION, Some(success.record.to_json())));
            annotations
        });
        recording.await?;
    }

    let has_recovered = success.conclude(reconciliation).await;
    if plan.has_new_values || has_recovered {
        reconciliation.announce(Tone::Info, Reason::Decrypted, &success.summary);
    }
    if binds && pairing.is_behind {
        // A newer commit may be on its way, or held.
        reconciliation
            .runtime()
            .queue
            .enqueue(&reconciliation.key());
    }
    Ok(())
}

/// `is_as_attempted`: helm-controller gets nothing that it has not tried already.
fn hand_back_ready(edit: &mut Edit<'_>, is_as_attempted: bool) {
    // When it is out of retries, it leaves `Ready` as it finds it.
    let failure = if is_as_attempted {
        last_failure(edit.status)
    } else {
        None
    };
    let (state, (reason, message)) = match failure {
        Some(failure) => (State::False, failure),
        None => {
            let message = "the decrypted values are published; waiting for helm-controller";
            (
                State::Unknown,
                (Reason::Progressing.to_string(), message.to_owned()),
            )
        }
    };
    // To some versions of helm-controller, the present generation here means that it has seen the
    // spec.
    let generation = edit.status.last_attempted_generation;
    set_condition(
        &mut edit.status.conditions,
        generation,
        READY,
        state,
        reason,
        &message,
    );
    edit.remove(&[STALLED]);
}

/// The reason and the message of helm-controller's last result, if that was a failure.
fn last_failure(status: &Status) -> Option<(String, String)> {
    if status.failures.is_none_or(|count| count == 0) {
        return None;
    }
    let failed =
        |type_| find_condition(&status.conditions, type_).filter(|result| result.status == "False");
    let result = find_condition(&status.conditions, REMEDIATED)
        .or(failed(TEST_SUCCESS))
        .or(failed(RELEASED))?;
    Some((result.reason.clone(), result.message.clone()))
}
