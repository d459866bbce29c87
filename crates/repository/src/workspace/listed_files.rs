//! The files that a release lists in our fields.

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use values::archive::Snapshot;
use values::paths::Root;
use values::pipeline::ValuesFile;

use super::loaded::{Fetch, Workspace, no_checkout};
use super::local_chart::LocalChart;
use super::release::Release;
use crate::manifests::place::shown;
use crate::sources::Artifact;

#[derive(Default)]
pub struct ListedFiles {
    pub plain: Vec<ValuesFile>,
    pub encrypted: Vec<ValuesFile>,
    pub referencing: Vec<ValuesFile>,
}

impl ListedFiles {
    /// In the order in which they are merged.
    pub fn all(&self) -> impl Iterator<Item = &ValuesFile> {
        self.plain
            .iter()
            .chain(&self.encrypted)
            .chain(&self.referencing)
    }
}

/// The source or the chart that holds a release's files.
pub struct Files {
    snapshot: Snapshot,
    root: Root,
    holder: Holder,
}

enum Holder {
    Source(Rc<Artifact>),
    Chart(PathBuf),
}

impl Files {
    /// The file, named by the path that the user sees.
    pub fn find(&self, listed: &str) -> Result<ValuesFile, values::Error> {
        let file = self.root.find(listed, &self.snapshot)?;
        let name = self
            .root
            .candidates(listed)
            .into_iter()
            .find(|name| self.snapshot.get(name).is_some())
            .unwrap_or_default();
        let path = match &self.holder {
            Holder::Source(artifact) => artifact.checkout.path_of(&name),
            Holder::Chart(location) => location.join(name),
        };
        Ok(ValuesFile {
            name: shown(&path),
            ..file
        })
    }

    fn find_all(&self, listed: &[String]) -> Result<Vec<ValuesFile>, values::Error> {
        listed.iter().map(|listed| self.find(listed)).collect()
    }
}

impl Workspace {
    /// `None` if their source or chart is not at hand.
    pub fn files(
        &self,
        release: &Release,
        chart: Option<&LocalChart>,
        fetch: Fetch,
    ) -> Result<Option<Files>> {
        let listed = release.object.spec.listed_files();
        let in_source = |artifact: Rc<Artifact>| {
            Ok(Files {
                snapshot: artifact.checkout.snapshot(&listed)?,
                root: Root::Source,
                holder: Holder::Source(artifact),
            })
        };
        let in_chart = |local: &LocalChart| {
            Ok(Files {
                snapshot: local.chart.snapshot(&local.root, &listed)?,
                root: local.root.clone(),
                holder: Holder::Chart(local.location.clone()),
            })
        };
        match release.files_source() {
            Some(source) => self.artifact(&source, fetch)?.map(in_source).transpose(),
            None => chart.map(in_chart).transpose(),
        }
    }

    /// The chart, which is fetched only if the release's files are in it.
    pub fn chart_for_files(&self, release: &Release) -> Result<Option<LocalChart>> {
        let spec = &release.object.spec;
        let holds_files = spec.uses_our_fields() && spec.values_files_source_ref.is_none();
        let fetch = if holds_files {
            Fetch::IfNeeded
        } else {
            Fetch::Never
        };
        self.chart(release, fetch)
    }

    /// Why [`Self::files`] has none.
    pub fn no_files(release: &Release) -> values::Error {
        match release.files_source() {
            Some(source) => release
                .manifest
                .error_at(&["spec", "valuesFilesSourceRef"], no_checkout(&source)),
            None => Self::no_chart(release),
        }
    }

    /// Every file that a release lists. One that is missing is an error.
    pub fn listed_files(
        &self,
        release: &Release,
        chart: Option<&LocalChart>,
    ) -> Result<ListedFiles> {
        let spec = &release.object.spec;
        if !spec.uses_our_fields() {
            return Ok(ListedFiles::default());
        }
        let files = self
            .files(release, chart, Fetch::IfNeeded)?
            .ok_or_else(|| Self::no_files(release))?;
        Ok(ListedFiles {
            plain: files.find_all(&spec.values_files_plain)?,
            encrypted: files.find_all(&spec.values_files_encrypted)?,
            referencing: files.find_all(spec.reference_files())?,
        })
    }
}
