//! Where the pairing guarantee ends. These cases cannot be prevented from here, so they are reported.

use crate::helmrelease::reconciliation::Reconciliation;
use crate::helmrelease::sources::Sources;
use crate::runtime::{Failure, Severity};

/// Warnings for a publication that is about to be bound.
pub(super) fn detect(reconciliation: &Reconciliation, sources: &Sources, values_changed: bool) -> Vec<String> {
    let ours = reconciliation.ours();
    let artifact = &sources.chart.artifact;
    let mut warnings = Vec::new();
    let is_same_revision = ours.chart_revision.as_ref() == Some(&artifact.revision);
    if values_changed && is_same_revision && ours.chart_digest.as_ref() != Some(&artifact.digest) {
        warnings.push(format!(
            "the chart's content changed under revision {}, and helm-controller cannot tell the two apart, so \
             chart and values may have been released unpaired; give each change a new version",
            artifact.revision
        ));
    }
    let released = reconciliation
        .status()
        .history
        .first()
        .filter(|_| ours.chart_revision.is_none() && reconciliation.release.spec.values_binding.is_none());
    if let Some(released) = released {
        warnings.push(format!(
            "revision {} was released before the HelmRelease had our fields, so it was not paired; when moving a \
             release over, add the fields in one commit and change the chart in the next",
            released.version
        ));
    }
    warnings
}

/// helm-controller uninstalls a renamed release before it reaches the gate, so a failure then means downtime.
pub(super) fn explain_uninstall(reconciliation: &Reconciliation, sources: &Sources, mut failure: Failure) -> Failure {
    let release = &reconciliation.release;
    let is_renamed = reconciliation.status().history.first().is_some_and(|last| {
        last.name != release::release_name(release)
            || last.namespace != release.target_namespace()
            || sources.chart.source.status.observed_chart_name.as_ref().is_some_and(|name| *name != last.chart_name)
    });
    let is_uninstalled =
        reconciliation.status().history.is_empty() && reconciliation.status().last_attempted_revision.is_some();
    if failure.severity != Severity::Stale && (is_renamed || is_uninstalled) {
        failure.message.push_str(
            "\nthe release is down until this is fixed: helm-controller uninstalls it without waiting for the \
             values when its name, namespace or chart name changes",
        );
    }
    failure
}
