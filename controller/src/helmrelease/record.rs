//! What a successful reconciliation leaves in the status.

use api::EncryptedValuesStatus;
use api::conditions::{VALUES_DECRYPTED, reason};
use release::{CHART_VERSION_WARNING, keeps_old_files};

use super::files::Files;
use super::reconciliation::Reconciliation;
use super::sources::{Sources, chart_origin};
use super::status::Edit;
use crate::runtime::conditions::State;

const OLD_CHART_WARNING: &str = "the chart's folder has changed but its version has not, so with reconcileStrategy: \
    ChartVersion the files are released with the old chart; change the version in Chart.yaml, or set \
    reconcileStrategy: Revision";

pub(crate) struct Record {
    fields: EncryptedValuesStatus,
    pub warnings: Vec<String>,
}

impl Record {
    /// `warnings` are those about the values. `None` keeps the ones in the status.
    pub fn new(
        reconciliation: &Reconciliation,
        sources: &Sources,
        files: &Files,
        warnings: Option<Vec<String>>,
    ) -> Self {
        let mut fields = reconciliation.ours();
        let mut warnings = warnings.or(fields.warnings.take()).unwrap_or_default();
        warnings.retain(|warning| warning != CHART_VERSION_WARNING);
        if sources.chart.folder_chart().is_some_and(|chart| keeps_old_files(&reconciliation.release, chart)) {
            warnings.push(CHART_VERSION_WARNING.into());
        }
        track_chart_folder(reconciliation, sources, files, &mut fields, &mut warnings);

        fields.delivery = Some(reconciliation.runtime().options.delivery.name().into());
        fields.files = Some(reconciliation.release.spec.listed_files());
        fields.source = Some(sources.files_key.to_string());
        fields.files_digest = files.digest.clone();
        fields.kustomization = sources.followed.as_ref().map(|key| format!("{}/{}", key.namespace, key.name));
        fields.chart_revision = Some(sources.chart.artifact.revision.clone());
        fields.chart_digest = Some(sources.chart.artifact.digest.clone());
        if let Some(artifact) = &files.artifact {
            fields.revision = Some(artifact.revision.clone());
            fields.artifact_digest = Some(artifact.digest.clone());
            fields.published_revision = sources.revision.clone().or(fields.published_revision);
        }
        Self { fields, warnings }
    }

    pub fn summary(&self) -> String {
        let count = self.fields.files.as_ref().map_or(0, Vec::len);
        let noun = if count == 1 { "file" } else { "files" };
        format!(
            "decrypted {count} {noun} for chart revision {}",
            self.fields.chart_revision.as_deref().unwrap_or_default()
        )
    }

    pub fn write(&self, edit: &mut Edit<'_>) {
        let ours = edit.ours();
        let follows = self.fields.kustomization.is_some();
        *ours = EncryptedValuesStatus {
            token: ours.token.take(),
            observed_inputs: ours.observed_inputs.take(),
            applied_revision: ours.applied_revision.take().filter(|_| follows),
            applied_at: ours.applied_at.take().filter(|_| follows),
            last_alert: None,
            warnings: (!self.warnings.is_empty()).then(|| self.warnings.clone()),
            ..self.fields.clone()
        };
        let warnings: String = self.warnings.iter().map(|warning| format!("; warning: {warning}")).collect();
        edit.set(VALUES_DECRYPTED, State::True, reason::DECRYPTED, &(self.summary() + &warnings));
    }
}

/// With ChartVersion, a chart stays as it was built while the files beside it move on.
fn track_chart_folder(
    reconciliation: &Reconciliation,
    sources: &Sources,
    files: &Files,
    fields: &mut EncryptedValuesStatus,
    warnings: &mut Vec<String>,
) {
    let shares_source =
        chart_origin(&reconciliation.context, &reconciliation.release).as_ref() == Some(&sources.files_key);
    let chart = sources.chart.folder_chart().filter(|chart| shares_source && !chart.follows_revision());
    let is_same_chart = fields.chart_digest.as_ref() == Some(&sources.chart.artifact.digest);
    if chart.is_none() || !is_same_chart {
        fields.chart_folder_digest = None;
    }
    let was_old =
        is_same_chart && reconciliation.ours().warnings.iter().flatten().any(|warning| warning == OLD_CHART_WARNING);
    let is_old = match (chart, &files.fetched) {
        (None, _) => false,
        (Some(_), None) => was_old,
        (Some(chart), Some(fetched)) => {
            let digest = fetched.snapshot.chart_folder_digest(&chart.chart);
            fields.chart_folder_digest = fields.chart_folder_digest.take().or(digest.clone());
            digest.is_some() && digest != fields.chart_folder_digest
        }
    };
    warnings.retain(|warning| warning != OLD_CHART_WARNING);
    if is_old {
        warnings.push(OLD_CHART_WARNING.into());
    }
}
