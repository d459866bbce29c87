//! One run of `check`: its parts in order, and what the user has chosen to skip.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use tokio::sync::OnceCell;

use super::applied_files::check_applied_file;
use super::chart_only::{chart_folders, check_chart};
use super::cluster_keys::check_cluster_keys;
use super::file::FileChecker;
use super::flux_objects::{Schemas, check_other_objects};
use super::options::CheckOptions;
use super::releases::check_releases;
use super::render::Renderer;
use super::report::Report;
use super::unlisted::check_unlisted;
use crate::cluster::Controllers;
use crate::finding::{Code, Finding};
use crate::keys::{Keys, Reach};
use crate::manifests::place::shown;
use crate::sources::Sources;
use crate::workspace::Workspace;

pub async fn check(options: &CheckOptions) -> Result<Report> {
    let reach = if options.decrypt || options.resolve {
        Reach::Everything
    } else {
        Reach::AtHand
    };
    let keys = &Keys::load(&options.workspace.keys, reach)?;
    let workspace =
        &Workspace::load(&options.workspace, Sources::new(&options.workspace), keys).await?;
    check_workspace(options, workspace, keys).await
}

pub(crate) async fn check_workspace(
    options: &CheckOptions,
    workspace: &Workspace,
    keys: &Keys,
) -> Result<Report> {
    let has_releases = workspace.release_manifests().next().is_some();
    if let Some(name) = &options.workspace.release
        && !has_releases
        && workspace.findings.is_empty()
    {
        bail!(
            "the manifests have no HelmRelease {name}; check {}",
            options.workspace.manifests_flag()
        );
    }
    let renderer = Renderer {
        options,
        workspace,
        keys,
        helm: OnceCell::new(),
    };
    let mut report = Report::default();
    if !has_releases && options.workspace.cluster.is_none() {
        for folder in chart_folders(workspace)? {
            check_chart(&folder, &renderer, &mut report).await?;
        }
    } else {
        ensure!(
            options.values_files.is_empty(),
            "a HelmRelease lists its own files; pass files only with --chart alone"
        );
    }

    let mut controllers = Controllers::of(&workspace.inventory);
    controllers.confines_files |= options.no_cross_namespace_refs;
    controllers.confines_releases |= options.no_cross_namespace_refs;
    let schemas = Schemas::of(&workspace.inventory);
    if options.workspace.release.is_none() {
        check_other_objects(
            workspace,
            &schemas,
            controllers.confines_kustomizations,
            &mut report,
        );
    }
    check_releases(&renderer, &schemas, &controllers, &mut report).await;
    check_files(&renderer, &mut report).await?;

    // The build stumbles over a damaged file too, but the file's own check knows the line.
    let is_damage = |finding: &&Finding| finding.code == Code::DamagedFile;
    let damaged: HashSet<String> = report
        .findings
        .iter()
        .filter(is_damage)
        .map(|one| one.file.clone())
        .collect();
    let of_builds = workspace.findings.iter();
    report.findings.extend(
        of_builds
            .filter(|one| !is_damage(one) || !damaged.contains(&one.file))
            .cloned(),
    );
    for finding in &mut report.findings {
        finding.message = workspace.secret_variables.apply(&finding.message);
    }
    report.findings.sort();
    report.findings.dedup();
    let count_before = report.findings.len();
    report.findings.retain(|finding| {
        !options
            .skipped
            .iter()
            .any(|name| is_skipped_by(finding, name))
    });
    report.waived = count_before - report.findings.len();
    if report.is_empty() && report.findings.is_empty() {
        bail!(
            "the manifests have no HelmRelease and no SOPS file; check {}",
            options.workspace.manifests_flag()
        );
    }
    Ok(report)
}

async fn check_files(renderer: &Renderer<'_>, report: &mut Report) -> Result<()> {
    let Renderer {
        options,
        workspace,
        keys,
        ..
    } = *renderer;
    let mut used = workspace.used_files();
    if options.workspace.release.is_some() {
        let ids = workspace
            .release_manifests()
            .map(|release| workspace.inventory.id_of(release));
        let wanted: Vec<String> = ids
            .map(|id| format!("{}/{}", id.namespace, id.name))
            .collect();
        used.retain(|_, file| {
            workspace
                .releases_reached_by(file)
                .iter()
                .any(|one| wanted.contains(one))
        });
    } else if options.workspace.cluster.is_some() {
        let others = workspace.other_sops_files(&used)?;
        check_unlisted(workspace, &used, &others, report)?;
        report.other_files = others.into_values().map(|file| file.name).collect();
    }
    check_cluster_keys(&used, report);
    let mut checker = FileChecker {
        keys,
        needs_keys: options.needs_keys(),
        report,
    };
    for file in used.values() {
        check_applied_file(file, &mut checker).await;
    }
    Ok(())
}

/// `name` is that of a file, a folder, or an object that is not at hand.
fn is_skipped_by(finding: &Finding, name: &str) -> bool {
    let path = shown(Path::new(name));
    let is_in_path = !path.is_empty() && Path::new(&finding.file).starts_with(path);
    is_in_path || finding.absent.as_deref() == Some(name)
}
