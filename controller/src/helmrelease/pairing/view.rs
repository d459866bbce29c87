//! What the decision knows of the cluster.

use std::collections::BTreeMap;

use super::version::BuiltVersion;
use super::whole::Whole;
use crate::runtime::Failure;

/// When something was written: its resource version. etcd counts all writes with one counter.
pub(crate) type Moment = u64;
/// A moment that no watch of ours has seen. It is earlier than any other.
pub(crate) const UNSEEN: Moment = 0;

#[derive(Clone, Debug)]
pub(crate) struct View {
    /// What was last found whole. `None` before the first release.
    pub whole: Option<Whole>,
    /// Identifies the files' source and their listed paths.
    pub selection: String,
    /// The commits that the files' source has served since `whole`, newest first, down to that one.
    pub commits: Vec<Commit>,
    /// Why there is no commit, or why the files of the newest cannot be read.
    pub source_failure: Option<Failure>,
    /// The chart that Helm would get now.
    pub chart: Result<Chart, Failure>,
    pub spec: Spec,
    /// What else Helm's input is read from: the objects in `valuesFrom`, and the chart's own.
    pub objects: Vec<Piece>,
    /// What applies the spec or those objects from the repository, then what applies the specs and
    /// variables of these appliers, recursively.
    pub appliers: Vec<Applier>,
    /// Which of them the release follows: the nearest above the HelmRelease that reads the
    /// repository.
    pub followed: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Commit {
    /// As Flux shows it, such as `main@sha1:…`.
    pub revision: String,
    /// The digest of the artifact.
    pub artifact: String,
    /// When the artifact appeared, if others can have the same revision, as under `include`.
    pub shares_revision_since: Option<Moment>,
    /// The source served it already when we began to watch.
    pub was_there_at_start: bool,
    /// The digest of the listed files, which are encrypted. `None` if they cannot be read.
    pub files: Option<String>,
    /// The digests of what the appliers build, by [`Applier::folder`], as far as they are known.
    pub folders: BTreeMap<String, String>,
    /// For a chart in the repository: the version in its Chart.yaml.
    pub chart_version: Option<String>,
    /// For a chart in the repository: the digest of its folder.
    pub chart_folder: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Chart {
    /// The object that serves it, for messages.
    pub name: String,
    /// The digest of its artifact.
    pub digest: String,
    pub origin: ChartOrigin,
    /// What its object reports as wrong, while it serves its last good artifact.
    pub fault: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ChartOrigin {
    /// A registry or another repository.
    Elsewhere,
    /// The chart is rebuilt for every commit. This is the start of that commit's hash.
    Commit(String),
    /// The chart is built from the repository when its version changes. It has this one.
    Version(BuiltVersion),
}

/// An object that shapes the release.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    /// Such as `ConfigMap team-a/values`.
    pub name: String,
    /// Changes whenever its content does.
    pub version: String,
    /// It has had that version since this moment at the latest.
    pub changed_at: Moment,
    /// Its place in [`View::appliers`], if it comes from the repository.
    pub applier: Option<usize>,
}

/// The HelmRelease itself.
#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub piece: Piece,
    /// When kustomize-controller last changed it, in whole seconds.
    pub applied_at: Option<String>,
    /// Someone else has changed it since then.
    pub is_edited_by_hand: bool,
}

/// A Kustomization, or a HelmRelease whose chart has manifests of Flux in it.
#[derive(Clone, Debug)]
pub(crate) struct Applier {
    /// Its own spec, which something else may apply in turn.
    pub spec: Piece,
    /// The ConfigMaps and Secrets that it takes variables from, and that come from the repository.
    pub variables: Vec<Piece>,
    /// Its source is the files' repository. If not, only its spec or variables come from there.
    pub reads_repository: bool,
    /// The paths that it builds, as a key of [`Commit::folders`]. `None` if the files' artifact
    /// may differ from its own there.
    pub folder: Option<String>,
    /// The runs that applied all their objects, newest first.
    pub runs: Vec<Run>,
    pub activity: Activity,
    /// It waits for the health of what it has applied, and takes no newer commit meanwhile.
    pub checks_health: bool,
    /// The revision that its source has now.
    pub source_revision: Option<String>,
    /// It is in a namespace that the tenant may not look into, so messages give only its name.
    pub is_foreign: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub revision: String,
    /// The version of the applier's spec that it ran with, if that is known.
    pub spec: Option<String>,
    pub began_at: Moment,
    /// When the next run began, if one has.
    pub next_began_at: Option<Moment>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Activity {
    #[default]
    Idle,
    Suspended,
    /// Fetching, building or applying.
    Applying {
        /// The revision on which the run before this one failed, if it did.
        failed_before: Option<String>,
    },
    CheckingHealth,
    /// A parent's Helm action is under way. It does not tell when it has applied its objects, and
    /// may be waiting for this release to be ready.
    Upgrading,
    /// It has not applied its last commit in full, or cannot start. This is the reason of `Ready`.
    Stopped(String),
}

/// The hash of a revision. Two sources can name one branch differently.
pub(crate) fn commit_id(revision: &str) -> &str {
    revision.rsplit(':').next().unwrap_or(revision)
}

impl Commit {
    pub fn id(&self) -> &str {
        commit_id(&self.revision)
    }

    /// Whether a run applied this very artifact.
    pub fn is_applied_by(&self, run: &Run) -> bool {
        let has_appeared = self
            .shares_revision_since
            .is_none_or(|since| since < run.began_at);
        commit_id(&run.revision) == self.id() && has_appeared
    }

    pub fn is_recorded_in(&self, whole: &Whole) -> bool {
        self.artifact == whole.artifact && self.revision == whole.revision
    }
}

impl View {
    pub fn followed(&self) -> Option<&Applier> {
        self.followed.map(|index| &self.appliers[index])
    }

    /// The HelmRelease, and what it names.
    pub fn direct_pieces(&self) -> impl Iterator<Item = &Piece> {
        std::iter::once(&self.spec.piece).chain(&self.objects)
    }

    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.direct_pieces()
            .chain(self.appliers.iter().flat_map(Applier::inputs))
    }

    pub fn pieces_applied_by(&self, applier: usize) -> impl Iterator<Item = &Piece> {
        self.pieces()
            .filter(move |piece| piece.applier == Some(applier))
    }

    /// Whether a piece is as it was when a commit was last found whole.
    pub fn is_unchanged(&self, piece: &Piece) -> bool {
        self.whole
            .as_ref()
            .is_some_and(|whole| whole.pieces.get(&piece.name) == Some(&piece.version))
    }

    /// The newest commit that a run applied, as far as the files' source has served it.
    pub fn commit_of(&self, run: &Run) -> Option<&Commit> {
        self.commits.iter().find(|commit| commit.is_applied_by(run))
    }

    /// How many commits are newer than this one.
    pub fn age_of(&self, commit: &Commit) -> usize {
        self.commits
            .iter()
            .take_while(|other| !std::ptr::eq(*other, commit))
            .count()
    }
}

impl Applier {
    /// What it builds with, besides its commit.
    pub fn inputs(&self) -> impl Iterator<Item = &Piece> {
        std::iter::once(&self.spec).chain(&self.variables)
    }

    /// The digest of what it builds of a commit.
    pub fn folder_in<'a>(&self, folders: &'a BTreeMap<String, String>) -> Option<&'a String> {
        folders.get(self.folder.as_ref()?)
    }
}
