//! Why a release is not paired, and what its status then says.

use crate::runtime::Key;

/// Why a release cannot be paired with a commit, or a piece of it cannot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Unpaired {
    NoApplier,
    /// It does not exist, applies to another cluster, or is in a namespace that we do not watch.
    OutOfSight(Key),
    OtherRepository(Key),
    /// It is idle, and its inventory lacks the HelmRelease.
    NotListed(Key),
    /// The same, after the release has followed it.
    LeftBehind(Key),
    Skipped(Key),
    /// It applies a piece, but only once this release is healthy.
    RunsAfterwards(Key),
    /// It applies the chart's object after the HelmRelease, and does not tell when.
    AppliesChartLater(Key),
    TooManyAppliers,
}

impl Unpaired {
    pub fn explain(&self) -> String {
        const LATEST: &str = "so it takes the latest files";
        const KEPT: &str = "so it keeps the files of its last commit";
        match self {
            Self::NoApplier => format!("no Kustomization applies this HelmRelease, {LATEST}"),
            Self::OutOfSight(applier) => {
                format!("{applier} is not in this cluster, or not watched, {LATEST}")
            }
            Self::OtherRepository(applier) => {
                format!("{applier} reads another source than the files', {LATEST}")
            }
            Self::NotListed(applier) => {
                format!("{applier} does not apply this HelmRelease, {LATEST}")
            }
            Self::LeftBehind(applier) => {
                format!("{applier} no longer applies this HelmRelease, {KEPT}")
            }
            Self::Skipped(applier) => format!("{applier} is told to skip this HelmRelease, {KEPT}"),
            Self::RunsAfterwards(applier) => {
                format!(
                    "{applier} applies a part of this release but waits for its health, so that part comes separately"
                )
            }
            Self::AppliesChartLater(applier) => {
                format!(
                    "{applier} applies the chart's source after this HelmRelease, so a new chart can come separately"
                )
            }
            Self::TooManyAppliers => {
                "more than 32 Kustomizations and charts have a part in it".to_owned()
            }
        }
    }
}
