//! What helm-controller will record of a chart in its attempt, and so what the gate can compare.

use api::conditions::Reason;
use release::helm::schema::chart_info;
use values::paths::Root;

use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::survey::listed_files::{CHART_FILE, download_failure};
use crate::helmrelease::watched::kinds::is_helm_chart;
use crate::helmrelease::watched::sources::Resolved;
use crate::runtime::{Failure, Outcome};

/// The digest in the artifact's revision if it has one, and otherwise the version in Chart.yaml. An
/// OCI tag, a repository's index or an ExternalArtifact's revision need not equal that version.
pub(super) async fn identify(reconciliation: &Reconciliation, chart: &Resolved) -> Outcome<String> {
    let revision = &chart.artifact.revision;
    if !is_helm_chart(&chart.key) && revision.contains(':') {
        return Ok(revision.rsplit('@').next().unwrap_or(revision).to_owned());
    }
    // source-controller takes the revision of a chart that it packages from Chart.yaml.
    if chart.folder_chart().is_some() {
        return Ok(revision.clone());
    }
    let of_this_chart = reconciliation
        .record
        .as_ref()
        .filter(|record| record.whole.chart == chart.artifact.digest);
    if let Some(identity) = of_this_chart.and_then(|record| record.chart_identity.clone()) {
        return Ok(identity);
    }
    let root = Root::Chart { folder: None };
    let wanted = [CHART_FILE.to_owned()];
    let snapshot = reconciliation
        .context
        .downloader
        .files(&chart.to_download(), &root, &wanted)
        .await;
    let snapshot = snapshot.map_err(|error| download_failure(chart, &wanted, error))?;
    Ok(chart_info(&root.find(CHART_FILE, &snapshot)?.content)?.version)
}

/// For new values. The gate cannot tell apart two charts of one identity, so it cannot give each
/// its own. Returns a warning if the values are released all the same.
pub(super) fn check_distinct(
    reconciliation: &Reconciliation,
    chart: &Resolved,
    identity: &str,
) -> Outcome<Option<String>> {
    let Some(record) = &reconciliation.record else {
        return Ok(None);
    };
    if record.whole.chart == chart.artifact.digest
        || record.chart_identity.as_deref() != Some(identity)
    {
        return Ok(None);
    }
    let revision = &chart.artifact.revision;
    if record.chart_revision == *revision {
        return Ok(Some(format!(
            "the chart's content changed under revision {revision}, and helm-controller cannot tell the two apart, so \
             chart and values may have been released unpaired; give each change a new version"
        )));
    }
    if reconciliation
        .release
        .spec
        .values_files_source_ref
        .is_some()
    {
        return Ok(None);
    }
    let message = format!(
        "{} has new values under revision {revision}, but its Chart.yaml still says {identity}, so helm-controller \
         cannot tell it from the last chart; change the version, or add a digest to the revision",
        chart.key
    );
    Err(Failure::retry(Reason::ArtifactFailed, message))
}
