//! A release's chart, as source-controller would serve it.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use api::{ChartSpec, SourceKind};
use values::paths::Root;
use values::pipeline::ValuesFile;

use super::loaded::{Fetch, Workspace, typed};
use super::release::Release;
use crate::checkout::{Chart, Checkout, join};
use crate::manifests::Manifest;
use crate::manifests::object_id::ObjectId;
use crate::manifests::place::shown;
use crate::options::pick;
use crate::sources::{Artifact, FetchedChart, RemoteChart, fetch_chart};

pub struct LocalChart {
    pub chart: Chart,
    /// Its `valuesFiles`, by the paths that the user sees.
    pub values_files: Vec<ValuesFile>,
    pub root: Root,
    /// Where the user sees it.
    pub location: PathBuf,
}

fn read_archive(path: &Path) -> Result<Chart> {
    let file =
        std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Chart::from_archive(file).with_context(|| path.display().to_string())
}

impl Workspace {
    /// The chart template, or the spec of the HelmChart that `chartRef` names, with its source.
    pub fn chart_spec(&self, release: &Release) -> Option<(ChartSpec, ObjectId)> {
        let spec = &release.object.spec;
        if let Some(template) = &spec.chart {
            let chart = template.helm_chart()?;
            return Some((chart.clone(), release.source_id(&chart.source_ref)));
        }
        let named = release.source_id(
            spec.chart_ref
                .as_ref()
                .filter(|named| named.kind == SourceKind::HelmChart)?,
        );
        let chart: ChartSpec = typed(self.inventory.find(&named)?.value(&["spec"])?).ok()?;
        let source = ObjectId::new(
            chart.source_ref.kind.name(),
            &named.namespace,
            &chart.source_ref.name,
        );
        Some((chart, source))
    }

    /// The source that the chart is built from, or that serves it.
    pub fn chart_source(&self, release: &Release) -> Option<ObjectId> {
        let named = || {
            release
                .object
                .spec
                .chart_ref
                .as_ref()
                .map(|named| release.source_id(named))
        };
        self.chart_spec(release)
            .map(|(_, source)| source)
            .or_else(named)
    }

    /// `None` for a chart that is not at hand.
    pub fn chart(&self, release: &Release, fetch: Fetch) -> Result<Option<LocalChart>> {
        let spec = self
            .chart_spec(release)
            .map(|(spec, _)| spec)
            .unwrap_or_default();
        let is_from_folder = !spec.chart.is_empty() && spec.source_ref.kind.holds_folders();
        // A HelmChart's source is read as one without a name if its kind is unknown.
        if is_from_folder && spec.source_ref.name.is_empty() {
            bail!("flux-sops does not know the kind of the HelmChart's source; upgrade flux-sops");
        }
        let source = self.chart_source(release);
        let given = pick(
            &self.options.charts,
            release.object.namespace(),
            release.object.name(),
        );
        let artifact = match &source {
            Some(source) if is_from_folder => match self.artifact(source, fetch) {
                // With --chart, the source is needed only for valuesFiles.
                Err(_) if given.is_some() && spec.values_files.is_empty() => None,
                outcome => outcome?,
            },
            _ => None,
        };
        let (mut chart, location) = match (given, &artifact, source) {
            (Some(path), ..) if path.is_dir() => (
                Chart::from_checkout(&Checkout::open_unfiltered(path)?, ".")?,
                path.to_owned(),
            ),
            (Some(path), ..) => (read_archive(path)?, path.to_owned()),
            (None, Some(artifact), _) => (
                Chart::from_checkout(&artifact.checkout, &spec.chart)?,
                artifact.folder.join(spec.chart.trim_start_matches('/')),
            ),
            (None, None, Some(source)) if fetch == Fetch::IfNeeded => {
                match self.packaged_chart(&source, &spec)? {
                    Some(chart) => (chart, PathBuf::from(source.name)),
                    None => return Ok(None),
                }
            }
            (None, None, None)
                if fetch == Fetch::IfNeeded && release.object.spec.chart.is_some() =>
            {
                let chart =
                    self.chart_in_registry(&release.manifest, &["spec", "chart", "spec"])?;
                (chart, PathBuf::from(release.object.name()))
            }
            _ => return Ok(None),
        };
        if fetch == Fetch::IfNeeded && given.is_none() && is_from_folder {
            self.add_remote_dependencies(&mut chart)?;
        }
        // In a folder's source, valuesFiles start at the source's root; in a packaged chart, at the
        // chart's.
        let is_packaged = spec.chart.ends_with(".tgz");
        let base = if is_packaged { None } else { artifact.as_ref() };
        let values_files = values_files(release, &spec, base, &chart, &location)?;
        // Even if all are missing, they take the place of the chart's defaults.
        if !spec.values_files.is_empty() {
            chart.replace_defaults(&values_files)?;
        }
        let built_from = artifact.as_deref().filter(|_| self.names_commits);
        if let Some(metadata) = build_metadata(&spec, built_from) {
            chart.set_build_metadata(&metadata)?;
        }
        Ok(Some(LocalChart {
            chart,
            values_files,
            root: Root::Chart {
                folder: is_from_folder.then(|| spec.chart.clone()),
            },
            location,
        }))
    }

