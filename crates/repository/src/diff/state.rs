//! One release on one side of a diff.

use std::collections::BTreeMap;

use anyhow::Result;
use api::{ChartSpec, SourceKind};
use document::{Map, SecretBytes, SecretText, Value};
use values::Cause;
use values::mask::Mask;
use values::paths::Root;
use values::pipeline::ValuesFile;

use super::envelope::Envelope;
use super::fields::HASH_LENGTH;
use crate::checkout::merge_values_files;
use crate::keys::Keys;
use crate::manifests::Manifest;
use crate::manifests::annotation::FILE_LISTS;
use crate::manifests::entries::as_sops_file;
use crate::manifests::field_faults::field_faults;
use crate::manifests::place::shown;
use crate::manifests::unknowns::without_unknowns;
use crate::workspace::{ListedFiles, LocalChart, Placeholders, Release, Workspace};

pub(super) struct State<'a> {
    pub workspace: &'a Workspace,
    manifest: &'a Manifest,
    /// Without the fields that are not known here.
    pub release: Release,
    /// As someone without a key knows it.
    public: Option<Release>,
    chart: Option<LocalChart>,
    /// Its name or path, and its version.
    pub chart_description: String,
    /// What `valuesFiles` set.
    defaults: Map,
    listed: ListedFiles,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum View {
    Whole,
    /// Only what anyone who reads the repository knows.
    Public,
}

impl<'a> State<'a> {
    pub fn read(workspace: &'a Workspace, manifest: &'a Manifest) -> Result<Self> {
        let known = without_unknowns(manifest).map_err(|path| values::Error {
            cause: Cause::UnknownVariable,
            ..manifest.error_at(
                &path,
                format!("{} has a value that is not at hand", path.join(".")),
            )
        })?;
        // A misspelt field would mean a release without its secrets.
        if let Some(fault) = field_faults(&known).into_iter().next() {
            return Err(fault.into());
        }
        let release = workspace.read_release(&known)?;
        let chart = workspace.chart_for_files(&release)?;
        let values_files = chart
            .as_ref()
            .map(|chart| chart.values_files.as_slice())
            .unwrap_or_default();
        for file in values_files {
            // This fails on ciphertext, which would be deployed as it is.
            file.parse_plain()?;
        }
        let public = workspace.read_release(&manifest.without_secrets()).ok();
        Ok(Self {
            workspace,
            manifest,
            chart_description: describe_chart(workspace, manifest, chart.as_ref()),
            defaults: merge_values_files(values_files)?,
            listed: workspace.listed_files(&release, chart.as_ref())?,
            public: public.or_else(|| (!manifest.holds_secrets()).then(|| release.clone())),
            release,
            chart,
        })
    }

    pub async fn decrypted_release(&self, keys: &Keys) -> Result<Release> {
        let opened = self.manifest.decrypted(&keys.keyring).await?;
        Ok(self.workspace.read_release(&opened)?)
    }

    /// The paths in our fields, with secret variables as they are written.
    pub fn listed_paths(&self) -> Vec<String> {
        let public = self.manifest.without_secrets();
        let paths = FILE_LISTS.into_iter().flat_map(|list| public.list(list));
        paths
            .filter_map(Value::expose_str)
            .map(str::to_owned)
            .collect()
    }

    /// The content of the chart's files, if it is at hand, less what is compared in other ways.
    pub fn chart_files(&self) -> Option<BTreeMap<String, Vec<u8>>> {
        let local = self.chart.as_ref()?;
        let files = local
            .chart
            .files()
            .map(|(name, content)| (name.to_owned(), content.to_vec()));
        let mut files: BTreeMap<String, Vec<u8>> = files.collect();
        if let Some(content) = files.get_mut("Chart.yaml") {
            let mut fields = document::parse_first_document(content).unwrap_or_default();
            fields.remove("version");
            *content = document::emit::yaml(&fields).expose().into();
        }
        if !local.values_files.is_empty() {
            files.remove("values.yaml");
        }
        Some(files)
    }

    pub fn lists_chart_file(&self, name: &str) -> bool {
        self.chart.as_ref().is_some_and(|local| {
            let path = shown(&local.location.join(name));
            self.listed
                .all()
                .chain(&local.values_files)
                .any(|file| file.name == path)
        })
    }

    /// `None` if only fetching the chart would tell.
    pub fn chart_name(&self) -> Option<String> {
        if let Some(local) = &self.chart {
            return local.chart.info().ok().map(|info| info.name);
        }
        let (spec, _) = self.workspace.chart_spec(&self.release)?;
        (spec.source_ref.kind == SourceKind::HelmRepository).then_some(spec.chart)
    }

