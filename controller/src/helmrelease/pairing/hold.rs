//! Every cause for which the decision holds a release, and what its status then says.

use api::conditions::Reason;

use super::view::{Activity, Applier, View};
use crate::runtime::Failure;

/// `applier` is an index into [`View::appliers`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    /// It has not applied the commit in full.
    NotApplied { applier: usize },
    /// It has applied the commit, but a later run has changed one of the pieces since.
    Overtaken { applier: usize },
    /// It ran before its own spec, or this object with its variables, had come from the commit.
    MustRunAgain {
        applier: usize,
        variables: Option<String>,
    },
    /// It has applied this revision, which the files' source does not serve.
    NotServed { applier: usize, revision: String },
    /// source-controller has yet to build the chart from this revision.
    ChartNotBuilt { chart: String, revision: String },
    /// The chart is of a newer commit than the one that is applied.
    ChartIsAhead { applied: String },
    /// New files would meet a chart whose folder has changed without its version.
    ChartIsOutdated,
    /// The chart or the files cannot be read.
    Source(Failure),
}

impl Hold {
    pub fn into_failure(self, view: &View) -> Failure {
        let wait_for_applier = |message| Failure::wait(Reason::KustomizationNotReady, message);
        match self {
            Self::NotApplied { applier } | Self::Overtaken { applier } => {
                let applier = &view.appliers[applier];
                let name = &applier.spec.name;
                let message = format!(
                    "waiting for {name} to apply a commit in full{}",
                    state_of(applier)
                );
                match applier.activity {
                    // The parent's upgrade may be waiting for this release to be ready, so showing
                    // the hold would deadlock it.
                    Activity::Upgrading => wait_for_applier(message).into_harmless(),
                    _ => wait_for_applier(message),
                }
            }
            Self::MustRunAgain { applier, variables } => {
                let applier = &view.appliers[applier];
                let name = &applier.spec.name;
                wait_for_applier(match variables {
                    _ if applier.is_foreign => format!("waiting for {name} to run again"),
                    None => format!(
                        "waiting for {name} to run with its new spec{}",
                        state_of(applier)
                    ),
                    Some(variables) => format!(
                        "waiting for {name} to run again, since {variables} has changed; run `flux reconcile \
                         kustomization` now, and for later commits add dependsOn, or label that object \
                         reconcile.fluxcd.io/watch: Enabled"
                    ),
                })
            }
            Self::NotServed { applier, revision } => {
                let applier = &view.appliers[applier];
                let applied = if applier.is_foreign {
                    "a commit"
                } else {
                    &revision
                };
                let message = format!(
                    "waiting for {} and the files' source to reach one commit: it applied {applied}, which that \
                     source does not serve{}",
                    applier.spec.name,
                    state_of(applier)
                );
                Failure::wait(Reason::RevisionSuperseded, message)
            }
            Self::ChartNotBuilt { chart, revision } => Failure::wait(
                Reason::SourceNotReady,
                format!("waiting for {chart} to be built from {revision}"),
            ),
            Self::ChartIsAhead { applied } => {
                let state = view.followed().map(state_of).unwrap_or_default();
                let message = format!(
                    "waiting for the Kustomization to apply a newer commit: it applied {applied}, whose chart is no \
                     longer served{state}"
                );
                Failure::wait(Reason::RevisionSuperseded, message)
            }
            Self::ChartIsOutdated => Failure::retry(
                Reason::ArtifactFailed,
                "the chart's folder has changed but its version has not, so the new files would meet the old chart; \
                 change the version in Chart.yaml, or set reconcileStrategy: Revision",
            ),
            Self::Source(failure) => failure,
        }
    }
}

/// Its own message is left out, because it can quote objects that are not this tenant's.
fn state_of(applier: &Applier) -> String {
    match &applier.activity {
        _ if applier.is_foreign => String::new(),
        Activity::Suspended => "; it is suspended".to_owned(),
        Activity::Stopped(reason) => format!("; it has stopped with {reason}"),
        Activity::Idle
        | Activity::Applying { .. }
        | Activity::CheckingHealth
        | Activity::Upgrading => String::new(),
    }
}
