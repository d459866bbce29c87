//! The three steps of a publication: close the gate, write the Secret, and bind it to the spec and the chart.

use std::collections::BTreeMap;

use api::conditions::{READY, STALLED, VALUES_DECRYPTED, reason};
use api::names::{TOKEN_ANNOTATION, VALUES_KEY};
use api::{ValuesBinding, is_condition_true};
use document::Map;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::json;
use values::mask::Mask;

use super::binding::{self, binding_for, status_token};
use super::hazards;
use super::plan::{SecretPlan, plan_secret};
use super::report::is_ready_ours;
use crate::Delivery;
use crate::helmrelease::commit;
use crate::helmrelease::decrypt::Inputs;
use crate::helmrelease::files::Files;
use crate::helmrelease::reconciliation::Reconciliation;
use crate::helmrelease::record::Record;
use crate::helmrelease::sources::Sources;
use crate::runtime::conditions::{State, merge_patch, set_condition};
use crate::runtime::events::Tone;
use crate::runtime::names::random_hex;
use crate::runtime::secrets::write_secret;
use crate::runtime::store::version_of;
use crate::runtime::{Failure, Outcome};

/// What a Secret holds.
const VALUES_BYTES: usize = 1 << 20;

pub(super) struct Publication<'a> {
    pub sources: &'a Sources,
    pub files: &'a Files,
    pub inputs: &'a Inputs,
    /// Of the values Secret, as the store has it.
    pub secret_version: Option<u64>,
}

/// What goes into the Secret.
struct Content {
    yaml: Vec<u8>,
    values: Map,
    /// The Secret as it is now.
    existing: Option<Secret>,
    /// It is what that Secret has held since it was last bound.
    is_unchanged: bool,
}

impl Publication<'_> {
    pub async fn of_new_values(&self, reconciliation: &mut Reconciliation, values: Map) -> Outcome<()> {
        // Indentation alone can make deep values take hundreds of times their size.
        if document::emit::least_yaml_size(&values) > 2 * VALUES_BYTES {
            return Err(too_large(&format!("over {}", 2 * VALUES_BYTES)));
        }
        let yaml = document::emit::yaml(&values).expose().as_bytes().to_vec();
        if yaml.len() > VALUES_BYTES {
            return Err(too_large(&yaml.len().to_string()));
        }
        if reconciliation.release.spec.values_references.is_some() {
            self.files.keep(reconciliation, self.sources).await?;
        }
        let name = reconciliation.release.values_secret_name();
        // Creating it fails if it exists after all, and the next reconciliation knows better.
        let existing = if self.secret_version.is_some() { reconciliation.own_secret(&name).await? } else { None };
        self.publish(reconciliation, Content { yaml, values, existing, is_unchanged: false }).await
    }

    /// Binds what the Secret holds, without decrypting.
    pub async fn of_same_values(&self, reconciliation: &mut Reconciliation) -> Outcome<()> {
        let existing = reconciliation.own_secret(&reconciliation.release.values_secret_name()).await?;
        let unchanged = existing.as_ref().filter(|secret| Some(version_of(&secret.metadata)) == self.secret_version);
        let yaml =
            unchanged.and_then(|secret| secret.data.as_ref()?.get(VALUES_KEY)).ok_or_else(Failure::stale)?.0.clone();
        let _share = values::budget::share_for([yaml.as_slice()]).await;
        let values = document::parse_first_document(&yaml).unwrap_or_default();
        self.publish(reconciliation, Content { yaml, values, existing, is_unchanged: true }).await
    }

    async fn publish(&self, reconciliation: &mut Reconciliation, content: Content) -> Outcome<()> {
        let release = reconciliation.release.clone();
        let chart = &self.sources.chart;
        // helm-controller does the composing, but the warnings are ours to give.
        let mut warnings = release::compose(&release, content.values, BTreeMap::new(), &mut Mask::default())?.warnings;
        let version = binding::recorded_version(&reconciliation.context, &release, self.sources).await?;
        commit::confirm(reconciliation, self.sources).await?;

        let data = BTreeMap::from([(VALUES_KEY.to_owned(), ByteString(content.yaml))]);
        let secret = reconciliation.shape_secret(&release.values_secret_name(), content.existing.as_ref(), data);
        if content.is_unchanged && !binding::is_overridden(&release) {
            restore_token(reconciliation, &secret).await?;
        }
        // A new token ends an override.
        let current_token = status_token(&reconciliation.latest).filter(|_| !binding::is_overridden(&release));
        let plan = plan_secret(content.existing.as_ref(), &secret, current_token);
        if plan == SecretPlan::Replace {
            binding::require_new_version(&release, chart, &version)?;
            warnings.extend(hazards::reused_revision(reconciliation, self.sources));
        }
        let record = Record::new(reconciliation, self.sources, self.files, Some(warnings));
        let has_recovered = !is_condition_true(&release.status.conditions, VALUES_DECRYPTED)
            && reconciliation.ours().last_alert.is_some();
        let is_news = plan == SecretPlan::Replace || content.existing.is_none() || has_recovered;
        let (token, secret_version) = match plan {
            SecretPlan::Keep { token } => (token, version_of(&secret.metadata)),
            SecretPlan::Restore | SecretPlan::Replace => {
                store(reconciliation, content.existing.as_ref(), secret).await?
            }
        };
        bind(reconciliation, binding_for(&release, chart, &version, &token)).await?;

        let observed_inputs = self.inputs.record(Some(secret_version));
        let recording = reconciliation.record_with_warnings(&record.warnings, |edit| {
            if is_ready_ours(edit.status) {
                // Under the generation before the binding: to helm-controller, a newer one means that it has seen the spec.
                let message = "the decrypted values are published; waiting for helm-controller";
                let conditions = &mut edit.status.conditions;
                set_condition(
                    conditions,
                    release.metadata.generation,
                    READY,
                    State::Unknown,
                    reason::PROGRESSING,
                    message,
                );
                edit.remove(&[STALLED]);
            }
            record.write(edit);
            edit.ours().observed_inputs = Some(observed_inputs.clone());
        });
        recording.await?;
        if is_news {
            reconciliation.announce(Tone::Info, reason::DECRYPTED, &record.summary());
        }
        Ok(())
    }
}