    fn fetch(&self, remote: &RemoteChart) -> Result<FetchedChart> {
        fetch_chart(&self.cache, &self.options.programs.helm, remote)
    }

    /// `None` unless a manifest says where it is.
    fn packaged_chart(&self, source: &ObjectId, spec: &ChartSpec) -> Result<Option<Chart>> {
        let Some(manifest) = self.inventory.find(source) else {
            return Ok(None);
        };
        manifest.require_resolved()?;
        match manifest.kind() {
            "HelmRepository" => {
                let url = manifest.text(&["spec", "url"]).unwrap_or_default();
                let version = spec.version.as_deref().unwrap_or_default();
                let remote = RemoteChart::in_repository(
                    url,
                    &spec.chart,
                    version,
                    manifest.is_true(&["spec", "insecure"]),
                );
                read_archive(&self.fetch(&remote)?.archive).map(Some)
            }
            "OCIRepository" => self.chart_in_registry(manifest, &["spec"]).map(Some),
            _ => Ok(None),
        }
    }

    /// `spec` is where the manifest has an OCIRepository's spec.
    fn chart_in_registry(&self, manifest: &Manifest, spec: &[&str]) -> Result<Chart> {
        let fetched = self.fetch(&RemoteChart::of_oci_repository(manifest, spec)?)?;
        let mut chart = read_archive(&fetched.archive)?;
        // As helm-controller does, so that a tag which has moved is an upgrade.
        if let Some(short) = fetched.digest.as_ref().and_then(|digest| digest.get(..12)) {
            chart.set_build_metadata(short)?;
        }
        Ok(chart)
    }

    fn add_remote_dependencies(&self, chart: &mut Chart) -> Result<()> {
        for dependency in chart.missing_dependencies() {
            let remote = RemoteChart::in_repository(
                &dependency.repository,
                &dependency.name,
                &dependency.version,
                false,
            );
            chart.add_dependency(
                &dependency.name,
                read_archive(&self.fetch(&remote)?.archive)?,
            );
        }
        Ok(())
    }

    pub fn no_chart(release: &Release) -> values::Error {
        let message = format!(
            "the chart is not in a checkout; fetch it with `helm pull`, and pass --chart {}=FILE",
            release.object.name()
        );
        release.manifest.error_at(&["spec"], message)
    }
}

/// What Flux appends to a chart's version: the commit, and with `valuesFiles` the HelmChart's
/// generation, which starts at 1.
fn build_metadata(spec: &ChartSpec, artifact: Option<&Artifact>) -> Option<String> {
    let mut parts = Vec::new();
    if spec.follows_revision() {
        parts.extend(artifact.and_then(Artifact::short_commit));
    }
    if !spec.values_files.is_empty() {
        parts.push("1");
    }
    if parts.is_empty() {
        None
    } else {
        Some(parts.join("."))
    }
}

fn values_files(
    release: &Release,
    spec: &ChartSpec,
    base: Option<&Rc<Artifact>>,
    chart: &Chart,
    location: &Path,
) -> Result<Vec<ValuesFile>> {
    let mut files = Vec::new();
    for (index, listed) in spec.values_files.iter().enumerate() {
        let name = join("", listed).unwrap_or_default();
        let (content, path) = match base {
            Some(artifact) => (
                artifact.checkout.read(&name)?,
                artifact.checkout.path_of(&name),
            ),
            None => (chart.file(&name).map(<[u8]>::to_vec), location.join(&name)),
        };
        match content {
            Some(content) => files.push(ValuesFile {
                name: shown(&path),
                content: content.into(),
            }),
            None if spec.ignore_missing_values_files => {}
            None => {
                let root = if base.is_some() { "source" } else { "chart" };
                let message = format!(
                    "{listed} is missing or ignored; valuesFiles start at the root of the {root}"
                );
                bail!(release.manifest.error_at(
                    &["spec", "chart", "spec", "valuesFiles", &index.to_string()],
                    message
                ));
            }
        }
    }
    Ok(files)
}
