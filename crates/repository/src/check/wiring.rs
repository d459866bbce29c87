//! How a HelmRelease is tied to Flux: its API version and its sources.

use std::path::Path;

use values::pipeline::ValuesFile;

use super::report::Report;
use crate::cluster::Controllers;
use crate::finding::{Code, Finding, Severity};
use crate::manifests::object_id::ObjectId;
use crate::manifests::unknowns::is_unknown;
use crate::manifests::{Manifest, is_kustomization};
use crate::options::pick_named;
use crate::sources::generator_of;
use crate::workspace::{Release, Workspace};

/// Only for a HelmRelease with our fields.
pub(super) fn check_wiring(workspace: &Workspace, release: &Release, report: &mut Report) {
    let manifest = &release.manifest;
    if manifest
        .text(&["apiVersion"])
        .is_some_and(|version| version.contains("beta"))
    {
        let message =
            "newer Flux versions serve no beta HelmRelease; use helm.toolkit.fluxcd.io/v2";
        report.add(
            Severity::Warning,
            Code::ApiVersion,
            manifest.error_at(&["apiVersion"], message),
        );
    }
    let chart = workspace.chart_spec(release);
    if chart
        .as_ref()
        .is_some_and(|(chart, _)| release::keeps_old_files(&release.object, chart))
    {
        let error = manifest.error_at(
            &["spec", "chart", "spec", "reconcileStrategy"],
            release::CHART_VERSION_WARNING,
        );
        report.add(Severity::Warning, Code::ChartVersion, error);
    }
}

pub(super) fn check_sources(
    workspace: &Workspace,
    controllers: &Controllers,
    release: &Manifest,
    report: &mut Report,
) {
    for (field, is_confined) in [
        (
            &["spec", "chart", "spec", "sourceRef"][..],
            controllers.confines_releases,
        ),
        (&["spec", "chartRef"], controllers.confines_releases),
        (
            &["spec", "valuesFilesSourceRef"],
            controllers.confines_files,
        ),
    ] {
        check_reference(workspace, release, field, is_confined, report);
    }
}

/// `is_confined`: the controller that reads the field runs with `--no-cross-namespace-refs`.
pub(super) fn check_reference(
    workspace: &Workspace,
    manifest: &Manifest,
    field: &[&str],
    is_confined: bool,
    report: &mut Report,
) {
    let Some(source) = workspace.inventory.referent_at(manifest, field) else {
        return;
    };
    if manifest
        .value(field)
        .is_some_and(|reference| is_unknown(manifest, reference))
    {
        return;
    }
    let at = |part: &str, message: String| manifest.error_at(&[field, &[part]].concat(), message);
    if is_confined && source.namespace != workspace.inventory.namespace_of(manifest) {
        let message = format!(
            "{source} is in another namespace, which --no-cross-namespace-refs forbids; give this one a source of its own"
        );
        report.add(
            Severity::Error,
            Code::CrossNamespace,
            at("namespace", message),
        );
    }
    if manifest.origin.is_some() && !exists(workspace, &source) {
        let message = format!(
            "no manifest defines {source}; correct the reference, or if it is made elsewhere, add it with -f"
        );
        let finding = Finding::error(Code::MissingSource, at("name", message));
        report.findings.push(finding.for_lack_of(&source.name));
    }
}

pub(super) fn exists(workspace: &Workspace, source: &ObjectId) -> bool {
    workspace.inventory.find(source).is_some()
        || workspace.sources.is_own(source)
        || generator_of(source, &workspace.inventory).is_some()
        || pick_named(&workspace.options.sources, &source.namespace, &source.name).is_some()
}

/// Without a kustomization.yaml, kustomize-controller applies every YAML file in and under a
/// folder. With `--cluster`, the build finds that out.
pub(super) fn is_taken_for_manifest(file: &ValuesFile, release: &Manifest) -> bool {
    let Ok(file) = Path::new(&file.name).canonicalize() else {
        return false;
    };
    let Ok(manifest) = Path::new(&release.file.name).canonicalize() else {
        return false;
    };
    let Some(folder) = manifest.parent() else {
        return false;
    };
    let is_yaml = file
        .extension()
        .is_some_and(|extension| extension == "yaml" || extension == "yml");
    // A chart beside a manifest is not laid out for a Kustomization, or is left out in some other
    // way.
    let is_in_chart = file
        .ancestors()
        .take_while(|inner| *inner != folder)
        .any(|inner| inner.join("Chart.yaml").exists());
    let is_among_manifests = file.starts_with(folder) && !is_in_chart;
    let has_kustomization = file.ancestors().skip(1).any(is_kustomization);
    is_yaml && is_among_manifests && !has_kustomization
}
