//! `flux-sops check`: finds mistakes before a merge, with no key and no cluster, and more with a key.

mod fields;
#[path = "../../../../cli/src/findings.rs"]
mod report;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use controller::helm::Commands;
use sops::document::{self, Content, Dialect, Format, Node};
use sops::{ErrorKind, Map, Value};
use values::helm::Helm;
use values::pipeline::ValuesFile;
use values::{layers, references};

pub use self::fields::field_faults;
use self::report::{Finding, Severity};
use crate::args::CheckArgs;
use crate::keys::{Keys, Reach};
use crate::manifests::Manifest;
use crate::output;
use crate::release::{ChartFile, chart_file};
use crate::workspace::{LocalChart, Release, Workspace};

struct Checker<'a> {
    args: &'a CheckArgs,
    workspace: &'a Workspace,
    keys: Keys,
    /// The user asked for decryption, so a file that no key opens is a fault.
    needs_keys: bool,
    findings: Vec<Finding>,
    verified_files: usize,
    locked_files: usize,
}

pub async fn run(args: CheckArgs) -> Result<ExitCode> {
    let (manifests, unreadable) = crate::manifests::load(&args.workspace.filenames)?;
    let workspace = Workspace::new(args.workspace.clone(), manifests);
    let needs_keys = args.decrypt || args.resolve || !args.workspace.keys.files.is_empty();
    let keys =
        Keys::load(&args.workspace.keys, if args.decrypt || args.resolve { Reach::Everything } else { Reach::AtHand })?;
    let mut checker = Checker {
        args: &args,
        workspace: &workspace,
        keys,
        needs_keys,
        findings: Vec::new(),
        verified_files: 0,
        locked_files: 0,
    };
    unreadable.into_iter().for_each(|error| checker.add(Severity::Error, "syntax", error));
    let releases = workspace.release_manifests().count();
    if releases == 0 && checker.findings.is_empty() {
        bail!(
            "the manifests have no HelmRelease{}; check -f",
            args.workspace.release.as_ref().map(|name| format!(" {name}")).unwrap_or_default()
        );
    }
    for manifest in workspace.release_manifests() {
        checker.check_release(manifest).await;
    }

    let Checker { mut findings, verified_files, locked_files, .. } = checker;
    findings.sort();
    findings.dedup();
    output::print(report::render(&findings, args.output).as_bytes())?;
    let count = |severity| findings.iter().filter(|finding| finding.severity == severity).count();
    let (errors, warnings) = (count(Severity::Error), count(Severity::Warning));
    output::note(format_args!(
        "{releases} HelmRelease(s): {errors} error(s), {warnings} warning(s); MAC verified in {verified_files} file(s), no key for {locked_files}"
    ));
    Ok(if errors > 0 || (args.strict && warnings > 0) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// The line of the first string that holds ciphertext.
fn ciphertext_line(node: &Node) -> Option<u32> {
    match &node.content {
        Content::Map(entries) | Content::List(entries) => {
            entries.iter().find_map(|entry| ciphertext_line(&entry.value))
        }
        Content::Scalar(_) => node.expose_str().is_some_and(sops::looks_encrypted).then_some(node.line),
    }
}

/// The line of the value whose path a placeholder's error starts with.
fn line_of_path(node: &Node, path: &mut String, message: &str) -> Option<u32> {
    let (Content::Map(entries) | Content::List(entries)) = &node.content else {
        return message.strip_prefix(path.as_str())?.starts_with(": ").then_some(node.line);
    };
    entries.iter().enumerate().find_map(|(index, entry)| {
        let parent_len = path.len();
        match node.content {
            Content::Map(_) => _ = layers::push_key(path, &entry.key),
            _ => path.push_str(&format!("[{index}]")),
        }
        let line = line_of_path(&entry.value, path, message);
        path.truncate(parent_len);
        line
    })
}

/// Without a kustomization.yaml, kustomize-controller applies every YAML file in and under a folder.
fn is_taken_for_manifest(file: &ValuesFile, release: &Manifest) -> bool {
    let [file, manifest] = [file, &release.file].map(|file| Path::new(&file.name).canonicalize().ok());
    let (Some(file), Some(folder)) = (file, manifest.as_deref().and_then(Path::parent)) else { return false };
    let is_yaml = file.extension().is_some_and(|extension| extension == "yaml" || extension == "yml");
    is_yaml && file.parent() == Some(folder) && !folder.ancestors().any(crate::manifests::is_kustomization)
}

fn documents(file: &ValuesFile) -> Vec<Node> {
    document::parse(&file.content, Format::Yaml, Dialect::Helm).unwrap_or_default()
}

fn with_placeholder_line(file: &ValuesFile, error: values::Error) -> values::Error {
    let line = documents(file).iter().find_map(|root| line_of_path(root, &mut String::new(), &error.message));
    values::Error { line: error.line.or(line), ..error.in_file(&file.name) }
}

impl Checker<'_> {
    fn add(&mut self, severity: Severity, code: &'static str, error: values::Error) {
        let values::Error { file, line, message, .. } = error;
        self.findings.push(Finding {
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
        let (manifest, spec) = (&release.manifest, &release.object.spec);
        let keeps_old_chart = self
            .workspace
            .chart_spec(release)
            .is_some_and(|(chart, _)| chart.source_ref.kind.holds_folders() && !chart.follows_revision());
        if keeps_old_chart && spec.values_files_source_ref.is_none() {
            let error =
                manifest.error_at(&["spec", "chart", "spec", "reconcileStrategy"], controller::CHART_VERSION_WARNING);
            self.add(Severity::Warning, "chart-version", error);
        }
        if spec.values_from.iter().any(|entry| release.object.is_our_secret(entry))
            && !release.object.has_our_reference()
        {
            let message = format!(
                "the cluster will reject this; valuesFrom must start with exactly `{{kind: Secret, name: {}}}`",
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

        let (mut shape, mut found, mut is_open) = (Map::new(), [Vec::new(), Vec::new()], true);
        let lists = [
            (&["spec", "valuesFilesEncrypted"][..], &spec.values_files_encrypted[..]),
            (&["spec", "valuesReferences", "files"], spec.reference_files()),
        ];
        for (list, (field, paths)) in lists.into_iter().enumerate() {
            for (index, listed) in paths.iter().enumerate() {
                match files.find(listed) {
                    Ok(file) => {
                        is_open &= self.check_file(&file, list == 1, &mut shape).await;
                        if let (1, Err(error)) = (list, release.require_decryption(&file)) {
                            self.add(Severity::Error, "field", error);
                            is_open = false;
                        }
                        if is_taken_for_manifest(&file, manifest) {
                            let message = "a Kustomization would take this file for a manifest, and fail; add a kustomization.yaml that lists the manifests";
                            self.add(
                                Severity::Warning,
                                "stray-values",
                                values::Stage::File.error(message).in_file(&file.name),
                            );
                        }
                        found[list].push(file);
                    }
                    Err(error) => {
                        self.add(
                            Severity::Error,
                            "missing-file",
                            manifest.error_at(&[field, &[&index.to_string()]].concat(), error.to_string()),
                        );
                        is_open = false;
                    }
                }
            }
        }
        let inline = controller::inline_values(&release.object).unwrap_or_default();
        if let Some(warning) = layers::hidden_warning(&shape, &inline) {
            self.add(Severity::Warning, "hidden-value", manifest.error_at(&["spec", "values"], warning));
        }
        let is_asked_for = (self.needs_keys || !found[0].is_empty()) && (found[1].is_empty() || self.args.resolve);
        if !is_open || !is_asked_for || manifest.is_encrypted() {
            return;
        }
        let Err(failure) = self.render(release, chart, [&found[0], &found[1]]).await else { return };
        let placeholder =
            failure.downcast_ref::<values::Error>().filter(|error| error.stage == values::Stage::Reference);
        let file_of = |error: &values::Error| found[1].iter().find(|file| Some(&file.name) == error.file.as_ref());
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
            self.locked_files += 1;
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
        self.verified_files += 1;
        file.decrypt(encrypted, &key).map_err(|error| self.add(Severity::Error, "not-values", error)).ok()
    }

    /// Has helm hold the values against the chart's schema and templates.
    async fn render(&mut self, release: &Release, chart: Option<&LocalChart>, files: [&[ValuesFile]; 2]) -> Result<()> {
        let skipped = |cause: &dyn std::fmt::Display| {
            release.manifest.error_at(&["spec"], format!("the chart's schema was not checked: {cause}"))
        };
        let merged = match self.workspace.merge(release, files, &self.keys, self.args.resolve).await {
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
        let helm = Helm::find(&self.args.helm.program, None).await;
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
