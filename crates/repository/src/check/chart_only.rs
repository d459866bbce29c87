//! Checks a chart and its files where no HelmRelease is at hand, as in a tenant's repository.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use document::Map;
use serde_json::json;
use values::paths::Root;
use values::pipeline::ValuesFile;

use super::applied_files::is_named_as_encrypted;
use super::file::FileChecker;
use super::render::Renderer;
use super::report::Report;
use crate::checkout::{Chart, Checkout};
use crate::finding::{Code, Finding};
use crate::manifests::place::shown;
use crate::manifests::{self, read_values_file, sops_file};
use crate::workspace::{ListedFiles, LocalChart, Workspace};

/// Those of `--chart`, or else those in the folders of `-f`.
pub(super) fn chart_folders(workspace: &Workspace) -> Result<Vec<PathBuf>> {
    let options = &workspace.options;
    let mut charts: Vec<PathBuf> = options
        .charts
        .iter()
        .map(|chart| chart.path.clone())
        .collect();
    if !charts.is_empty() {
        return Ok(charts);
    }
    for folder in options.filenames.iter().filter(|path| path.is_dir()) {
        let checkout = Checkout::open(folder, None)?;
        let paths = checkout.names_under("").map(|name| checkout.path_of(name));
        let found = paths.filter(|path| path.ends_with("Chart.yaml"));
        charts.extend(found.filter_map(|path| Some(path.parent()?.to_owned())));
    }
    let all = charts.clone();
    charts.retain(|chart| {
        !all.iter()
            .any(|outer| outer != chart && chart.starts_with(outer))
    });
    Ok(charts)
}

pub(super) async fn check_chart(
    folder: &Path,
    renderer: &Renderer<'_>,
    report: &mut Report,
) -> Result<()> {
    let Renderer {
        options,
        workspace,
        keys,
        ..
    } = *renderer;
    let checkout = Checkout::open(folder, None)?;
    let chart = LocalChart {
        chart: Chart::from_checkout(&checkout, ".")?,
        values_files: Vec::new(),
        root: Root::Chart { folder: None },
        location: folder.to_owned(),
    };
    let read = |path: &PathBuf| read_values_file(Path::new(&shown(path)));
    let mut files = options
        .values_files
        .iter()
        .map(read)
        .collect::<Result<Vec<_>>>()?;
    let has_order = !files.is_empty();
    if !has_order {
        for name in checkout
            .names_under("")
            .filter(|name| !name.starts_with("templates/"))
        {
            let file = read(&checkout.path_of(name))?;
            if sops_file::has_ciphertext(&file) || is_named_as_encrypted(name) {
                files.push(file);
            }
        }
    }
    let mut checker = FileChecker {
        keys,
        needs_keys: options.needs_keys(),
        report,
    };
    let mut is_readable = !files.is_empty();
    for file in &files {
        is_readable &= checker.check(file, false, &mut Map::new()).await;
    }
    if !is_readable {
        return Ok(());
    }
    let stand_in = ValuesFile {
        name: shown(&folder.join("Chart.yaml")),
        content: json!({"kind": "HelmRelease", "metadata": {"name": "release"}, "spec": {}})
            .to_string()
            .into(),
    };
    let manifest = manifests::parse(&stand_in)?
        .pop()
        .context("it is one manifest")?;
    if !has_order && files.len() > 1 {
        let message = "the chart was not rendered; name the files of one release, in their order";
        report
            .findings
            .push(Finding::not_checked(manifest.error_at(&[], message)));
        return Ok(());
    }
    let listed = ListedFiles {
        encrypted: files,
        ..ListedFiles::default()
    };
    let release = workspace.read_release(&manifest)?;
    if let Err(failure) = renderer
        .render(&release, Some(&chart), &listed, report)
        .await
    {
        let error = manifest.error_at(&[], format!("{failure:#}"));
        report.findings.push(Finding::error(Code::Render, error));
    }
    Ok(())
}
