//! Takes each HelmRelease through the checks.

use std::collections::HashSet;

use document::{Map, Value};
use values::pipeline::ValuesFile;
use values::{Stage, layers};

use super::admission::Admission;
use super::file::FileChecker;
use super::flux_objects::Schemas;
use super::lines::{ciphertext_line, documents, with_placeholder_line};
use super::options::CheckOptions;
use super::render::Renderer;
use super::report::Report;
use super::{exported, pairing, unfinished, values_from, wiring};
use crate::cluster::Controllers;
use crate::finding::{Code, Finding, Severity};
use crate::keys::Keys;
use crate::manifests::field_faults::field_faults;
use crate::manifests::unknowns::{is_unknown, without_unknowns};
use crate::manifests::{Manifest, ciphertext, sops_file};
use crate::workspace::{Fetch, Files, ListedFiles, LocalChart, Release, Workspace};

struct Checker<'a> {
    options: &'a CheckOptions,
    workspace: &'a Workspace,
    keys: &'a Keys,
    renderer: &'a Renderer<'a>,
    schemas: &'a Schemas,
    controllers: &'a Controllers,
    admission: Admission,
    report: &'a mut Report,
}

/// What could be read of a release's files.
#[derive(Default)]
struct Reading {
    listed: ListedFiles,
    /// The merged structure of the files that hold secrets, which needs no key.
    shape: Map,
    /// The values of at least one file could not be read.
    has_gaps: bool,
}

pub(super) async fn check_releases(
    renderer: &Renderer<'_>,
    schemas: &Schemas,
    controllers: &Controllers,
    report: &mut Report,
) {
    let workspace = renderer.workspace;
    let mut checker = Checker {
        options: renderer.options,
        workspace,
        keys: renderer.keys,
        renderer,
        schemas,
        controllers,
        admission: Admission::of(&workspace.inventory),
        report,
    };

    let patch_files = unfinished::patch_files(workspace);
    let (patches, releases): (Vec<_>, Vec<_>) = workspace
        .release_manifests()
        .partition(|manifest| unfinished::is_among(manifest, &patch_files));
    // A release cannot be checked by itself if a patch has a say in which files it gets.
    let deciding_patches = patches
        .iter()
        .filter(|patch| unfinished::sets_deciding_field(patch));
    let patched: HashSet<&str> = deciding_patches.map(|patch| patch.name()).collect();
    for patch in patches
        .iter()
        .filter(|patch| patched.contains(patch.name()))
    {
        let message =
            "this patches a HelmRelease, so only the two together can be checked; use --cluster";
        checker.report.add(
            Severity::Notice,
            Code::NotChecked,
            patch.error_at(&["metadata"], message),
        );
    }
    checker.report.releases = releases.len();
    for manifest in releases
        .into_iter()
        .filter(|manifest| !patched.contains(manifest.name()))
    {
        let known = checker.report.findings.len();
        checker.check_manifest(manifest).await;
        // Other file names stay whole, even if a secret resembles them: an editor has to find them.
        if manifest
            .origin
            .as_ref()
            .is_some_and(|origin| origin.has_variable_in_path)
        {
            for finding in &mut checker.report.findings[known..] {
                finding.file = workspace.secret_variables.apply(&finding.file);
            }
        }
    }
}

