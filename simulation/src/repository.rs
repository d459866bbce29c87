//! A repository's layout and its commits.

use rand::RngExt;
use rand::rngs::StdRng;

/// Where the chart comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChartRoad {
    /// A registry, with the version in the HelmRelease.
    Registry,
    /// The same, through an OCIRepository that helm-controller writes and source-controller pulls.
    OciTemplate,
    /// An OCIRepository that the Kustomization `sources` applies.
    Sources,
    GitRevision,
    GitVersion,
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub chart: ChartRoad,
    /// A parent applies `apps`, with a patch for the HelmRelease.
    pub has_parent: bool,
    /// `sources` applies a ConfigMap with variables for `apps`.
    pub has_variables: bool,
    /// The files have a source object of their own, which fetches at other times.
    pub has_own_source: bool,
    /// `apps` waits for the release to be healthy.
    pub waits: bool,
}

impl Layout {
    pub fn random(random: &mut StdRng) -> Self {
        let roads = [
            ChartRoad::Registry,
            ChartRoad::OciTemplate,
            ChartRoad::Sources,
            ChartRoad::GitRevision,
            ChartRoad::GitVersion,
        ];
        Self {
            chart: roads[random.random_range(0..roads.len())],
            has_parent: random.random(),
            has_variables: random.random_ratio(1, 3),
            has_own_source: random.random_ratio(1, 3),
            waits: random.random(),
        }
    }
}

/// All that reaches Helm. Each part has the number of the commit that last changed it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Content {
    pub secret: usize,
    pub inline: usize,
    pub config_map: usize,
    pub patch: usize,
    pub variable: usize,
    pub chart: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Damage {
    #[default]
    None,
    Undecryptable,
    /// `apps` cannot build it.
    Unbuildable,
    /// The chart's folder changes with the files, and its version does not.
    Unversioned,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Commit {
    pub content: Content,
    pub chart_version: usize,
    /// When other apps' manifests last changed, in the folders of the parent and of `sources`.
    pub other_manifests: usize,
    pub damage: Damage,
}

impl Commit {
    /// Any mix of changes, or none. It mends whatever the commit before has damaged.
    pub fn after(
        before: &Self,
        number: usize,
        layout: Layout,
        may_damage: bool,
        random: &mut StdRng,
    ) -> Self {
        let damage = match random.random_range(0..12) {
            _ if !may_damage => Damage::None,
            0 => Damage::Undecryptable,
            1 => Damage::Unbuildable,
            2 | 3 if layout.chart == ChartRoad::GitVersion => Damage::Unversioned,
            _ => Damage::None,
        };
        let mut commit = Self { damage, ..*before };
        let mut change = |part: &mut usize, is_used: bool| {
            if is_used && random.random_ratio(2, 5) {
                *part = number;
            }
        };
        let content = &mut commit.content;
        change(&mut content.secret, true);
        change(&mut content.inline, true);
        change(&mut content.config_map, true);
        change(&mut content.patch, layout.has_parent);
        change(&mut content.variable, layout.has_variables);
        change(&mut content.chart, true);
        change(&mut commit.other_manifests, true);
        if [damage, before.damage]
            .iter()
            .any(|damage| matches!(damage, Damage::Undecryptable | Damage::Unversioned))
        {
            content.secret = number;
        }
        if [damage, before.damage].contains(&Damage::Unversioned) {
            content.chart = number;
        }
        if damage != Damage::Unversioned {
            commit.chart_version = content.chart;
        }
        commit
    }
}

pub fn revision(commit: usize) -> String {
    format!("sha1:{commit}.")
}
