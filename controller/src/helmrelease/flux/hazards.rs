//! Where the pairing guarantee ends. These cases cannot be prevented from here, so they are reported.

use crate::helmrelease::reconciliation::Reconciliation;
use crate::helmrelease::sources::Sources;
use crate::runtime::{Failure, Severity};

/// The warning for new values that come with new content under an old chart revision.
pub(super) fn reused_revision(reconciliation: &Reconciliation, sources: &Sources) -> Option<String> {
    let published = reconciliation.ours();
    let artifact = &sources.chart.artifact;
    let is_reused = published.chart_revision.as_ref() == Some(&artifact.revision)
        && published.chart_digest.as_ref() != Some(&artifact.digest);
    is_reused.then(|| {
        format!(
            "the chart's content changed under revision {}, and helm-controller cannot tell the two apart, so chart and \
             values may have been released unpaired; give each change a new version",
            artifact.revision
        )
    })
}

/// A new name in Chart.yaml changes no spec, so helm-controller can uninstall the release before we have held it.
pub(super) fn explain_uninstall(reconciliation: &Reconciliation, mut failure: Failure) -> Failure {
    let status = reconciliation.status();
    let is_uninstalled =
        status.history.is_empty() && status.last_attempted_revision.is_some() && status.storage_namespace.is_none();
    if is_uninstalled && matches!(failure.severity, Severity::Retry | Severity::Stall) {
        failure.message.push_str("\nthe release is down until this is fixed: helm-controller has uninstalled it, as it does when the chart's name changes");
    }
    failure
}
