//! Removes what `flux` delivery left on a HelmRelease that no longer has our fields.

use api::conditions::{READY, Reason, STALLED};
use api::names::{CONTROLLER_ANNOTATIONS, OWN_REQUEST_PREFIX, RECONCILE_ANNOTATION};
use kube::ResourceExt;
use serde_json::json;

use crate::helmrelease::decryption::vault_leases::HeldLeases;
use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::watched::changes::is_ready_ours;
use crate::runtime::kubernetes::names::random_hex;
use crate::runtime::{Failure, Outcome};

/// The annotations or the finalizer go last, so an interrupted clean-up is found again.
pub(super) async fn clean_up(
    reconciliation: &mut Reconciliation,
    held: &mut HeldLeases,
) -> Outcome<()> {
    let release = reconciliation.release.clone();
    // `flux export` and a CRD that is not patched both drop the fields. Without the entry, Helm
    // would upgrade to the chart's default passwords.
    if release.lists_our_secret() {
        let message = format!(
            "spec.valuesFrom lists {}, but there is no spec.valuesFilesEncrypted or other list of ours to fill \
             it, so the release stays as it is; put our fields back and see that the CRD is patched, or remove that \
             entry too",
            release.values_secret_name()
        );
        return Err(Failure::stall(Reason::InvalidField, message));
    }
    reconciliation.refresh().await?;
    if reconciliation.latest.metadata.generation != release.metadata.generation
        || reconciliation.latest.spec.uses_our_fields()
    {
        return Err(Failure::Stale);
    }
    reconciliation
        .delete_own_secret(&release.values_secret_name())
        .await?;
    if held.leases.is_empty() {
        reconciliation
            .delete_own_secret(&reconciliation.state_secret_name())
            .await?;
    }

    // Without our condition, the gate lets helm-controller go on.
    let lifting = reconciliation.update_status_of_this_spec(|edit| {
        if is_ready_ours(edit.status) {
            edit.remove(&[READY, STALLED]);
        }
        edit.remove_ours();
    });
    lifting.await?;
    let waking = reconciliation.patch_this_spec(|latest| {
        let has_annotation = CONTROLLER_ANNOTATIONS
            .iter()
            .any(|name| latest.annotations().contains_key(*name));
        if !has_annotation && latest.spec.values_binding.is_none() {
            return None;
        }
        let mut annotations =
            serde_json::Value::from_iter(CONTROLLER_ANNOTATIONS.map(|name| (name, ())));
        annotations[RECONCILE_ANNOTATION] =
            format!("{OWN_REQUEST_PREFIX}{}", random_hex::<8>()).into();
        Some(json!({"metadata": {"annotations": annotations}, "spec": {"valuesBinding": null}}))
    });
    waking.await?;

    if !held.leases.is_empty() && !reconciliation.latest.is_ready() {
        // The running release still uses them. helm-controller's next report wakes us.
        return Ok(());
    }
    held.revoke_unused(reconciliation).await?;
    reconciliation
        .delete_own_secret(&reconciliation.state_secret_name())
        .await
}
