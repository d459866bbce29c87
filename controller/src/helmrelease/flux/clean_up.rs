//! Removes what `flux` delivery left on a HelmRelease that no longer has our fields.

use api::conditions::{READY, STALLED, VALUES_DECRYPTED};
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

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
    let generation = reconciliation.release.metadata.generation;
    reconciliation.refresh().await?;
    reconciliation
        .patch(|latest| {
            if latest.metadata.generation != generation {
                return Err(Failure::stale());
            }
            // The entries are taken from the text, so that fields we do not know survive.
            let spec: std::collections::BTreeMap<&str, &RawValue> =
                serde_json::from_str(&latest.spec.text).unwrap_or_default();
            let entries: Vec<Json> =
                spec.get("valuesFrom").and_then(|list| serde_json::from_str(list.get()).ok()).unwrap_or_default();
            let kept = entries.iter().zip(&latest.spec.values_from).filter(|(_, entry)| !latest.is_our_secret(entry));
            let kept: Vec<&Json> = kept.map(|(entry, _)| entry).collect();
            let mut spec = json!({"valuesBinding": null});
            if kept.len() != latest.spec.values_from.len() {
                spec["valuesFrom"] = json!((!kept.is_empty()).then_some(&kept));
            }
            Ok((latest.spec.values_binding.is_some() || spec.get("valuesFrom").is_some())
                .then(|| json!({"spec": spec})))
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
