//! What a release records and shows once its values are decrypted.

use api::EncryptedValuesStatus;
use api::conditions::{Reason, VALUES_DECRYPTED};
use release::{CHART_VERSION_WARNING, keeps_old_files};

use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::object::record::Record;
use crate::helmrelease::object::status::Edit;
use crate::helmrelease::survey::Pairing;
use crate::helmrelease::watched::sources::{self, Resolved};
use crate::runtime::Failure;
use crate::runtime::kubernetes::conditions::State;
use crate::runtime::kubernetes::events::Tone;

const OUTDATED_CHART_WARNING: &str = "a commit has changed the chart's folder but not its version, so with \
    reconcileStrategy: ChartVersion that change is not released; change the version in Chart.yaml, or set \
    reconcileStrategy: Revision";

pub(crate) struct Success {
    /// The delivery adds what only it knows.
    pub record: Record,
    /// The message without its remarks.
    pub summary: String,
    message: String,
    new_warnings: Vec<String>,
    shown: EncryptedValuesStatus,
    /// The record on the HelmRelease has to change, for more than a commit that changed nothing.
    pub is_new: bool,
}

impl Success {
    /// `warnings` are those about the values. `None` keeps the recorded ones.
    pub fn new(
        reconciliation: &Reconciliation,
        pairing: &Pairing,
        chart: &Resolved,
        warnings: Option<Vec<String>>,
    ) -> Self {
        let release = &reconciliation.release;
        let earlier = reconciliation.record.clone().unwrap_or_default();
        let record = Record {
            uid: release.metadata.uid.clone().unwrap_or_default(),
            is_from_annotation: release.spec.is_from_annotation,
            whole: pairing.whole.clone(),
            chart_revision: chart.artifact.revision.clone(),
            warnings: warnings.unwrap_or_else(|| earlier.warnings.clone()),
            ..earlier.clone()
        };
        let is_new = pairing.is_news
            || record.warnings != earlier.warnings
            || record.whole.followed != earlier.whole.followed
            || record.whole.is_chart_outdated != earlier.whole.is_chart_outdated;

        let mut warnings = record.warnings.clone();
        if record.whole.is_chart_outdated {
            warnings.push(OUTDATED_CHART_WARNING.into());
        }
        if chart
            .folder_chart()
            .is_some_and(|chart| keeps_old_files(release, chart))
        {
            warnings.push(CHART_VERSION_WARNING.into());
        }
        let was_given = |warning: &String| match warning.as_str() {
            OUTDATED_CHART_WARNING => earlier.whole.is_chart_outdated,
            CHART_VERSION_WARNING => reconciliation.record.is_some(),
            _ => earlier.warnings.contains(warning),
        };
        let new_warnings = warnings
            .iter()
            .filter(|warning| !was_given(warning))
            .cloned()
            .collect();

        let files = release.spec.listed_files();
        let noun = if files.len() == 1 { "file" } else { "files" };
        let summary = format!(
            "decrypted {} {noun} for chart revision {}",
            files.len(),
            record.chart_revision
        );
        let mut parts = vec![summary.clone()];
        parts.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
        parts.extend(
            pairing
                .unread
                .as_ref()
                .map(|failure| format!("a newer commit cannot be read yet: {}", failure.message())),
        );
        parts.extend(
            pairing
                .unpaired
                .as_ref()
                .map(|why| format!("{}{}", api::conditions::NOT_PAIRED, why.explain())),
        );

        let source = sources::files_key(release);
        let whole = &record.whole;
        let followed = whole
            .followed
            .as_deref()
            .and_then(|followed| followed.strip_prefix("Kustomization "));
        let shown = EncryptedValuesStatus {
            delivery: Some(reconciliation.runtime().options.delivery.name().into()),
            files: Some(files),
            revision: Some(
                if source.is_some() {
                    &whole.revision
                } else {
                    &record.chart_revision
                }
                .clone(),
            ),
            source: Some(source.unwrap_or_else(|| chart.key.clone()).to_string()),
            kustomization: followed.map(str::to_owned),
            published_revision: Some(whole.revision.clone()),
            applied_revision: whole.followed.is_some().then(|| whole.revision.clone()),
            chart_revision: Some(record.chart_revision.clone()),
            chart_digest: Some(whole.chart.clone()),
            warnings: (!warnings.is_empty()).then_some(warnings),
            ..EncryptedValuesStatus::default()
        };
        Self {
            record,
            summary,
            message: parts.join("; "),
            new_warnings,
            shown,
            is_new,
        }
    }

    pub fn write(&self, edit: &mut Edit<'_>) {
        edit.set(
            VALUES_DECRYPTED,
            State::True,
            Reason::Decrypted,
            &self.message,
        );
        edit.shown = Some(self.shown.clone());
        edit.is_shown_new = self.is_new;
    }

    /// Call it once the status and the record are written. Returns whether an alert was standing.
    pub async fn conclude(&mut self, reconciliation: &Reconciliation) -> bool {
        for warning in self.new_warnings.drain(..) {
            reconciliation.announce(Tone::Error, Reason::ValuesWarning, &warning);
        }
        let whole = &self.record.whole;
        if std::mem::take(&mut self.is_new) {
            let ciphertext = (
                reconciliation.release.namespace().to_owned(),
                whole.files.clone(),
            );
            reconciliation
                .context
                .memory
                .ciphertext
                .invalidate(&ciphertext)
                .await;
            reconciliation.with_memory(|remembered| {
                remembered.whole = None;
                remembered
                    .readings
                    .retain(|reading| reading.artifact != whole.artifact);
            });
        }
        reconciliation.with_memory(|remembered| {
            remembered.bad_files = None;
            remembered.alert.take().is_some()
        })
    }
}

/// The wait that a release shows while a commit that changes it is being applied.
pub(crate) fn awaiting(applier: &str) -> Failure {
    Failure::wait(
        Reason::KustomizationNotReady,
        format!("waiting for {applier} to apply a commit in full"),
    )
}
