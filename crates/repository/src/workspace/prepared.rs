//! A release with all that helm needs for it, and its rendering.

use anyhow::{Result, bail};
use document::{Map, SecretBytes};
use release::Commands;
use release::helm::Helm;
use tempfile::TempPath;

use super::loaded::{Fetch, Workspace};
use super::merge::{Merged, Placeholders};
use super::release::Release;
use crate::checkout::{ChartFile, chart_file};
use crate::keys::Keys;
use crate::programs::post_render;

pub struct Prepared {
    pub release: Release,
    pub chart: TempPath,
    pub merged: Merged,
}

impl Workspace {
    pub async fn prepare(
        &self,
        mut release: Release,
        keys: &Keys,
        placeholders: Placeholders,
    ) -> Result<Prepared> {
        let label = release.label();
        let warn = |warning: &str| self.options.console.warning(&format!("{label}: {warning}"));
        let chart = self
            .chart(&release, Fetch::IfNeeded)?
            .ok_or_else(|| Self::no_chart(&release))?;
        let merged = self
            .merge(
                &release,
                &self.listed_files(&release, Some(&chart))?,
                keys,
                placeholders,
            )
            .await?;
        if let Some(missing) = merged.missing.first() {
            bail!(missing.clone());
        }
        merged.warnings.iter().for_each(|warning| warn(warning));
        let ChartFile {
            file,
            unsafe_schema,
        } = chart_file(&chart.chart)?;
        if let Some(cause) = unsafe_schema {
            warn(&format!(
                "the values are not checked against the schema: {cause}"
            ));
            release.object.spec.install.disable_schema_validation = true;
            release.object.spec.upgrade.disable_schema_validation = true;
        }
        Ok(Prepared {
            release,
            chart: file,
            merged,
        })
    }
}

impl Prepared {
    /// `values` are the merged ones, unless another rendering is wanted.
    pub async fn render(
        &self,
        helm: &Helm,
        workspace: &Workspace,
        values: &Map,
    ) -> Result<SecretBytes> {
        let capabilities = &workspace.capabilities;
        let programs = &workspace.options.programs;
        let mut run = Commands::new(&self.release.object, helm.major_version).template(&self.chart);
        if let Some(version) = &capabilities.kube_version {
            run.flag("kube-version", version);
        }
        run.flag("api-versions", capabilities.api_versions.join(","));
        let post_rendering = post_render::attach(helm, &mut run, &self.release.manifest, programs)?;
        Ok(post_rendering.run(&run, values, &self.merged.mask).await?)
    }
}
