//! One reconciliation in `flux` delivery.

use api::conditions::{VALUES_DECRYPTED, reason};
use api::names::{FLUX_FINALIZER, LEASES_FINALIZER, UNINSTALL_FINALIZER};
use api::{HelmRelease, is_condition_false, is_condition_true};

use super::binding::{self, binding_for};
use super::plan::{Gate, Step, Values, plan, without_decrypting};
use super::publish::Publication;
use super::{clean_up, hazards};
use crate::helmrelease::commit;
use crate::helmrelease::decrypt::{Decrypted, Difference, Inputs, decrypt};
use crate::helmrelease::files::Files;
use crate::helmrelease::reconciliation::Reconciliation;
use crate::helmrelease::record::Record;
use crate::helmrelease::sources::Sources;
use crate::helmrelease::vault_leases::HeldLeases;
use crate::runtime::{Failure, Kind, Outcome};

pub(crate) async fn reconcile(reconciliation: &mut Reconciliation, held: &mut HeldLeases) -> Outcome<()> {
    let release = reconciliation.release.clone();
    // Left by `helm` delivery. Uninstalling is helm-controller's job now.
    reconciliation.set_finalizer(UNINSTALL_FINALIZER, false).await?;
    if release.metadata.deletion_timestamp.is_some() {
        if release.spec.suspend {
            // helm-controller leaves this release running, so its leases are left to expire.
            return reconciliation.set_finalizer(LEASES_FINALIZER, false).await;
        }
        // The garbage collector takes our Secrets. Uninstall hooks may still need the leases.
        return if reconciliation.has_finalizer(FLUX_FINALIZER) {
            Ok(())
        } else {
            held.revoke_unused(reconciliation).await
        };
    }
    if release.spec.suspend {
        return Ok(());
    }
    if !release.spec.uses_our_fields() {
        return clean_up::clean_up(reconciliation, held).await;
    }
    release::validate(&release).map_err(|fault| Failure::stall(reason::INVALID_FIELD, fault))?;
    deliver(reconciliation, held).await.map_err(|failure| hazards::explain_uninstall(reconciliation, failure))?;
    let latest = &reconciliation.latest;
    let is_released = latest.is_ready() && latest.status.last_attempted_generation == latest.metadata.generation;
    if is_released && latest.metadata.generation == reconciliation.release.metadata.generation {
        held.revoke_unused(reconciliation).await?;
    }
    Ok(())
}

async fn deliver(reconciliation: &mut Reconciliation, held: &mut HeldLeases) -> Outcome<()> {
    let release = reconciliation.release.clone();
    let spec = binding::spec_state(&release);
    let sources = commit::resolve(reconciliation, spec).await?;
    let files = Files::identify(reconciliation, &sources, spec).await?;
    let inputs = Inputs::new(reconciliation, &files, "");
    let secret_key = Kind::Secret.key(release.namespace(), &release.values_secret_name());
    let secret_version = reconciliation.runtime().store.version(&secret_key);
    let difference = inputs.compare(reconciliation.ours().observed_inputs.as_deref(), secret_version);
    let gate = gate(&release, &sources);
    let values = if release.spec.values_references.is_some() { Values::WithReferences } else { Values::FromFiles };
    let mut step = plan(difference, values, gate);

    let publication = Publication { sources: &sources, files: &files, inputs: &inputs, secret_version };
    let mut outage = None;
    if step == Step::Decrypt {
        let values_stand = files.is_published
            && difference != Difference::Other
            && !held.is_running_out
            && !is_condition_false(&release.status.conditions, VALUES_DECRYPTED);
        match decrypt(reconciliation, &sources, &files, held).await {
            Ok(Decrypted { values, share: _share, .. }) => {
                return publication.of_new_values(reconciliation, values).await;
            }
            Err(failure) if failure.is_outage && values_stand => outage = Some(failure.as_harmless()),
            Err(failure) => return Err(failure),
        }
        step = without_decrypting(gate);
    }
    if step == Step::Rebind {
        publication.of_same_values(reconciliation).await?;
    } else {
        let record = Record::new(reconciliation, &sources, &files, None);
        reconciliation.record_same_values(&record.warnings, |edit| record.write(edit)).await?;
    }
    // As a failure it is tried again, and no lease is revoked for having gone unused.
    outage.map_or(Ok(()), Err)
}

fn gate(release: &HelmRelease, sources: &Sources) -> Gate {
    let (Some(binding), Some(recorded)) = (&release.spec.values_binding, &release.status.encrypted_values) else {
        return Gate::Other;
    };
    let is_open = binding::is_gate_open(release)
        && !binding::is_overridden(release)
        && *binding == binding_for(release, &sources.chart, &binding.chart_revision, &binding.token)
        && recorded.chart_digest.as_ref() == Some(&sources.chart.artifact.digest)
        && recorded.chart_revision.as_ref() == Some(&sources.chart.artifact.revision)
        && release.has_our_reference()
        && is_condition_true(&release.status.conditions, VALUES_DECRYPTED);
    if is_open { Gate::Open } else { Gate::Other }
}
