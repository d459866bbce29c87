//! A chart in memory, built from a working copy as source-controller builds a HelmChart.

use std::collections::BTreeMap;
use std::io::Read;

use document::{Map, Value, emit, parse_plain_values};
use flate2::Compression;
use flate2::write::GzEncoder;
use release::helm::schema::{ChartInfo, chart_info};
use values::archive::{CHART_BYTES, Kind, Snapshot, damaged, for_each_entry};
use values::paths::{Root, normalize};
use values::pipeline::ValuesFile;
use values::{Error, Stage};

use super::Checkout;
use super::ignore::HelmIgnore;

const HELM_IGNORED: &str = ".helmignore keeps it out of the packaged chart; take it out of .helmignore, or set valuesFilesSourceRef";
const MAX_DEPENDENCY_DEPTH: usize = 8;

#[derive(Clone, Default)]
pub struct Chart {
    files: BTreeMap<String, Vec<u8>>,
    /// Files in the chart's folder that are not packaged, and why.
    left_out: BTreeMap<String, &'static str>,
}

pub struct Dependency {
    pub name: String,
    pub version: String,
    pub repository: String,
}

/// A chart's `valuesFiles`, merged as source-controller merges them.
pub fn merge_values_files(files: &[ValuesFile]) -> Result<Map, Error> {
    let mut merged = Map::new();
    for file in files {
        let values = document::parse_first_document(&file.content);
        Value::merge_maps(
            &mut merged,
            values.map_err(|error| Error::from_sops(Stage::Values, &file.name, error))?,
        );
    }
    Ok(merged)
}

impl Chart {
    pub fn from_archive(gzipped: impl Read) -> Result<Self, Error> {
        let mut chart = Self::default();
        let mut unpacked = 0;
        for_each_entry(
            gzipped,
            &Root::Chart { folder: None },
            |name, kind, size, content| {
                unpacked += size;
                if unpacked > CHART_BYTES {
                    return Err(Stage::Artifact.error(format!(
                        "limit exceeded: the chart is larger than {} MiB",
                        CHART_BYTES >> 20
                    )));
                }
                if kind == Kind::File {
                    let mut bytes = Vec::new();
                    content.read_to_end(&mut bytes).map_err(damaged)?;
                    if chart.files.insert(name.to_owned(), bytes).is_some() {
                        return Err(Stage::Artifact
                            .error("it appears twice in the archive; package the chart again")
                            .in_file(name));
                    }
                }
                Ok(())
            },
        )?;
        chart.info().map(|_| chart)
    }

    /// The chart at `path` in a checkout: a folder, or a packaged chart.
    pub fn from_checkout(checkout: &Checkout, path: &str) -> Result<Self, Error> {
        let path = path.trim_start_matches('/');
        match checkout.read(path)? {
            Some(archive) => Self::from_archive(archive.as_slice()),
            None => Self::from_folder(
                checkout,
                &join("", path).unwrap_or_else(|| path.to_owned()),
                0,
            ),
        }
    }

    fn from_folder(checkout: &Checkout, folder: &str, depth: usize) -> Result<Self, Error> {
        let prefix = if folder.is_empty() {
            String::new()
        } else {
            format!("{folder}/")
        };
        if checkout.files.get(&format!("{prefix}Chart.yaml")) != Some(&None)
            || depth > MAX_DEPENDENCY_DEPTH
        {
            let message = "the source has no such file, or .sourceignore excludes it; check the chart's path and --source";
            return Err(Stage::Artifact
                .error(message)
                .in_file(&format!("{prefix}Chart.yaml")));
        }
        let ignore = checkout
            .read(&format!("{prefix}.helmignore"))?
            .unwrap_or_default();
        let ignore = HelmIgnore::new(&String::from_utf8_lossy(&ignore))?;
        let mut chart = Self::default();
        for (path, reason) in checkout.entries_under(folder) {
            let Some(name) = path.strip_prefix(&prefix) else {
                continue;
            };
            match reason.or(ignore.excludes(name).then_some(HELM_IGNORED)) {
                Some(reason) => _ = chart.left_out.insert(name.to_owned(), reason),
                None => {
                    _ = chart
                        .files
                        .insert(name.to_owned(), checkout.read(path)?.unwrap_or_default())
                }
            }
        }
        chart.add_local_dependencies(checkout, folder, depth)?;
        Ok(chart)
    }

    /// Flux packages `file://` dependencies itself. It downloads the others, which
    /// `helm dependency build` does here.
    fn add_local_dependencies(
        &mut self,
        checkout: &Checkout,
        folder: &str,
        depth: usize,
    ) -> Result<(), Error> {
        let fields = parse_plain_values(self.file("Chart.yaml").unwrap_or_default());
        let fields =
            fields.map_err(|error| Error::from_sops(Stage::Artifact, "Chart.yaml", error))?;
        for dependency in fields
            .get("dependencies")
            .and_then(Value::as_list)
            .unwrap_or_default()
        {
            let text = |field: &str| {
                dependency
                    .get(field)
                    .and_then(Value::expose_str)
                    .unwrap_or_default()
            };
            let unpacked = format!("charts/{}/", text("name"));
            let is_present = self.has_dependency(text("name"));
            let path = text("repository")
                .strip_prefix("file://")
                .and_then(|path| join(folder, path));
            if let Some(path) = path
                && !is_present
            {
                let nested = Self::from_folder(checkout, &path, depth + 1)?;
                self.files.extend(
                    nested
                        .files
                        .into_iter()
                        .map(|(name, bytes)| (format!("{unpacked}{name}"), bytes)),
                );
            }
        }
        Ok(())
    }