fn too_large(bytes: &str) -> Failure {
    let message = format!(
        "limit exceeded: the merged values take {bytes} bytes, and a Secret holds 1 MiB ({VALUES_BYTES}); make them smaller"
    );
    Failure::retry(reason::VALUES_ERROR, message)
}

/// The first two steps: a new token in the status closes the gate, and then the Secret is written.
/// Returns the token and the Secret's version.
async fn store(
    reconciliation: &mut Reconciliation,
    existing: Option<&Secret>,
    mut secret: Secret,
) -> Outcome<(String, u64)> {
    let latest = &reconciliation.latest;
    let bound = latest.spec.values_binding.as_ref().map(|binding| binding.token.as_str());
    let token = match status_token(latest).filter(|token| Some(*token) != bound) {
        // A hold or an earlier try has closed the gate. So a write that is refused again changes no status.
        Some(unbound) => unbound.to_owned(),
        None => close_gate(reconciliation).await?,
    };
    secret.annotations_mut().insert(TOKEN_ANNOTATION.into(), token.clone());
    Ok((token, version_of(&write_secret(reconciliation.runtime(), existing, secret).await?)))
}

/// Ends a hold without writing the Secret. An interrupted write would have to be decrypted again, from files that the
/// source may no longer serve.
async fn restore_token(reconciliation: &mut Reconciliation, secret: &Secret) -> Outcome<()> {
    let bound = reconciliation.release.spec.values_binding.as_ref().map(|binding| binding.token.clone());
    if bound.as_ref() != secret.annotations().get(TOKEN_ANNOTATION) || bound.is_none() {
        return Ok(());
    }
    reconciliation.update_status_of_this_spec(|edit| edit.ours().token = bound.clone()).await
}

async fn close_gate(reconciliation: &mut Reconciliation) -> Outcome<String> {
    let token = random_hex::<16>();
    let closing = reconciliation.update_status_of_this_spec(|edit| {
        let ours = edit.ours();
        ours.token = Some(token.clone());
        ours.observed_inputs = None;
        ours.delivery = Some(Delivery::Flux.name().into());
        for type_ in [VALUES_DECRYPTED, READY] {
            edit.set(type_, State::Unknown, reason::PROGRESSING, "publishing the decrypted values");
        }
        edit.remove(&[STALLED]);
    });
    closing.await?;
    if status_token(&reconciliation.latest) != Some(&token) {
        // The API server pruned it, so the gate is not closed.
        crate::setup::require_patched_crd(&reconciliation.runtime().client).await?;
        return Err(Failure::stale());
    }
    Ok(token)
}

/// The third step. The binding names the generation that its own write creates, and so opens the gate. That generation
/// wakes helm-controller, and shuts out any of its reconciliations that read the old Secret.
async fn bind(reconciliation: &mut Reconciliation, mut binding: ValuesBinding) -> Outcome<()> {
    let release = reconciliation.release.clone();
    // After a hold, only a new generation makes helm-controller take Ready back.
    let was_held = is_ready_ours(reconciliation.status());
    if release.spec.values_binding.as_ref() == Some(&binding) && release.has_our_reference() && !was_held {
        return Ok(());
    }
    binding.generation = release.metadata.generation.map(|generation| generation + 1);
    let written = reconciliation.patch(|latest| {
        if latest.metadata.generation != release.metadata.generation || status_token(latest) != Some(&binding.token) {
            return Err(Failure::stale());
        }
        Ok(Some(json!({"spec": {"valuesBinding": merge_patch(&json!(latest.spec.values_binding), &json!(binding))}})))
    });
    let outcome = written.await;
    // The mutating policy adds the entry with any write. Without it, the validating one refuses the write.
    let is_refused = outcome.as_ref().is_err_and(|failure| failure.reason == reason::API_ERROR);
    if outcome.is_ok() {
        // The only change to the spec is ours, so the status may speak for the new generation.
        reconciliation.release = reconciliation.latest.clone();
    }
    if (outcome.is_ok() || is_refused) && !reconciliation.latest.has_our_reference() {
        let message = format!(
            "helm-controller would not read the values; add `- {{kind: Secret, name: {}}}` to spec.valuesFrom",
            release.values_secret_name()
        );
        return Err(Failure::retry(reason::REFERENCE_MISSING, message));
    }
    outcome
}
