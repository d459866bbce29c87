//! The checks of one HelmRelease and its files.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use document::{ErrorKind, Map, Value};
use release::Commands;
use values::helm::Helm;
use values::pipeline::ValuesFile;
use values::{layers, references};

use super::lines::{ciphertext_line, documents, with_placeholder_line};
use super::{Finding, Report, Severity};
use crate::WorkspaceOptions;
use crate::chart_file::{ChartFile, chart_file};
use crate::field_faults::field_faults;
use crate::keys::{Keys, Reach};
use crate::local_chart::LocalChart;
use crate::manifests::Manifest;
use crate::merge::{ListedFiles, Placeholders};
use crate::workspace::{Release, Workspace};

pub struct CheckOptions {
    pub workspace: WorkspaceOptions,
    /// Every file must decrypt.
    pub decrypt: bool,
    /// Every placeholder must resolve.
    pub resolve: bool,
    pub helm: PathBuf,
}

struct Checker<'a> {
    options: &'a CheckOptions,
    workspace: &'a Workspace,
    keys: Keys,
    /// The user asked for decryption, so a file that no key opens is a fault.
    needs_keys: bool,
    report: Report,
}

pub async fn check(options: &CheckOptions) -> Result<Report> {
    let (manifests, unreadable) = crate::manifests::load(&options.workspace.filenames)?;
    let workspace = Workspace::new(options.workspace.clone(), manifests);
    let must_decrypt = options.decrypt || options.resolve;
    let mut checker = Checker {
        options,
        workspace: &workspace,
        keys: Keys::load(&options.workspace.keys, if must_decrypt { Reach::Everything } else { Reach::AtHand })?,
        needs_keys: must_decrypt || !options.workspace.keys.files.is_empty(),
        report: Report { releases: workspace.release_manifests().count(), ..Report::default() },
    };
    if checker.report.releases == 0 && unreadable.is_empty() {
        let name = options.workspace.release.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
        bail!("the manifests have no HelmRelease{name}; check -f");
    }
    for error in unreadable {
        checker.add(Severity::Error, "syntax", error);
    }
    for manifest in workspace.release_manifests() {
        checker.check_release(manifest).await;
    }
    let mut report = checker.report;
    report.findings.sort();
    report.findings.dedup();
    Ok(report)
}

/// Without a kustomization.yaml, kustomize-controller applies every YAML file in and under a folder.
fn is_taken_for_manifest(file: &ValuesFile, release: &Manifest) -> bool {
    let [file, manifest] = [file, &release.file].map(|file| Path::new(&file.name).canonicalize().ok());
    let (Some(file), Some(folder)) = (file, manifest.as_deref().and_then(Path::parent)) else { return false };
    let is_yaml = file.extension().is_some_and(|extension| extension == "yaml" || extension == "yml");
    is_yaml && file.parent() == Some(folder) && !folder.ancestors().any(crate::manifests::is_kustomization)
}

