//! `flux` delivery: publishes the values in a Secret for helm-controller, bound to their chart.

mod binding;
mod clean_up;
mod hazards;

use std::collections::BTreeMap;
use std::sync::Arc;

use api::conditions::{VALUES_DECRYPTED, reason};
use api::names::{FLUX_FINALIZER, LEASES_FINALIZER, TOKEN_ANNOTATION, UNINSTALL_FINALIZER, VALUES_KEY};
use api::{HelmRelease, find_condition};
use k8s_openapi::ByteString;
use kube::ResourceExt;
use serde_json::json;
use sops::SecretText;

use self::binding::binding_for;
use crate::Delivery;
use crate::context::random_hex;
use crate::decrypt::{self, Record};
use crate::events::Tone;
use crate::failure::{Failure, Outcome};
use crate::leases::HeldLeases;
use crate::sources::{self, Sources};
use crate::state::write_secret;
use crate::status::{Pass, merge_patch};
use crate::store::{Kind, version_of};

/// What a Secret holds.
const VALUES_BYTES: usize = 1 << 20;

pub(crate) async fn reconcile(pass: &mut Pass, held: &mut HeldLeases) -> Outcome<()> {
    let release = pass.release.clone();
    // Left by `helm` delivery. Uninstalling is helm-controller's job now.
    pass.set_finalizer(UNINSTALL_FINALIZER, false).await?;
    if release.metadata.deletion_timestamp.is_some() {
        if release.spec.suspend {
            // helm-controller leaves this release running, so its leases are left to expire.
            return pass.set_finalizer(LEASES_FINALIZER, false).await;
        }
        // The garbage collector takes our Secrets. Uninstall hooks may still need the leases.
        return if pass.has_finalizer(FLUX_FINALIZER) { Ok(()) } else { held.revoke_unused(pass).await };
    }
    if release.spec.suspend {
        return Ok(());
    }
    if !release.spec.uses_our_fields() {
        return clean_up::clean_up(pass, held).await;
    }
    crate::fields::validate(&release).map_err(|fault| Failure::stall(reason::INVALID_FIELD, fault))?;
    let sources = sources::resolve(&pass.context, &release)?;
    publish(pass, &sources, held).await.map_err(|failure| hazards::explain_uninstall(pass, &sources, failure))?;
    let is_released =
        pass.latest.is_ready() && pass.status().last_attempted_generation == pass.latest.metadata.generation;
    if is_released && pass.latest.metadata.generation == pass.release.metadata.generation {
        held.revoke_unused(pass).await?;
    }
    Ok(())
}

async fn publish(pass: &mut Pass, sources: &Sources, held: &mut HeldLeases) -> Outcome<()> {
    let secret_key = Kind::Secret.key(pass.release.namespace(), &pass.release.values_secret_name());
    let inputs = decrypt::fingerprint(pass, sources, &[]);
    let with_secret = |version: Option<u64>| Some(format!("{inputs}-{}", version.unwrap_or(0)));
    let (ours, secret_version) = (pass.ours(), pass.context.store.version(&secret_key));
    let is_bound =
        ours.token.as_ref().zip(pass.release.spec.values_binding.as_ref()).is_some_and(|(token, binding)| {
            *binding == binding_for(&pass.release, &sources.chart, &binding.chart_revision, token)
        });
    // A secret manager can change at any time, and no watch tells.
    let is_unchanged =
        ours.observed_inputs == with_secret(secret_version) && pass.release.spec.values_references.is_none();
    let condition =
        find_condition(&pass.status().conditions, VALUES_DECRYPTED).filter(|known| known.status == "True").cloned();
    if let (true, Some(known)) = (is_bound && is_unchanged && pass.release.has_our_reference(), condition) {
        return pass.update_status(|edit| edit.set(VALUES_DECRYPTED, Some(true), &known.reason, &known.message)).await;
    }

    let version = binding::recorded_version(&pass.context, &pass.release, sources).await?;
    let mut decrypted = decrypt::decrypt(pass, sources, held).await?;
    let text = values::emit::yaml(&decrypted.values);
    if text.expose().len() > VALUES_BYTES {
        let size = text.expose().len();
        let message = format!(
            "limit exceeded: the merged values take {size} bytes, and a Secret holds 1 MiB ({VALUES_BYTES}); make them smaller"
        );
        return Err(Failure::retry(reason::VALUES_ERROR, message));
    }
    let (token, written_version) = {
        let may_change = binding::require_new_version(&pass.release, &sources.chart, &version);
        store_values(pass, &text, secret_version.is_some(), may_change).await?
    };
    decrypted.warnings.extend(hazards::detect(pass, sources, written_version != secret_version.unwrap_or(0)));
    let has_changed = bind(pass, sources, &version, &token).await?;

    let record = Record {
        sources,
        files: pass.release.spec.listed_files(),
        warnings: &decrypted.warnings,
        delivery: Delivery::Flux,
    };
    let has_recovered = !api::is_condition_true(&pass.status().conditions, VALUES_DECRYPTED);
    pass.announce_warnings(&decrypted.warnings);
    pass.update_status_if(
        |latest| has_token(latest, &token),
        |edit| {
            record.write(edit);
            edit.ours().observed_inputs = with_secret(Some(written_version));
        },
    )
    .await?;
    if has_changed || has_recovered {
        pass.announce(Tone::Info, reason::DECRYPTED, &record.summary());
    }
    Ok(())
}

