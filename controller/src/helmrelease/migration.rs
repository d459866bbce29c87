//! Takes over what flux-sops 0.1 stored in `spec.valuesBinding` and `status.encryptedValues`.

use api::conditions::VALUES_DECRYPTED;
use api::names::RECORD_ANNOTATION;
use api::{HelmRelease, is_condition_true};
use serde_json::json;

use super::object::reconciliation::Reconciliation;
use super::object::record::{Delivered, Record};
use super::pairing::Whole;
use super::survey::{direct_versions, listed_files};
use super::watched::changes::spec_version;
use super::watched::context::Context;
use super::watched::sources;
use crate::runtime::{Failure, Outcome};

/// Fails as stale if it has written anything, so that the reconciliation starts afresh.
pub(super) async fn migrate(reconciliation: &mut Reconciliation) -> Outcome<()> {
    let release = reconciliation.release.clone();
    let mut record = reconciliation
        .record
        .clone()
        .or_else(|| record_from_status(&reconciliation.context, &release));
    // The new generation would make helm-controller try a failed upgrade again.
    let has_failed = release.status.failures.is_some_and(|count| count > 0);
    let removes_binding = release.spec.values_binding.is_some() && !has_failed;
    if !removes_binding && record == reconciliation.record {
        return Ok(());
    }

    let mut patch = json!({});
    if removes_binding {
        patch["spec"] = json!({"valuesBinding": null});
        let own_name = reconciliation.key().to_string();
        if let Some(version) = record
            .as_mut()
            .and_then(|record| record.whole.pieces.get_mut(&own_name))
            && *version == spec_version(&release.metadata)
        {
            let mut afterwards = release.metadata.clone();
            afterwards.generation = afterwards.generation.map(|generation| generation + 1);
            *version = spec_version(&afterwards);
        }
    }
    if let Some(record) = record {
        patch["metadata"] = json!({"annotations": {RECORD_ANNOTATION: record.to_json()}});
    }
    reconciliation
        .patch_this_spec(|_| Some(patch.clone()))
        .await?;
    Err(Failure::Stale)
}

/// With it, a release whose Kustomization is behind its source keeps its files.
fn record_from_status(context: &Context, release: &HelmRelease) -> Option<Record> {
    let old = release.status.encrypted_values.as_ref()?;
    // Only 0.1 wrote it. It ends in the version of the Secret with the result.
    let observed_inputs = old.observed_inputs.as_ref()?;
    let secret_version = observed_inputs
        .rsplit('-')
        .next()
        .and_then(|version| version.parse().ok());

    let source = sources::files_key(release)
        .or_else(|| sources::chart_key(release))?
        .to_string();
    let has_same_files = old.files == Some(release.spec.listed_files())
        && old.source.as_ref().is_none_or(|old| *old == source);
    let bound_generation = match &release.spec.values_binding {
        // The first binding had no generation, and held for all.
        Some(binding) => binding.generation.or(release.metadata.generation),
        None => release.status.last_attempted_generation,
    };
    let was_whole = bound_generation == release.metadata.generation
        && is_condition_true(&release.status.conditions, VALUES_DECRYPTED);
    let are_files_in_source = release.spec.values_files_source_ref.is_some();
    let whole = Whole {
        revision: old.published_revision.clone().or(old.revision.clone())?,
        artifact: if are_files_in_source {
            old.artifact_digest.clone().unwrap_or_default()
        } else {
            String::new()
        },
        selection: if has_same_files {
            listed_files::selection(release)
        } else {
            String::new()
        },
        files: old.files_digest.clone()?,
        chart: old.chart_digest.clone()?,
        followed: old
            .kustomization
            .as_ref()
            .map(|name| format!("Kustomization {name}")),
        applied_at: old.applied_at.clone(),
        pieces: if was_whole {
            direct_versions(context, release)
        } else {
            Default::default()
        },
        ..Whole::default()
    };
    Some(Record {
        uid: release.metadata.uid.clone()?,
        whole,
        chart_revision: old.chart_revision.clone()?,
        delivered: Some(Delivered {
            keys: String::new(),
            secret_version,
        }),
        ..Record::default()
    })
}