impl Checker<'_> {
    fn add(&mut self, severity: Severity, code: &'static str, error: values::Error) {
        let values::Error { file, line, message, .. } = error;
        self.report.findings.push(Finding {
            file: file.unwrap_or_default(),
            line: line.unwrap_or(1),
            severity,
            code,
            message,
        });
    }

    /// An error that has no line of its own is shown at a field of the HelmRelease.
    fn add_failure(&mut self, code: &'static str, manifest: &Manifest, path: &[&str], failure: anyhow::Error) {
        let located = failure.downcast_ref::<values::Error>().filter(|error| error.line.is_some()).cloned();
        self.add(Severity::Error, code, located.unwrap_or_else(|| manifest.error_at(path, format!("{failure:#}"))));
    }

    async fn check_release(&mut self, manifest: &Manifest) {
        let faults = field_faults(manifest);
        let has_faults = !faults.is_empty();
        faults.into_iter().for_each(|fault| self.add(Severity::Error, "field", fault));
        let inline = manifest.node.get("spec").and_then(|spec| spec.get("values")).filter(|_| !manifest.is_encrypted());
        if let Some(line) = inline.and_then(ciphertext_line) {
            let error = manifest.error_at(&[], "spec.values holds ciphertext, which would be deployed as it is; move it to a file in valuesFilesEncrypted");
            self.add(Severity::Error, "ciphertext", values::Error { line: Some(line), ..error });
        }
        if manifest.value(&["spec", "valuesBinding"]).is_some() {
            let error = manifest.error_at(
                &["spec", "valuesBinding"],
                "only the controller writes valuesBinding, and each apply would undo its work; remove it",
            );
            self.add(Severity::Error, "field", error);
        }
        let release = match self.workspace.read_release(manifest) {
            Ok(release) => release,
            Err(_) if has_faults => return,
            Err(error) => return self.add(Severity::Error, "field", error),
        };
        let is_ours = release.object.spec.uses_our_fields();
        let chart = match self.workspace.chart(&release) {
            Ok(chart) => chart,
            // Other HelmReleases may come from repositories that are not at hand.
            Err(_) if !is_ours => return,
            Err(failure) => {
                self.add_failure("chart", manifest, &["spec", "chart", "spec", "chart"], failure);
                if release.object.spec.values_files_source_ref.is_none() {
                    return;
                }
                None
            }
        };
        for file in chart.iter().flat_map(|chart| &chart.values_files) {
            if let Some(line) = documents(file).iter().find_map(ciphertext_line) {
                let message =
                    "valuesFiles lists this file, so its ciphertext would be deployed; list it in valuesFilesEncrypted";
                self.add(
                    Severity::Error,
                    "ciphertext",
                    values::Error { line: Some(line), ..values::Stage::File.error(message).in_file(&file.name) },
                );
            }
        }
        if is_ours {
            self.check_files(&release, chart.as_ref()).await;
        }
    }

    async fn check_files(&mut self, release: &Release, chart: Option<&LocalChart>) {
        let manifest = &release.manifest;
        let spec = &release.object.spec;
        if self
            .workspace
            .chart_spec(release)
            .is_some_and(|(chart, _)| release::keeps_old_files(&release.object, &chart))
        {
            let error =
                manifest.error_at(&["spec", "chart", "spec", "reconcileStrategy"], release::CHART_VERSION_WARNING);
            self.add(Severity::Warning, "chart-version", error);
        }
        if spec.values_from.iter().any(|entry| release.object.is_our_secret(entry))
            && !release.object.has_our_reference()
        {
            let message = format!(
                "the cluster will reject this; valuesFrom must have exactly `{{kind: Secret, name: {}}}`",
                release.object.values_secret_name()
            );
            self.add(Severity::Error, "field", manifest.error_at(&["spec", "valuesFrom"], message));
        }
        let files = match self.workspace.files(release, chart) {
            Ok(Some(files)) => files,
            Ok(None) => return self.add(Severity::Notice, "not-checked", Workspace::no_chart(release)),
            Err(failure) => {
                return self.add_failure("missing-file", manifest, &["spec", "valuesFilesSourceRef"], failure);
            }
        };

        let mut shape = Map::new();
        let mut listed = ListedFiles::default();
        let mut is_open = true;
        let lists = [
            (&["spec", "valuesFilesEncrypted"][..], &spec.values_files_encrypted[..], false),
            (&["spec", "valuesReferences", "files"], spec.reference_files(), true),
        ];
        for (field, paths, has_placeholders) in lists {
            for (index, path) in paths.iter().enumerate() {
                let file = match files.find(path) {
                    Ok(file) => file,
                    Err(error) => {
                        let error = manifest.error_at(&[field, &[&index.to_string()]].concat(), error.to_string());
                        self.add(Severity::Error, "missing-file", error);
                        is_open = false;
                        continue;
                    }
                };
                is_open &= self.check_file(&file, has_placeholders, &mut shape).await;
                if has_placeholders && let Err(error) = release.require_decryption(&file) {
                    self.add(Severity::Error, "field", error);
                    is_open = false;
                }
                if is_taken_for_manifest(&file, manifest) {
                    let message = "a Kustomization would take this file for a manifest, and fail; add a \
                                   kustomization.yaml that lists the manifests";
                    self.add(Severity::Warning, "stray-values", values::Stage::File.error(message).in_file(&file.name));
                }
                if has_placeholders { listed.referencing.push(file) } else { listed.encrypted.push(file) }
            }
        }
        let inline = release::inline_values(&release.object).unwrap_or_default();
        if let Some(warning) = layers::hidden_warning(&shape, &inline) {
            self.add(Severity::Warning, "hidden-value", manifest.error_at(&["spec", "values"], warning));
        }
        let is_asked_for = (self.needs_keys || !listed.encrypted.is_empty())
            && (listed.referencing.is_empty() || self.options.resolve);
        if !is_open || !is_asked_for || manifest.is_encrypted() {
            return;
        }
        let Err(failure) = self.render(release, chart, &listed).await else { return };
        let placeholder =
            failure.downcast_ref::<values::Error>().filter(|error| error.stage == values::Stage::Reference);
        let file_of =
            |error: &values::Error| listed.referencing.iter().find(|file| Some(&file.name) == error.file.as_ref());
        match placeholder.and_then(|error| Some((file_of(error)?, error))) {
            Some((file, error)) => self.add(Severity::Error, "placeholder", with_placeholder_line(file, error.clone())),
            None => self.add_failure("render", manifest, &["spec"], failure),
        }
    }

    /// Adds the file's structure to `shape`. Returns whether its values could be read.
    async fn check_file(&mut self, file: &ValuesFile, may_be_plain: bool, shape: &mut Map) -> bool {
        let (structure, values) = match file.parse_encrypted() {
            Ok(encrypted) => {
                let structure = encrypted.shape().unwrap_or_default();
                if let Err(error) = file.refuse_manifest(&structure) {
                    self.add(Severity::Error, "not-values", error);
                    return false;
                }
                (structure, self.verify(file, &encrypted).await)
            }
            Err(error) if may_be_plain && error.kind.may_be_plain_values() => {
                let values = file.parse_plain().map_err(|error| self.add(Severity::Error, "syntax", error)).ok();
                (values.clone().unwrap_or_default(), values)
            }
            Err(error) => {
                let code = match error.kind {
                    ErrorKind::NotEncrypted => "not-encrypted",
                    ErrorKind::OtherFormat(_) => "not-values",
                    _ => "damaged-file",
                };
                self.add(Severity::Error, code, file.error(error));
                return false;
            }
        };
        for fault in
            references::check_syntax(values.as_ref().unwrap_or(&structure)).into_iter().filter(|_| may_be_plain)
        {
            self.add(Severity::Error, "placeholder", with_placeholder_line(file, fault));
        }
        Value::merge_maps(shape, structure);
        values.is_some()
    }

    async fn verify(&mut self, file: &ValuesFile, encrypted: &sops::EncryptedFile) -> Option<Map> {
        let faults = encrypted.faults_without_key();
        if !faults.is_empty() {
            faults.into_iter().for_each(|fault| self.add(Severity::Error, "damaged-file", file.error(fault)));
            return None;
        }
        let at_metadata = |mut error: sops::Error| {
            error.line = error.line.or(encrypted.documents()[0]
                .entries()
                .iter()
                .find(|entry| &*entry.key == "sops")
                .map(|entry| entry.line));
            file.error(error)
        };
        let key = self.keys.keyring.data_key(encrypted.metadata()).await.map_err(|error| {
            self.report.locked_files += 1;
            if self.needs_keys {
                self.add(Severity::Error, "no-key", at_metadata(error));
            }
        });
        let key = key.ok()?;
        if let Err(error) = encrypted.decrypt(&key)
            && !matches!(error.kind, ErrorKind::NotValuesInside(_))
        {
            self.add(Severity::Error, "mac", at_metadata(error));
            return None;
        }
        self.report.verified_files += 1;
        file.decrypt(encrypted, &key).map_err(|error| self.add(Severity::Error, "not-values", error)).ok()
    }

    /// Has helm check the values against the chart's schema and templates.
    async fn render(&mut self, release: &Release, chart: Option<&LocalChart>, files: &ListedFiles) -> Result<()> {
        let skipped = |cause: &dyn std::fmt::Display| {
            release.manifest.error_at(&["spec"], format!("the chart's schema was not checked: {cause}"))
        };
        let merged = match self
            .workspace
            .merge(release, files, &self.keys, Placeholders::resolve_if(self.options.resolve))
            .await
        {
            Err(failure)
                if !self.needs_keys
                    && failure
                        .downcast_ref::<values::Error>()
                        .is_some_and(|error| error.stage != values::Stage::Values) =>
            {
                self.add(
                    Severity::Notice,
                    "not-checked",
                    skipped(&"an entry of valuesFrom cannot be read without its key"),
                );
                return Ok(());
            }
            merged => merged?,
        };
        for warning in merged.warnings {
            self.add(Severity::Warning, "hidden-value", release.manifest.error_at(&["spec", "values"], warning));
        }
        let helm = Helm::find(&self.options.helm, None).await;
        match (chart, merged.missing.first(), helm) {
            (None, ..) => self.add(Severity::Notice, "not-checked", skipped(&Workspace::no_chart(release).message)),
            (_, Some(missing), _) => self.add(Severity::Notice, "not-checked", skipped(&missing.message)),
            (.., Err(error)) => self.add(
                if self.needs_keys { Severity::Error } else { Severity::Notice },
                "not-checked",
                skipped(&error),
            ),
            (Some(chart), None, Ok(helm)) => {
                let ChartFile { file, unsafe_schema } = chart_file(&chart.chart)?;
                let mut run = Commands::new(&release.object, helm.major_version).template(file.path());
                if let Some(cause) = unsafe_schema {
                    run.switch("skip-schema-validation", true);
                    self.add(Severity::Notice, "not-checked", skipped(&cause));
                }
                helm.run(&run, Some(&merged.values), &merged.mask).await?;
            }
        }
        Ok(())
    }
}
