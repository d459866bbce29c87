//! A release's chart and listed files, as source-controller would serve them from a working copy.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use api::{ChartSpec, non_empty};
use values::archive::Snapshot;
use values::checkout::{Chart, Checkout, join};
use values::paths::Root;
use values::pipeline::ValuesFile;

use crate::git;
use crate::options::pick;
use crate::workspace::{Release, Workspace, typed};

pub struct LocalChart {
    pub chart: Chart,
    /// Its `valuesFiles`, by the paths that the user sees.
    pub values_files: Vec<ValuesFile>,
    root: Root,
    /// Where the user sees it.
    location: PathBuf,
}

/// Where a release's listed files are.
pub struct Files {
    snapshot: Snapshot,
    root: Root,
    location: PathBuf,
}

impl Files {
    /// The file, named by the path that the user sees.
    pub fn find(&self, listed: &str) -> Result<ValuesFile, values::Error> {
        let file = self.root.find(listed, &self.snapshot)?;
        let name =
            self.root.candidates(listed).into_iter().find(|name| self.snapshot.get(name).is_some()).unwrap_or_default();
        Ok(ValuesFile { name: shown(&self.location.join(name)), ..file })
    }

    pub fn find_all(&self, listed: &[String]) -> Result<Vec<ValuesFile>, values::Error> {
        listed.iter().map(|listed| self.find(listed)).collect()
    }
}

fn shown(path: &Path) -> String {
    path.components().filter(|part| *part != std::path::Component::CurDir).collect::<PathBuf>().display().to_string()
}

impl Workspace {
    /// The chart template, or the spec of the HelmChart that `chartRef` names, with its source's namespace.
    pub fn chart_spec(&self, release: &Release) -> Option<(ChartSpec, String)> {
        let spec = &release.object.spec;
        let own = release.object.namespace();
        if let Some(template) = &spec.chart {
            return Some((
                template.spec.clone(),
                non_empty(&template.spec.source_ref.namespace).unwrap_or(own).to_owned(),
            ));
        }
        let named = spec.chart_ref.as_ref().filter(|named| named.kind == api::SourceKind::HelmChart)?;
        let namespace = non_empty(&named.namespace).unwrap_or(own);
        Some((typed(self.find("HelmChart", namespace, &named.name)?.value(&["spec"])?).ok()?, namespace.to_owned()))
    }

    /// `None` for a chart that is not in a checkout and was not given with `--chart`.
    pub fn chart(&self, release: &Release) -> Result<Option<LocalChart>> {
        let (spec, namespace) = self.chart_spec(release).unwrap_or_default();
        let is_from_folder = !spec.chart.is_empty() && spec.source_ref.kind.holds_folders();
        let source = || self.checkout(spec.source_ref.kind.name(), &namespace, &spec.source_ref.name);
        let (mut chart, location) = match pick(&self.options.charts, release.object.namespace(), release.object.name())
        {
            Some(path) if path.is_dir() => {
                (Chart::from_checkout(&Checkout::open_unfiltered(path)?, ".")?, path.to_owned())
            }
            Some(path) => {
                let file = std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
                (Chart::from_archive(file).with_context(|| path.display().to_string())?, path.to_owned())
            }
            None if is_from_folder => {
                let (checkout, folder) = source()?;
                (Chart::from_checkout(&checkout, &spec.chart)?, folder.join(spec.chart.trim_start_matches('/')))
            }
            None => return Ok(None),
        };

        // In a folder's source, valuesFiles start at the source's root; in a packaged chart, at the chart's.
        let starts_at_source = is_from_folder && !spec.chart.ends_with(".tgz");
        let mut values_files = Vec::new();
        for (index, listed) in spec.values_files.iter().enumerate() {
            let name = join("", listed).unwrap_or_default();
            let (content, base) = if starts_at_source {
                (source()?.0.read(&name)?, source()?.1)
            } else {
                (chart.file(&name).map(<[u8]>::to_vec), &*location)
            };
            match content {
                Some(content) => {
                    values_files.push(ValuesFile { name: shown(&base.join(name)), content: content.into() })
                }
                None if spec.ignore_missing_values_files => {}
                None => bail!(release.manifest.error_at(
                    &["spec", "chart", "spec", "valuesFiles", &index.to_string()],
                    format!(
                        "{listed} is missing or ignored; valuesFiles start at the root of the {}",
                        if starts_at_source { "source" } else { "chart" }
                    ),
                )),
            }
        }
        if !values_files.is_empty() {
            chart.replace_defaults(
                &values_files.iter().map(|file| (file.name.clone(), file.content.to_vec())).collect::<Vec<_>>(),
            )?;
        }
        // Flux appends the commit, and with valuesFiles the HelmChart's generation, which starts at 1.
        let commit = (is_from_folder && spec.follows_revision()).then(|| git::head_commit(source().ok()?.1)).flatten();
        let metadata: Vec<String> =
            commit.into_iter().chain((!spec.values_files.is_empty()).then(|| "1".into())).collect();
        if !metadata.is_empty() {
            chart.set_build_metadata(&metadata.join("."))?;
        }
        Ok(Some(LocalChart {
            chart,
            values_files,
            root: Root::Chart { folder: is_from_folder.then(|| spec.chart.clone()) },
            location,
        }))
    }

    /// `None` if the files are in a chart that is not at hand.
    pub fn files(&self, release: &Release, chart: Option<&LocalChart>) -> Result<Option<Files>> {
        let listed = release.object.spec.listed_files();
        Ok(match (&release.object.spec.values_files_source_ref, chart) {
            (Some(named), _) => {
                let namespace = non_empty(&named.namespace).unwrap_or(release.object.namespace());
                let (checkout, folder) = self.checkout(named.kind.name(), namespace, &named.name)?;
                Some(Files { snapshot: checkout.snapshot(&listed)?, root: Root::Source, location: folder.to_owned() })
            }
            (None, Some(local)) => Some(Files {
                snapshot: local.chart.snapshot(&local.root, &listed)?,
                root: local.root.clone(),
                location: local.location.clone(),
            }),
            (None, None) => None,
        })
    }

    pub fn no_chart(release: &Release) -> values::Error {
        release.manifest.error_at(
            &["spec"],
            format!(
                "the chart is not in a checkout; fetch it with `helm pull`, and pass --chart {}=FILE",
                release.object.name()
            ),
        )
    }
}