    fn has_dependency(&self, name: &str) -> bool {
        let unpacked = format!("charts/{name}/");
        let packed = format!("charts/{name}-");
        let is_packed = |file: &str| {
            file.strip_prefix(&packed).is_some_and(|rest| {
                rest.trim_start_matches('v')
                    .starts_with(|c: char| c.is_ascii_digit())
            })
        };
        self.files
            .keys()
            .any(|file| file.starts_with(&unpacked) || is_packed(file))
    }

    /// The dependencies that have to be downloaded, at the versions in Chart.lock if there is one.
    pub fn missing_dependencies(&self) -> Vec<Dependency> {
        let listing = self
            .file("Chart.lock")
            .or(self.file("Chart.yaml"))
            .unwrap_or_default();
        let fields = parse_plain_values(listing).unwrap_or_default();
        let listed = fields
            .get("dependencies")
            .and_then(Value::as_list)
            .unwrap_or_default()
            .iter()
            .map(|dependency| {
                let text = |field: &str| {
                    dependency
                        .get(field)
                        .and_then(Value::expose_str)
                        .unwrap_or_default()
                        .to_owned()
                };
                Dependency {
                    name: text("name"),
                    version: text("version"),
                    repository: text("repository"),
                }
            });
        let is_remote = |dependency: &Dependency| {
            dependency.repository.contains("://") && !dependency.repository.starts_with("file:")
        };
        listed
            .filter(|dependency| is_remote(dependency) && !self.has_dependency(&dependency.name))
            .collect()
    }

    pub fn add_dependency(&mut self, name: &str, dependency: Self) {
        self.files.extend(
            dependency
                .files
                .into_iter()
                .map(|(file, bytes)| (format!("charts/{name}/{file}"), bytes)),
        );
    }

    /// Each file's name and content, those of unpacked subcharts included.
    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.files
            .iter()
            .map(|(name, bytes)| (name.as_str(), bytes.as_slice()))
    }

    /// The first file that has this text in it.
    pub fn file_with(&self, text: &str) -> Option<&str> {
        self.files
            .iter()
            .find(|(_, bytes)| String::from_utf8_lossy(bytes).contains(text))
            .map(|(name, _)| name.as_str())
    }

    /// A symbolic link that was left out, if there is one.
    pub fn omitted_link(&self) -> Option<&str> {
        self.left_out
            .iter()
            .find(|(_, reason)| **reason == super::source::LINKED)
            .map(|(name, _)| name.as_str())
    }

    pub fn info(&self) -> Result<ChartInfo, Error> {
        chart_info(
            self.file("Chart.yaml")
                .ok_or_else(|| Stage::Artifact.error("the chart has no Chart.yaml"))?,
        )
    }

    pub fn file(&self, path: &str) -> Option<&[u8]> {
        self.files.get(&normalize(path)?).map(Vec::as_slice)
    }

    /// Applies `valuesFiles`: their merge takes the place of values.yaml. Flux reads one document
    /// of each.
    pub fn replace_defaults(&mut self, files: &[ValuesFile]) -> Result<(), Error> {
        let merged = merge_values_files(files)?;
        self.files.insert(
            "values.yaml".into(),
            emit::yaml(&merged).expose().as_bytes().to_vec(),
        );
        Ok(())
    }

    /// Sets the part of the version after `+`, as Flux does to tell builds of one version apart.
    pub fn set_build_metadata(&mut self, metadata: &str) -> Result<(), Error> {
        let version = self.info()?.version;
        let mut fields = parse_plain_values(self.file("Chart.yaml").unwrap_or_default())
            .map_err(|error| Error::from_sops(Stage::Artifact, "Chart.yaml", error))?;
        let release = version
            .trim_start_matches('v')
            .split('+')
            .next()
            .unwrap_or_default();
        fields.insert(
            "version".into(),
            Value::Text(format!("{release}+{metadata}").into()),
        );
        self.files.insert(
            "Chart.yaml".into(),
            emit::yaml(&fields).expose().as_bytes().to_vec(),
        );
        Ok(())
    }

    pub fn package(&self) -> Result<Vec<u8>, Error> {
        let failed = |error: std::io::Error| {
            Stage::Artifact.error(format!("cannot package the chart: {error}"))
        };
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (name, bytes) in &self.files {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            header.set_mode(0o644);
            archive
                .append_data(&mut header, format!("chart/{name}"), bytes.as_slice())
                .map_err(failed)?;
        }
        archive
            .into_inner()
            .and_then(GzEncoder::finish)
            .map_err(failed)
    }

    /// The listed files, read from the packaged chart as the controller reads them.
    pub fn snapshot(&self, root: &Root, listed: &[String]) -> Result<Snapshot, Error> {
        let mut snapshot =
            Snapshot::wanting(root, listed).read(root, self.package()?.as_slice())?;
        for (name, reason) in &self.left_out {
            snapshot.refuse(name, reason);
        }
        Ok(snapshot)
    }
}

/// `path` as seen from `folder`, both under the source's root; `None` if it leaves the root.
pub fn join(folder: &str, path: &str) -> Option<String> {
    let mut segments = Vec::new();
    for segment in folder.split('/').chain(path.split('/')) {
        match segment {
            "" | "." => {}
            ".." => _ = segments.pop()?,
            _ => segments.push(segment),
        }
    }
    Some(segments.join("/"))
}

/// As [`join`], but a `..` at the root stays there, as in the paths of Flux's own fields.
pub fn join_within(folder: &str, path: &str) -> String {
    path.split('/').fold(folder.to_owned(), |joined, step| {
        join(&joined, step).unwrap_or_default()
    })
}
