//! source-controller's kinds.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SourceKind {
    #[default]
    GitRepository,
    Bucket,
    OCIRepository,
    ExternalArtifact,
    HelmChart,
    HelmRepository,
}

impl SourceKind {
    /// The kinds whose artifacts we read.
    pub const WITH_ARTIFACT: [Self; 5] = [
        Self::GitRepository,
        Self::Bucket,
        Self::OCIRepository,
        Self::ExternalArtifact,
        Self::HelmChart,
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::WITH_ARTIFACT
            .into_iter()
            .find(|kind| kind.name() == name)
    }

    pub fn name(&self) -> &'static str {
        self.names().0
    }

    pub(crate) fn plural(&self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::GitRepository => ("GitRepository", "gitrepositories"),
            Self::Bucket => ("Bucket", "buckets"),
            Self::OCIRepository => ("OCIRepository", "ocirepositories"),
            Self::ExternalArtifact => ("ExternalArtifact", "externalartifacts"),
            Self::HelmChart => ("HelmChart", "helmcharts"),
            Self::HelmRepository => ("HelmRepository", "helmrepositories"),
        }
    }

    /// Whether a chart from this kind is a folder that source-controller packages.
    pub fn holds_folders(self) -> bool {
        matches!(self, Self::GitRepository | Self::Bucket)
    }
}

impl fmt::Display for SourceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
