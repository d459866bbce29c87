//! One reconciliation in `flux` delivery.

use std::collections::BTreeMap;
use std::sync::Arc;

use api::conditions::{VALUES_DECRYPTED, reason};
use api::names::{FLUX_FINALIZER, LEASES_FINALIZER, TOKEN_ANNOTATION, UNINSTALL_FINALIZER, VALUES_KEY};
use api::{HelmRelease, find_condition};
use document::SecretText;
use k8s_openapi::ByteString;
use kube::ResourceExt;
use serde_json::json;

use super::binding::{self, binding_for};
use super::plan::{SecretPlan, plan_secret};
use super::{clean_up, hazards};
use crate::Delivery;
use crate::helmrelease::decrypt::{self, Record};
use crate::helmrelease::reconciliation::Reconciliation;
use crate::helmrelease::sources::{self, Sources};
use crate::helmrelease::vault_leases::HeldLeases;
use crate::runtime::conditions::{State, merge_patch};
use crate::runtime::events::Tone;
use crate::runtime::names::random_hex;
use crate::runtime::secrets::write_secret;
use crate::runtime::store::version_of;
use crate::runtime::{Failure, Kind, Outcome};

/// What a Secret holds.
const VALUES_BYTES: usize = 1 << 20;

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
    let sources = sources::resolve(&reconciliation.context, &release)?;
    publish(reconciliation, &sources, held)
        .await
        .map_err(|failure| hazards::explain_uninstall(reconciliation, &sources, failure))?;
    let is_released = reconciliation.latest.is_ready()
        && reconciliation.status().last_attempted_generation == reconciliation.latest.metadata.generation;
    if is_released && reconciliation.latest.metadata.generation == reconciliation.release.metadata.generation {
        held.revoke_unused(reconciliation).await?;
    }
    Ok(())
}

async fn publish(reconciliation: &mut Reconciliation, sources: &Sources, held: &mut HeldLeases) -> Outcome<()> {
    let secret_key = Kind::Secret.key(reconciliation.release.namespace(), &reconciliation.release.values_secret_name());
    let inputs = decrypt::fingerprint(reconciliation, sources, &[]);
    let with_secret = |version: Option<u64>| Some(format!("{inputs}-{}", version.unwrap_or(0)));
    let ours = reconciliation.ours();
    let secret_version = reconciliation.runtime().store.version(&secret_key);
    let is_bound =
        ours.token.as_ref().zip(reconciliation.release.spec.values_binding.as_ref()).is_some_and(|(token, binding)| {
            *binding == binding_for(&reconciliation.release, &sources.chart, &binding.chart_revision, token)
        });
    // A secret manager can change at any time, and no watch tells.
    let is_unchanged =
        ours.observed_inputs == with_secret(secret_version) && reconciliation.release.spec.values_references.is_none();
    let condition = find_condition(&reconciliation.status().conditions, VALUES_DECRYPTED)
        .filter(|known| known.status == "True")
        .cloned();
    if let (true, Some(known)) = (is_bound && is_unchanged && reconciliation.release.has_our_reference(), condition) {
        return reconciliation
            .update_status(|edit| edit.set(VALUES_DECRYPTED, State::True, &known.reason, &known.message))
            .await;
    }

    let version = binding::recorded_version(&reconciliation.context, &reconciliation.release, sources).await?;
    let mut decrypted = decrypt::decrypt(reconciliation, sources, held).await?;
    let text = document::emit::yaml(&decrypted.values);
    if text.expose().len() > VALUES_BYTES {
        let size = text.expose().len();
        let message = format!(
            "limit exceeded: the merged values take {size} bytes, and a Secret holds 1 MiB ({VALUES_BYTES}); make them smaller"
        );
        return Err(Failure::retry(reason::VALUES_ERROR, message));
    }
    // helm-controller does the composing. Its warnings are ours to give.
    let composed =
        release::compose(&reconciliation.release, decrypted.values, BTreeMap::new(), &mut decrypted.fetched)?;
    decrypted.warnings.splice(..0, composed.warnings);
    let (token, written_version) = {
        let may_change = binding::require_new_version(&reconciliation.release, &sources.chart, &version);
        store_values(reconciliation, &text, secret_version.is_some(), may_change).await?
    };
    decrypted.warnings.extend(hazards::detect(reconciliation, sources, written_version != secret_version.unwrap_or(0)));
    let has_changed = bind(reconciliation, sources, &version, &token).await?;

    let record = Record {
        sources,
        files: reconciliation.release.spec.listed_files(),
        warnings: &decrypted.warnings,
        delivery: Delivery::Flux,
    };
    let has_recovered = !api::is_condition_true(&reconciliation.status().conditions, VALUES_DECRYPTED);
    reconciliation.announce_warnings(&decrypted.warnings);
    reconciliation
        .update_status_if(
            |latest| has_token(latest, &token),
            |edit| {
                record.write(edit);
                edit.ours().observed_inputs = with_secret(Some(written_version));
            },
        )
        .await?;
    if has_changed || has_recovered {
        reconciliation.announce(Tone::Info, reason::DECRYPTED, &record.summary());
    }
    Ok(())
}

