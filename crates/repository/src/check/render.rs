//! Has helm check a release's values against its chart's schema and templates.

use anyhow::Result;
use release::helm::Helm;
use tokio::sync::OnceCell;
use values::Stage;

use super::options::CheckOptions;
use super::report::Report;
use crate::checkout::{ChartFile, chart_file};
use crate::cluster::Controllers;
use crate::finding::{Code, Severity};
use crate::keys::Keys;
use crate::manifests::ciphertext::{self, Ciphertext};
use crate::manifests::place::shown;
use crate::workspace::{ListedFiles, LocalChart, Placeholders, Prepared, Release, Workspace};

pub(super) struct Renderer<'a> {
    pub options: &'a CheckOptions,
    pub workspace: &'a Workspace,
    pub keys: &'a Keys,
    pub helm: OnceCell<Result<Helm, values::Error>>,
}

impl Renderer<'_> {
    fn is_about_a_guessed_version(&self, failure: &anyhow::Error) -> bool {
        // helm exits with 1 whatever went wrong, so its words are all there is to go by.
        self.workspace.capabilities.kube_version.is_none()
            && failure.to_string().contains("requires kubeVersion")
    }

    pub async fn render(
        &self,
        release: &Release,
        chart: Option<&LocalChart>,
        files: &ListedFiles,
        report: &mut Report,
    ) -> Result<()> {
        let needs_keys = self.options.needs_keys();
        let skipped = |cause: &dyn std::fmt::Display| {
            release.manifest.error_at(
                &["spec"],
                format!("the chart's schema was not checked: {cause}"),
            )
        };
        let placeholders = Placeholders::resolve_if(self.options.resolve);
        let merged = match self
            .workspace
            .merge(release, files, self.keys, placeholders)
            .await
        {
            Ok(merged) => merged,
            Err(failure) if !needs_keys && is_unreadable_input(&failure) => {
                let cause = "an entry of valuesFrom cannot be read without its key";
                report.add(Severity::Notice, Code::NotChecked, skipped(&cause));
                return Ok(());
            }
            Err(failure) => return Err(failure),
        };
        for warning in &merged.warnings {
            report.add(
                Severity::Warning,
                Code::HiddenValue,
                release.manifest.error_at(&["spec", "values"], warning),
            );
        }
        let programs = &self.options.workspace.programs;
        let helm = self
            .helm
            .get_or_init(|| Helm::find(&programs.helm, None))
            .await;
        match (chart, merged.missing.first(), helm) {
            (None, ..) => report.add(
                Severity::Notice,
                Code::NotChecked,
                skipped(&Workspace::no_chart(release).message),
            ),
            (_, Some(missing), _) => report.add(
                Severity::Notice,
                Code::NotChecked,
                skipped(&missing.message),
            ),
            (.., Err(error)) => {
                let severity = if needs_keys {
                    Severity::Error
                } else {
                    Severity::Notice
                };
                report.add(severity, Code::NotChecked, skipped(error));
            }
            (Some(chart), None, Ok(helm)) => {
                let ChartFile {
                    file,
                    unsafe_schema,
                } = chart_file(&chart.chart)?;
                let mut prepared = Prepared {
                    release: release.clone(),
                    chart: file,
                    merged,
                };
                if let Some(cause) = unsafe_schema {
                    let spec = &mut prepared.release.object.spec;
                    let is_validated = !spec.install.disable_schema_validation
                        || !spec.upgrade.disable_schema_validation;
                    spec.install.disable_schema_validation = true;
                    report.add(Severity::Notice, Code::NotChecked, skipped(&cause));
                    if is_validated
                        && !Controllers::of(&self.workspace.inventory).follows_schema_references
                    {
                        let message = "since helm-controller 1.7.3, a release fails if its chart's schema refers to a file or URL; \
                            set disableSchemaValidation in install and upgrade";
                        report.add(
                            Severity::Warning,
                            Code::Render,
                            release.manifest.error_at(&["spec"], message),
                        );
                    }
                }
                let rendered = match prepared
                    .render(helm, self.workspace, &prepared.merged.values)
                    .await
                {
                    Err(failure) if self.is_about_a_guessed_version(&failure) => {
                        let cause = "the chart asks for a Kubernetes version; give the cluster's with --kube-version";
                        report.add(Severity::Notice, Code::NotChecked, skipped(&cause));
                        return Ok(());
                    }
                    outcome => outcome?,
                };
                if let Some(found) = ciphertext::in_rendered(&rendered) {
                    report.add(
                        Severity::Error,
                        Code::Ciphertext,
                        at_its_file(&found, release, chart),
                    );
                }
            }
        }
        Ok(())
    }
}

/// Whether a merge failed before it had its inputs, rather than on their values.
fn is_unreadable_input(failure: &anyhow::Error) -> bool {
    failure
        .downcast_ref::<values::Error>()
        .is_some_and(|error| error.stage != Stage::Values)
}

/// The finding for rendered ciphertext, at the chart's file that holds it if there is one.
fn at_its_file(found: &Ciphertext, release: &Release, chart: &LocalChart) -> values::Error {
    let message = format!(
        "the rendered {} holds ciphertext, as only listed files are decrypted; pass the secret as a value",
        found.object
    );
    let Some(name) = chart.chart.file_with(&found.text) else {
        return release.manifest.error_at(&["spec"], message);
    };
    let content = String::from_utf8_lossy(chart.chart.file(name).unwrap_or_default());
    let line = content
        .lines()
        .zip(1..)
        .find(|(line, _)| line.contains(&found.text))
        .map(|(_, number)| number);
    values::Error {
        line,
        ..Stage::File
            .error(message)
            .in_file(&shown(&chart.location.join(name)))
    }
}