impl Checker<'_> {
    /// An error that has no line of its own is shown at a field of the HelmRelease.
    fn add_failure(
        &mut self,
        code: Code,
        manifest: &Manifest,
        path: &[&str],
        failure: anyhow::Error,
    ) {
        let error = match failure.downcast_ref::<values::Error>() {
            Some(error) if error.line.is_some() => error.clone(),
            _ => manifest.error_at(path, format!("{failure:#}")),
        };
        self.report.add(Severity::Error, code, error);
    }

    async fn check_manifest(&mut self, manifest: &Manifest) {
        exported::check_controllers_marks(manifest, self.report);
        wiring::check_sources(self.workspace, self.controllers, manifest, self.report);
        let mut faults = field_faults(manifest);
        for fault in self.schemas.faults_of(manifest) {
            // A misspelling of one of our fields is an unknown field to Flux's schema too.
            let is_known =
                |known: &values::Error| (&known.file, known.line) == (&fault.file, fault.line);
            if !faults.iter().any(is_known) {
                faults.push(fault);
            }
        }
        let has_faults = !faults.is_empty();
        let finished = without_unknowns(manifest);
        // With a variable in it, the annotation may not be YAML yet.
        if finished.is_ok() || !manifest.has_values_annotation() {
            let findings = faults
                .into_iter()
                .map(|fault| Finding::error(Code::Field, fault));
            self.report.findings.extend(findings);
        }
        let manifest = &match finished {
            Ok(finished) => finished,
            Err(_) if !manifest.has_our_fields() => return,
            Err(path) => {
                let remedy = if manifest.origin.is_some() {
                    "add the object that sets it with -f, or give its key"
                } else {
                    "use --cluster"
                };
                let message = format!(
                    "{} has a variable whose value is not at hand; {remedy}",
                    path.join(".")
                );
                let error = manifest.error_at(&path, message);
                return self.report.add(Severity::Notice, Code::NotChecked, error);
            }
        };
        self.check_inline_values(manifest);
        match self.workspace.read_release(manifest) {
            Ok(release) => {
                let errors_before = self.report.count(Severity::Error);
                self.check_release(&release).await;
                // The controller tells only the first fault, and the checks above say more of most.
                let is_explained = has_faults || self.report.count(Severity::Error) > errors_before;
                if !is_explained && let Err(error) = release.validate() {
                    self.report.add(Severity::Error, Code::Field, error);
                }
            }
            // The faults above say better what is wrong.
            Err(_) if has_faults => {}
            Err(error) => self.report.add(Severity::Error, Code::Field, error),
        }
    }

    fn check_inline_values(&mut self, manifest: &Manifest) {
        if manifest.is_decrypted_by_flux() && (manifest.is_encrypted() || manifest.is_locked()) {
            return;
        }
        let inline = manifest.value(&["spec", "values"]).and_then(Value::as_map);
        if inline.is_none_or(|inline| ciphertext::in_values(inline).is_empty()) {
            return;
        }
        let message = "spec.values holds ciphertext, which would be deployed as it is; move it to a file in valuesFilesEncrypted";
        let mut error = manifest.error_at(&["spec", "values"], message);
        if manifest.origin.is_none() {
            let written = manifest
                .node
                .get("spec")
                .and_then(|spec| spec.get("values"));
            error.line = written.and_then(ciphertext_line);
        }
        self.report.add(Severity::Error, Code::Ciphertext, error);
    }

    async fn check_release(&mut self, release: &Release) {
        let spec = &release.object.spec;
        let findings_before = self.report.findings.len();
        values_from::check_ciphertext(self.workspace, release, self.report);
        if spec.uses_our_fields() {
            wiring::check_wiring(self.workspace, release, self.report);
            pairing::check_pairing(self.workspace, release, self.report);
            values_from::check_our_entry(self.workspace, &self.admission, release, self.report);
        }
        let chart = match self.workspace.chart(release, Fetch::Never) {
            Ok(chart) => chart,
            // With -f, other HelmReleases may come from repositories that are not at hand.
            Err(_) if !spec.uses_our_fields() && release.manifest.origin.is_none() => return,
            Err(failure) => {
                self.add_failure(
                    Code::Chart,
                    &release.manifest,
                    &["spec", "chart", "spec", "chart"],
                    failure,
                );
                if spec.values_files_source_ref.is_none() {
                    return;
                }
                None
            }
        };
        for file in chart.iter().flat_map(|chart| &chart.values_files) {
            if let Some(line) = documents(file).iter().find_map(ciphertext_line) {
                let message = "valuesFiles lists this file, so its ciphertext would be deployed; list it in valuesFilesEncrypted";
                self.report.add(
                    Severity::Error,
                    Code::Ciphertext,
                    values::Error {
                        line: Some(line),
                        ..Stage::File.error(message).in_file(&file.name)
                    },
                );
            }
        }
        let has_ciphertext = self.report.findings[findings_before..]
            .iter()
            .any(|finding| finding.code == Code::Ciphertext);
        if spec.uses_our_fields() {
            self.check_files(release, chart, has_ciphertext).await;
        } else if !has_ciphertext && self.can_render_as_it_is(release, chart.as_ref()) {
            self.check_rendering(release, chart, &ListedFiles::default())
                .await;
        }
    }

    /// For a release without our fields, nothing is fetched and no key is asked for.
    fn can_render_as_it_is(&self, release: &Release, chart: Option<&LocalChart>) -> bool {
        let is_known = |part: &&Manifest| {
            let is_open = self.options.needs_keys() || ciphertext::in_object(part).is_empty();
            part.origin.is_some() && part.require_resolved().is_ok() && is_open
        };
        chart.is_some_and(|local| local.chart.missing_dependencies().is_empty())
            && self
                .workspace
                .parts_of(&release.manifest)
                .iter()
                .all(is_known)
    }

    /// The chart with its dependencies. They are fetched only with `--cluster` or a key.
    /// `Err` means that the fetch failed, and that a finding says so.
    fn whole_chart(
        &mut self,
        release: &Release,
        at_hand: Option<LocalChart>,
    ) -> Result<Option<LocalChart>, ()> {
        let is_whole = at_hand
            .as_ref()
            .is_some_and(|local| local.chart.missing_dependencies().is_empty());
        let may_fetch = self.options.workspace.cluster.is_some() || self.options.needs_keys();
        if is_whole || !may_fetch {
            return Ok(at_hand);
        }
        self.workspace
            .chart(release, Fetch::IfNeeded)
            .map_err(|failure| {
                let severity = if self.options.needs_keys() {
                    Severity::Error
                } else {
                    Severity::Warning
                };
                let field = if release.object.spec.chart.is_some() {
                    "chart"
                } else {
                    "chartRef"
                };
                self.report.add(
                    severity,
                    Code::Chart,
                    release
                        .manifest
                        .error_at(&["spec", field], format!("{failure:#}")),
                );
            })
    }

    /// `has_ciphertext` says that ciphertext has been reported, which rendering would only find
    /// again.
    async fn check_files(
        &mut self,
        release: &Release,
        mut chart: Option<LocalChart>,
        has_ciphertext: bool,
    ) {
        let manifest = &release.manifest;
        if chart.is_none() && release.object.spec.values_files_source_ref.is_none() {
            let Ok(fetched) = self.whole_chart(release, None) else {
                return;
            };
            chart = fetched;
        }
        let files = match self.workspace.files(release, chart.as_ref(), Fetch::Never) {
            Ok(Some(files)) => files,
            Ok(None) => {
                let source = release
                    .files_source()
                    .or(self.workspace.chart_source(release));
                let notice = Finding::not_checked(Workspace::no_files(release));
                let name = source.map(|source| source.name).unwrap_or_default();
                return self.report.findings.push(notice.for_lack_of(&name));
            }
            Err(failure) => {
                return self.add_failure(
                    Code::MissingFile,
                    manifest,
                    &["spec", "valuesFilesSourceRef"],
                    failure,
                );
            }
        };
        let Reading {
            listed,
            shape,
            has_gaps,
        } = self.read_files(release, &files).await;
        values_from::check_hiding(self.workspace, release, &shape, self.report);
        let inline = release::inline_values(&release.object).unwrap_or_default();
        if let Some(warning) = layers::hidden_warning(&shape, &inline) {
            self.report.add(
                Severity::Warning,
                Code::HiddenValue,
                manifest.error_at(&["spec", "values"], warning),
            );
        }
        let is_rendering_wanted =
            self.options.needs_keys() || !listed.encrypted.is_empty() || !listed.plain.is_empty();
        let has_open_placeholders = !listed.referencing.is_empty() && !self.options.resolve;
        let has_all_values = !has_gaps
            && !has_open_placeholders
            && !manifest.is_encrypted()
            && !manifest.is_locked();
        if is_rendering_wanted && has_all_values && !has_ciphertext {
            self.check_rendering(release, chart, &listed).await;
        }
    }

    async fn check_rendering(
        &mut self,
        release: &Release,
        chart: Option<LocalChart>,
        listed: &ListedFiles,
    ) {
        let manifest = &release.manifest;
        let inline = manifest.value(&["spec", "values"]);
        let has_open_values = inline.is_some_and(|values| is_unknown(manifest, values));
        if has_open_values {
            let error = manifest.error_at(
                &["spec", "values"],
                "the chart's schema was not checked: the values have a variable that is not at hand",
            );
            return self.report.add(Severity::Notice, Code::NotChecked, error);
        }
        let Ok(chart) = self.whole_chart(release, chart) else {
            return;
        };
        let outcome = self
            .renderer
            .render(release, chart.as_ref(), listed, self.report)
            .await;
        let Err(failure) = outcome else { return };
        match placeholder_error(&failure, listed) {
            Some(error) => self.report.add(Severity::Error, Code::Placeholder, error),
            None => self.add_failure(Code::Render, manifest, &["spec"], failure),
        }
    }

    /// `item` is the field that lists it.
    fn find_listed(
        &mut self,
        release: &Release,
        files: &Files,
        path: &str,
        item: &[&str],
    ) -> Option<ValuesFile> {
        let file = files.find(path).map_err(|error| {
            let error = release.manifest.error_at(item, error.to_string());
            self.report.add(Severity::Error, Code::MissingFile, error);
        });
        let file = file.ok()?;
        if wiring::is_taken_for_manifest(&file, &release.manifest) {
            let message = "a Kustomization would take this file for a manifest, and fail; add a kustomization.yaml that lists the manifests";
            let error = Stage::File.error(message).in_file(&file.name);
            self.report.add(Severity::Warning, Code::StrayValues, error);
        }
        Some(file)
    }

    async fn read_files(&mut self, release: &Release, files: &Files) -> Reading {
        let spec = &release.object.spec;
        let mut reading = Reading::default();
        for (index, path) in spec.values_files_plain.iter().enumerate() {
            let item = ["spec", "valuesFilesPlain", &index.to_string()];
            let Some(file) = self.find_listed(release, files, path, &item) else {
                reading.has_gaps = true;
                continue;
            };
            if let Err(error) = file.parse_listed_as_plain() {
                let code = if sops_file::has_ciphertext(&file) {
                    Code::Ciphertext
                } else {
                    Code::Syntax
                };
                self.report.add(Severity::Error, code, error);
                reading.has_gaps = true;
            }
            reading.listed.plain.push(file);
        }
        let lists = [
            (
                &["spec", "valuesFilesEncrypted"][..],
                &spec.values_files_encrypted[..],
                false,
            ),
            (
                &["spec", "valuesReferences", "files"],
                spec.reference_files(),
                true,
            ),
        ];
        for (field, paths, has_placeholders) in lists {
            for (index, path) in paths.iter().enumerate() {
                let index = index.to_string();
                let Some(file) =
                    self.find_listed(release, files, path, &[field, &[&index]].concat())
                else {
                    reading.has_gaps = true;
                    continue;
                };
                let mut checker = FileChecker {
                    keys: self.keys,
                    needs_keys: self.options.needs_keys(),
                    report: self.report,
                };
                let is_readable = checker
                    .check(&file, has_placeholders, &mut reading.shape)
                    .await;
                if !is_readable {
                    reading.has_gaps = true;
                }
                if has_placeholders && let Err(error) = release.require_decryption(&file) {
                    self.report.add(Severity::Error, Code::Field, error);
                    reading.has_gaps = true;
                }
                if has_placeholders {
                    reading.listed.referencing.push(file);
                } else {
                    reading.listed.encrypted.push(file);
                }
            }
        }
        reading
    }
}

/// The failure at its line in a listed file, if a placeholder there has caused it.
fn placeholder_error(failure: &anyhow::Error, listed: &ListedFiles) -> Option<values::Error> {
    let error = failure.downcast_ref::<values::Error>()?;
    if error.stage != Stage::Reference {
        return None;
    }
    let file = listed
        .referencing
        .iter()
        .find(|file| Some(&file.name) == error.file.as_ref())?;
    Some(with_placeholder_line(file, error.clone()))
}
