//! One reconciliation in `flux` delivery.

use api::conditions::{Reason, VALUES_DECRYPTED};
use api::is_condition_false;
use api::names::{FLUX_FINALIZER, LEASES_FINALIZER, UNINSTALL_FINALIZER};

use super::publish::publish;
use super::secret_plan::Content;
use super::{clean_up, gate};
use crate::helmrelease::decryption::decrypt::{decrypt, keys_version};
use crate::helmrelease::decryption::files;
use crate::helmrelease::decryption::vault_leases::HeldLeases;
use crate::helmrelease::migration::migrate;
use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::survey::{self, Pairing};
use crate::helmrelease::watched::inputs::values_secret;
use crate::runtime::{Failure, Outcome};

pub(crate) async fn reconcile(
    reconciliation: &mut Reconciliation,
    held: &mut HeldLeases,
) -> Outcome<()> {
    let release = reconciliation.release.clone();
    // Left by `helm` delivery. Uninstalling is helm-controller's job now.
    reconciliation
        .set_finalizer(UNINSTALL_FINALIZER, false)
        .await?;
    if release.metadata.deletion_timestamp.is_some() {
        return finalize(reconciliation, held).await;
    }
    if release.spec.suspend {
        return Ok(());
    }
    if !release.spec.uses_our_fields() {
        return clean_up::clean_up(reconciliation, held).await;
    }
    release::validate(&release)
        .map_err(|fault| Failure::stall(Reason::InvalidField, fault.message))?;
    migrate(reconciliation).await?;
    deliver(reconciliation, held)
        .await
        .map_err(|failure| explain_uninstall(reconciliation, failure))?;

    let latest = &reconciliation.latest;
    if latest.is_ready() && gate::is_bound_to_its_spec(latest) && gate::is_binding_used(latest) {
        held.revoke_unused(reconciliation).await?;
    }
    Ok(())
}

/// The garbage collector takes our Secrets.
async fn finalize(reconciliation: &mut Reconciliation, held: &mut HeldLeases) -> Outcome<()> {
    if reconciliation.release.spec.suspend {
        // helm-controller leaves this release running, so its leases are left to expire.
        return reconciliation.set_finalizer(LEASES_FINALIZER, false).await;
    }
    if reconciliation.has_finalizer(FLUX_FINALIZER) {
        // Uninstall hooks may still need the leases.
        return Ok(());
    }
    held.revoke_unused(reconciliation).await
}

async fn deliver(reconciliation: &mut Reconciliation, held: &mut HeldLeases) -> Outcome<()> {
    let mut pairing = survey::pair(reconciliation).await?;
    let has_failed = is_condition_false(&reconciliation.status().conditions, VALUES_DECRYPTED);
    if let Err(failure) = &pairing.chart {
        // The spec and the files are as they were, and helm-controller has no chart either.
        return Err(if has_failed {
            failure.clone()
        } else {
            failure.clone().into_harmless()
        });
    }

    let keys = keys_version(reconciliation);
    let delivered_keys = keys_of_published_values(reconciliation, &pairing);
    // A secret manager can change at any time, and no watch tells.
    let has_references = reconciliation.release.spec.values_references.is_some();
    let mut outage = pairing.unread.clone();
    let content = if delivered_keys.as_ref() == Some(&keys) && !has_references {
        Content::AsPublished { keys }
    } else {
        match (
            decrypt(reconciliation, &mut pairing, held).await,
            delivered_keys,
        ) {
            (Ok(decrypted), _) => Content::Decrypted { decrypted, keys },
            (Err(failure), Some(keys))
                if failure.is_passing() && !has_failed && !held.is_running_out =>
            {
                outage = Some(failure);
                Content::AsPublished { keys }
            }
            (Err(failure), _) => return Err(failure),
        }
    };
    publish(reconciliation, &pairing, content).await?;
    // As a failure it is tried again, and no lease is revoked for having gone unused.
    outage.map_or(Ok(()), |failure| Err(failure.into_harmless()))
}

/// If our Secret holds the values of these very files: the version of the keys that opened them.
fn keys_of_published_values(reconciliation: &Reconciliation, pairing: &Pairing) -> Option<String> {
    let delivered = reconciliation.record.as_ref()?.delivered.as_ref()?;
    let secret_version = reconciliation
        .runtime()
        .store
        .version(&values_secret(&reconciliation.release))?;
    let is_as_written = delivered.secret_version == Some(secret_version);
    (is_as_written && files::are_recorded(reconciliation, pairing)).then(|| delivered.keys.clone())
}

/// A new name in Chart.yaml changes no spec, so helm-controller can uninstall the release before we
/// have held it.
fn explain_uninstall(reconciliation: &Reconciliation, failure: Failure) -> Failure {
    let status = reconciliation.status();
    let was_installed = status.last_attempted_revision.is_some();
    if !was_installed || !status.history.is_empty() || status.storage_namespace.is_some() {
        return failure;
    }
    failure.with_remark(
        "the release is down until this is fixed: helm-controller has uninstalled it, as it does when the chart's name \
         changes",
    )
}
