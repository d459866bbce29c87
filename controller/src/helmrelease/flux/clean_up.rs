//! Removes what `flux` delivery left on a HelmRelease that no longer has our fields.

use api::conditions::{READY, STALLED, VALUES_DECRYPTED, reason};
use serde_json::json;

use super::report::is_ready_ours;
use crate::helmrelease::reconciliation::Reconciliation;
use crate::helmrelease::vault_leases::HeldLeases;
use crate::runtime::{Failure, Outcome};

/// The spec goes first and the status last, so an interrupted clean-up is found again.
pub(super) async fn clean_up(reconciliation: &mut Reconciliation, held: &mut HeldLeases) -> Outcome<()> {
    // A stripped CRD prunes these too. Without either, nothing says that the user removed the fields.
    if reconciliation.release.spec.values_binding.is_none() && reconciliation.status().encrypted_values.is_none() {
        return Ok(());
    }
    crate::setup::require_patched_crd(&reconciliation.runtime().client).await?;
    let release = &reconciliation.release;
    if release.spec.values_from.iter().any(|entry| release.is_our_secret(entry)) {
        let message = format!(
            "spec.valuesFrom lists {}, but there is no spec.valuesFilesEncrypted or spec.valuesReferences to fill \
             it, so the release stays as it is; put our fields back, or remove that entry too",
            release.values_secret_name()
        );
        return Err(Failure::stall(reason::INVALID_FIELD, message));
    }
    let generation = reconciliation.release.metadata.generation;
    reconciliation.refresh().await?;
    reconciliation
        .patch(|latest| {
            if latest.metadata.generation != generation {
                return Err(Failure::stale());
            }
            Ok(latest.spec.values_binding.is_some().then(|| json!({"spec": {"valuesBinding": null}})))
        })
        .await?;
    reconciliation.delete_own_secret(&reconciliation.release.values_secret_name()).await?;
    if !held.leases.is_empty() && !reconciliation.latest.is_ready() {
        // The running release still uses them. helm-controller's next report wakes us.
        return Ok(());
    }
    held.revoke_unused(reconciliation).await?;
    reconciliation.delete_own_secret(&reconciliation.state_secret_name()).await?;
    reconciliation
        .update_status_if(
            |latest| !latest.spec.uses_our_fields(),
            |edit| {
                if is_ready_ours(edit.status) {
                    edit.remove(&[READY, STALLED]);
                }
                edit.status.encrypted_values = None;
                edit.remove(&[VALUES_DECRYPTED]);
            },
        )
        .await
}
