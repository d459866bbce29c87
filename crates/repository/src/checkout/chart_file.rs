//! A chart, packaged for helm.

use std::io::Write;

use anyhow::Result;
use release::helm::schema;
use tempfile::TempPath;

use super::chart::Chart;

/// A chart where helm can read it. Nothing that we decrypted is in it.
pub struct ChartFile {
    /// Closed, so that many releases need no more file descriptors than one.
    pub file: TempPath,
    /// Why helm must not read the chart's schema, if it must not.
    pub unsafe_schema: Option<values::Error>,
}

pub fn chart_file(chart: &Chart) -> Result<ChartFile> {
    let archive = chart.package()?;
    let unsafe_schema = schema::describe(&mut archive.as_slice(), &[])?.outside_reference;
    let mut file = tempfile::Builder::new()
        .prefix("flux-sops-")
        .suffix(".tgz")
        .tempfile()?;
    file.write_all(&archive)?;
    Ok(ChartFile {
        file: file.into_temp_path(),
        unsafe_schema,
    })
}
