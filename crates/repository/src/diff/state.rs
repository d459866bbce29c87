//! One release on one side of a diff.

use std::collections::BTreeMap;

use anyhow::Result;
use api::ChartSpec;
use document::{Map, Value};
use values::mask::Mask;
use values::pipeline::ValuesFile;

use super::envelope::Envelope;
use crate::checkout::merge_values_files;
use crate::keys::Keys;
use crate::manifests::Manifest;
use crate::manifests::entries::as_sops_file;
use crate::workspace::{Fetch, ListedFiles, LocalChart, Placeholders, Release, Workspace};

pub(super) struct State<'a> {
    pub workspace: &'a Workspace,
    /// Not decrypted.
    pub release: Release,
    /// Its name or path, and its version.
    pub chart: String,
    /// What `valuesFiles` set.
    defaults: Map,
    listed: ListedFiles,
}

impl<'a> State<'a> {
    pub fn read(workspace: &'a Workspace, manifest: &Manifest) -> Result<Self> {
        let release = workspace.read_release(manifest)?;
        let spec = &release.object.spec;
        let chart_spec = workspace
            .chart_spec(&release)
            .map(|(chart, _)| chart)
            .unwrap_or_default();
        let needs_chart = spec.uses_our_fields() && spec.values_files_source_ref.is_none();
        let chart = workspace.chart(
            &release,
            if needs_chart {
                Fetch::IfNeeded
            } else {
                Fetch::Never
            },
        )?;
        let values_files = chart
            .as_ref()
            .map(|chart| chart.values_files.as_slice())
            .unwrap_or_default();
        for file in values_files {
            // This fails on ciphertext, which would be deployed as it is.
            file.parse_plain()?;
        }
        let defaults = merge_values_files(values_files)?;
        let listed = workspace.listed_files(&release, chart.as_ref())?;

        let source = workspace
            .chart_source(&release)
            .and_then(|id| workspace.inventory.find(&id));
        let chart = describe_chart(&chart_spec, source, chart.as_ref());
        Ok(Self {
            workspace,
            release,
            chart,
            defaults,
            listed,
        })
    }

    pub async fn decrypted_release(&self, keys: &Keys) -> Result<Release> {
        self.release.manifest.require_resolved()?;
        Ok(self
            .workspace
            .read_release(&self.release.manifest.decrypted(&keys.keyring).await?)?)
    }

    /// `valuesFiles`, our files, `valuesFrom` and `values`, with the entries of `valuesFrom` that
    /// are not at hand.
    pub async fn values(
        &self,
        keys: &Keys,
        placeholders: Placeholders,
    ) -> Result<(Map, Vec<values::Error>)> {
        let merged = self
            .workspace
            .merge(
                &self.decrypted_release(keys).await?,
                &self.listed,
                keys,
                placeholders,
            )
            .await?;
        Ok((self.over_defaults(merged.values), merged.missing))
    }

    /// As [`Self::values`], with ciphertext in place of each secret. sops keeps the ciphertext of a
    /// value that has not changed.
    pub fn sealed_values(&self) -> Result<Map> {
        let mut from_files = Map::new();
        for file in self.listed.encrypted.iter().chain(&self.listed.referencing) {
            Value::merge_maps(&mut from_files, sealed(file)?);
        }
        let mut entries = BTreeMap::new();
        let mut opaque = Map::new();
        for (index, reference) in release::other_entries(&self.release.object) {
            let Some(object) = self.workspace.find(
                &reference.kind,
                self.release.object.namespace(),
                &reference.name,
            ) else {
                continue;
            };
            let as_written = ["stringData", "data"]
                .iter()
                .find_map(|section| object.value(&[section, reference.key()]));
            if let Some(text) = as_written.filter(|text| {
                text.expose_str()
                    .is_some_and(|text| text.starts_with("ENC["))
            }) {
                opaque.insert(
                    format!(
                        "({} {}, key {})",
                        reference.kind,
                        reference.name,
                        reference.key()
                    ),
                    text.clone(),
                );
            } else if let Some(content) = object.entry(reference.key())? {
                let shape = as_sops_file(&content).and_then(|file| file.shape().ok());
                let content = shape.map_or(content, |shape| {
                    document::emit::yaml(&shape).expose().as_bytes().into()
                });
                entries.insert(
                    index,
                    release::Entry {
                        content,
                        is_secret: false,
                    },
                );
            }
        }
        let mut values = release::compose(
            &self.release.object,
            from_files,
            entries,
            &mut Mask::default(),
        )?
        .values;
        values.append(&mut opaque);
        Ok(self.over_defaults(values))
    }

    fn over_defaults(&self, values: Map) -> Map {
        let mut all = self.defaults.clone();
        Value::merge_maps(&mut all, values);
        all
    }

    /// The envelope of each encrypted file, by the path that the HelmRelease lists.
    pub fn envelopes(&self) -> BTreeMap<String, Envelope> {
        let files = self.listed.encrypted.iter().chain(&self.listed.referencing);
        let paths = self.release.object.spec.listed_files();
        paths
            .into_iter()
            .zip(files)
            .filter_map(|(path, file)| Some((path, Envelope::of(file)?)))
            .collect()
    }
}

/// The chart's name or address, and its version.
fn describe_chart(
    spec: &ChartSpec,
    source: Option<&Manifest>,
    local: Option<&LocalChart>,
) -> String {
    let in_source = |path: &[&str]| source?.text(path);
    let name = if spec.chart.is_empty() {
        in_source(&["spec", "url"]).unwrap_or_default()
    } else {
        &spec.chart
    };

    // A chart that is built from a folder has its version in Chart.yaml.
    let built = match local {
        Some(local) if spec.source_ref.kind.holds_folders() => local.chart.info().ok(),
        _ => None,
    };
    let built_version = built
        .as_ref()
        .and_then(|info| info.version.split('+').next());
    let reference = ["digest", "commit", "semver", "tag"]
        .iter()
        .find_map(|field| in_source(&["spec", "ref", field]));
    let version = built_version
        .or(reference)
        .or(spec.version.as_deref())
        .unwrap_or_default();
    format!("{name} {version}").trim().to_owned()
}

/// A file's values, with ciphertext in place of each secret.
fn sealed(file: &ValuesFile) -> Result<Map, values::Error> {
    let Ok(encrypted) = file.parse_encrypted() else {
        return file.parse_plain();
    };
    let shape = encrypted.shape().map_err(|error| file.error(error))?;
    // A file in sops's binary format has no structure, only one value.
    let data = encrypted
        .documents()
        .first()
        .and_then(|root| root.get("data")?.expose_str());
    match data {
        Some(text) if shape.is_empty() => {
            let name = file.name.rsplit('/').next().unwrap_or_default();
            Ok(Map::from([(format!("(all of {name})"), text.into())]))
        }
        _ => Ok(shape),
    }
}