    /// Whether source-controller builds the chart again only for a new version.
    pub fn waits_for_new_version(&self) -> bool {
        let spec: Option<ChartSpec> = self
            .workspace
            .chart_spec(&self.release)
            .map(|(spec, _)| spec);
        spec.is_some_and(|spec| spec.source_ref.kind.holds_folders() && !spec.follows_revision())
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
    pub fn sealed_values(&self, view: View) -> Result<Map> {
        let release = match (view, &self.public) {
            (View::Whole, _) => &self.release.object,
            (View::Public, Some(public)) => &public.object,
            (View::Public, None) => return Ok(Map::new()),
        };
        let mut from_files = Map::new();
        for file in self.listed.all() {
            Value::merge_maps(&mut from_files, sealed(file)?);
        }
        let mut entries = BTreeMap::new();
        let mut opaque = Map::new();
        for (index, reference) in release::other_entries(release) {
            let Some(object) =
                self.workspace
                    .find(&reference.kind, release.namespace(), &reference.name)
            else {
                continue;
            };
            let object = match view {
                View::Whole => object.clone(),
                View::Public => object.without_secrets(),
            };
            let as_written = ["stringData", "data"]
                .iter()
                .find_map(|section| object.text(&[section, reference.key()]));
            let content = match as_written {
                Some(text) if text.starts_with("ENC[") => Some(text.as_bytes().into()),
                _ => object.entry(reference.key())?,
            };
            let Some(mut content): Option<SecretBytes> = content else {
                continue;
            };
            if content.expose().starts_with(b"ENC[") {
                let name = without_hash(&object);
                let label = format!("({} {name}, key {})", reference.kind, reference.key());
                opaque.insert(
                    label,
                    Value::Text(SecretText::from_bytes_lossy(content.expose())),
                );
                continue;
            }
            match as_sops_file(&content).and_then(|file| file.shape().ok()) {
                Some(shape) => content = document::emit::yaml(&shape).expose().as_bytes().into(),
                None if view == View::Public && object.kind() == "Secret" => continue,
                None => {}
            }
            let is_secret = false;
            entries.insert(index, release::Entry { content, is_secret });
        }
        let mut values =
            release::compose(release, from_files, entries, &mut Mask::default())?.values;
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
        let files = self.listed.all();
        self.listed_paths()
            .into_iter()
            .zip(files)
            .filter_map(|(path, file)| Some((path, Envelope::of(file)?)))
            .collect()
    }
}

/// An object's name, less the hash that a generator adds.
fn without_hash(object: &Manifest) -> &str {
    let is_generated = object
        .origin
        .as_ref()
        .is_some_and(|origin| origin.is_generated);
    match object.name().rsplit_once('-') {
        Some((generator, hash)) if is_generated && hash.len() == HASH_LENGTH => generator,
        _ => object.name(),
    }
}

/// The chart's name or address, and its version, with secret variables as they are written.
fn describe_chart(workspace: &Workspace, release: &Manifest, local: Option<&LocalChart>) -> String {
    let [named, behind, _] = workspace
        .sources_of(release)
        .map(|source| source.map(Manifest::without_secrets));
    let public = release.without_secrets();
    let (template, source) = match &named {
        Some(chart) if chart.kind() == "HelmChart" => (chart.value(&["spec"]), behind.as_ref()),
        _ => (public.value(&["spec", "chart", "spec"]), named.as_ref()),
    };
    let in_template = |field: &str| template?.get(field)?.expose_str();
    let in_source = |path: &[&str]| source?.text(path);
    let name = in_template("chart")
        .or(in_template("url"))
        .or(in_source(&["spec", "url"]))
        .unwrap_or_default();

    // A chart that is built from a folder has its version in Chart.yaml.
    let is_from_folder =
        |local: &&LocalChart| matches!(local.root, Root::Chart { folder: Some(_) });
    let built = local
        .filter(is_from_folder)
        .and_then(|local| local.chart.info().ok());
    let built_version = built
        .as_ref()
        .and_then(|info| info.version.split('+').next());
    let reference = ["digest", "commit", "semver", "tag"]
        .iter()
        .find_map(|field| {
            let templated = public.text(&["spec", "chart", "spec", "ref", field]);
            templated.or(in_source(&["spec", "ref", field]))
        });
    let version = built_version
        .or(reference)
        .or(in_template("version"))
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