fn has_token(release: &HelmRelease, token: &str) -> bool {
    release.status.encrypted_values.as_ref().and_then(|ours| ours.token.as_deref()) == Some(token)
}

/// The first two of the three steps: a new token in the status closes the gate, then the Secret is written.
/// Returns the token and the Secret's version. A Secret that is already right under the current token stays.
async fn store_values(
    pass: &mut Pass,
    text: &SecretText,
    may_exist: bool,
    may_change: Outcome<()>,
) -> Outcome<(String, u64)> {
    let name = pass.release.values_secret_name();
    // Creating fails if it exists after all, and the next pass knows better.
    let existing = if may_exist { pass.own_secret(&name).await? } else { None };
    let data = BTreeMap::from([(VALUES_KEY.to_owned(), ByteString(text.expose().as_bytes().to_vec()))]);
    let mut secret = pass.shape_secret(&name, existing.as_ref(), data);
    if let Some(existing) = existing.as_ref().filter(|existing| **existing == secret)
        && let Some(token) = existing.annotations().get(TOKEN_ANNOTATION).filter(|token| has_token(&pass.latest, token))
    {
        return Ok((token.clone(), version_of(&existing.metadata)));
    }

    if existing.as_ref().is_some_and(|existing| existing.data != secret.data) {
        may_change?;
    }
    let (token, generation) = (random_hex::<16>(), pass.release.metadata.generation);
    pass.update_status_if(
        |latest| latest.metadata.generation == generation,
        |edit| {
            let ours = edit.ours();
            (ours.token, ours.observed_inputs, ours.delivery) =
                (Some(token.clone()), None, Some(Delivery::Flux.name().into()));
            edit.set(VALUES_DECRYPTED, None, reason::PROGRESSING, "publishing the decrypted values");
        },
    )
    .await?;
    if !has_token(&pass.latest, &token) {
        // The API server pruned it, so the gate is not closed.
        crate::setup::require_patched_crd(&pass.context).await?;
        return Err(Failure::stale());
    }
    secret.annotations_mut().insert(TOKEN_ANNOTATION.into(), token.clone());
    Ok((token, version_of(&write_secret(&pass.context, existing.as_ref(), secret).await?)))
}

/// The third step. The binding opens the gate; the new generation wakes helm-controller, and shuts out any of its
/// passes that read the old Secret. Returns whether it was written.
async fn bind(pass: &mut Pass, sources: &Sources, version: &str, token: &str) -> Outcome<bool> {
    let (binding, generation) =
        (binding_for(&pass.release, &sources.chart, version, token), pass.release.metadata.generation);
    let is_new = pass.release.spec.values_binding.as_ref() != Some(&binding);
    let missing_reference = Failure::retry(
        reason::REFERENCE_MISSING,
        format!(
            "helm-controller would not read the values; start spec.valuesFrom with `- {{kind: Secret, name: {}}}`",
            pass.release.values_secret_name()
        ),
    );
    let written = pass.patch(|latest| {
        if latest.metadata.generation != generation || !has_token(latest, token) {
            return Err(Failure::stale());
        }
        // Where the mutating policy runs, any write makes it add the reference.
        let changes = merge_patch(&json!(latest.spec.values_binding), &json!(binding));
        Ok((is_new || !latest.has_our_reference()).then(|| json!({"spec": {"valuesBinding": changes}})))
    });
    match written.await {
        Err(failure) if failure.message.contains(api::names::REFERENCE_POLICY) => return Err(missing_reference),
        outcome => outcome?,
    }
    if !pass.latest.has_our_reference() {
        return Err(missing_reference);
    }
    if is_new {
        // The only change to the spec is ours, so the status may speak for the new generation.
        pass.release = Arc::clone(&pass.latest);
    }
    Ok(is_new)
}