fn has_token(release: &HelmRelease, token: &str) -> bool {
    release.status.encrypted_values.as_ref().and_then(|ours| ours.token.as_deref()) == Some(token)
}

/// The first two of the three steps: a new token in the status closes the gate, then the Secret is written.
/// Returns the token and the Secret's version. A Secret that is already right under the current token stays.
async fn store_values(
    reconciliation: &mut Reconciliation,
    text: &SecretText,
    may_exist: bool,
    may_change: Outcome<()>,
) -> Outcome<(String, u64)> {
    let name = reconciliation.release.values_secret_name();
    // Creating fails if it exists after all, and the next reconciliation knows better.
    let existing = if may_exist { reconciliation.own_secret(&name).await? } else { None };
    let data = BTreeMap::from([(VALUES_KEY.to_owned(), ByteString(text.expose().as_bytes().to_vec()))]);
    let mut secret = reconciliation.shape_secret(&name, existing.as_ref(), data);
    match plan_secret(existing.as_ref(), &secret, reconciliation.ours().token.as_deref()) {
        SecretPlan::Keep { token } => return Ok((token, version_of(&secret.metadata))),
        SecretPlan::Replace => may_change?,
        SecretPlan::Restore => {}
    }
    let token = random_hex::<16>();
    let generation = reconciliation.release.metadata.generation;
    reconciliation
        .update_status_if(
            |latest| latest.metadata.generation == generation,
            |edit| {
                let ours = edit.ours();
                ours.token = Some(token.clone());
                ours.observed_inputs = None;
                ours.delivery = Some(Delivery::Flux.name().into());
                edit.set(VALUES_DECRYPTED, State::Unknown, reason::PROGRESSING, "publishing the decrypted values");
            },
        )
        .await?;
    if !has_token(&reconciliation.latest, &token) {
        // The API server pruned it, so the gate is not closed.
        crate::setup::require_patched_crd(reconciliation.runtime()).await?;
        return Err(Failure::stale());
    }
    secret.annotations_mut().insert(TOKEN_ANNOTATION.into(), token.clone());
    Ok((token, version_of(&write_secret(reconciliation.runtime(), existing.as_ref(), secret).await?)))
}

/// The third step. The binding opens the gate; the new generation wakes helm-controller, and shuts out any of its
/// reconciliations that read the old Secret. Returns whether it was written.
async fn bind(reconciliation: &mut Reconciliation, sources: &Sources, version: &str, token: &str) -> Outcome<bool> {
    let binding = binding_for(&reconciliation.release, &sources.chart, version, token);
    let generation = reconciliation.release.metadata.generation;
    let is_new = reconciliation.release.spec.values_binding.as_ref() != Some(&binding);
    let missing_reference = Failure::retry(
        reason::REFERENCE_MISSING,
        format!(
            "helm-controller would not read the values; start spec.valuesFrom with `- {{kind: Secret, name: {}}}`",
            reconciliation.release.values_secret_name()
        ),
    );
    let written = reconciliation.patch(|latest| {
        if latest.metadata.generation != generation || !has_token(latest, token) {
            return Err(Failure::stale());
        }
        // Where the mutating policy runs, any write makes it add the reference.
        let changes = merge_patch(&json!(latest.spec.values_binding), &json!(binding));
        Ok((is_new || !latest.has_our_reference()).then(|| json!({"spec": {"valuesBinding": changes}})))
    });
    match written.await {
        // Elsewhere the validating policy refuses any write.
        Err(failure) if failure.reason == reason::API_ERROR && !reconciliation.latest.has_our_reference() => {
            return Err(missing_reference);
        }
        outcome => outcome?,
    }
    if !reconciliation.latest.has_our_reference() {
        return Err(missing_reference);
    }
    if is_new {
        // The only change to the spec is ours, so the status may speak for the new generation.
        reconciliation.release = Arc::clone(&reconciliation.latest);
    }
    Ok(is_new)
}
