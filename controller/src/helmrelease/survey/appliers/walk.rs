//! Walks up from the pieces of a release to whatever applies them, and on from there.

use std::collections::HashMap;
use std::sync::Arc;

use api::{ChartSpec, HelmRelease, Kustomization, SourceKind, non_empty};

use super::freshness::{Doubts, Expected};
use super::parent_chart;
use super::pieces::{self, Found};
use super::repository::Repository;
use crate::helmrelease::pairing::view::{Activity, Applier, Piece, Spec};
use crate::helmrelease::pairing::{History, Whole};
use crate::helmrelease::watched::context::Context;
use crate::helmrelease::watched::kinds::{HELM_RELEASE, KUSTOMIZATION, secret_or_config_map, source_key};
use crate::helmrelease::watched::sources;
use crate::runtime::kubernetes::names::checked_name;
use crate::runtime::cache::objects::Seen;
use crate::runtime::cache::store::version_of;
use crate::runtime::{Key, Outcome};

/// A tenant can make any number of Kustomizations name each other.
const MOST_APPLIERS: usize = 32;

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

/// An applier, with what is needed to look it up in a commit's artifact.
pub(super) struct Step {
    pub applier: Applier,
    /// The paths that it builds.
    pub paths: Vec<String>,
    /// For a HelmRelease whose chart is built from the repository.
    pub chart: Option<ChartSpec>,
}

pub(super) struct Chain {
    pub spec: Spec,
    pub objects: Vec<Piece>,
    pub steps: Vec<Step>,
    pub followed: Option<usize>,
    /// What the Kustomization that applies the HelmRelease is doing, whether it is followed or not.
    pub nearest_activity: Activity,
    pub unpaired: Option<Unpaired>,
    pub doubts: Doubts,
    /// All that was read on the way.
    pub inputs: Vec<Key>,
}

struct Walk<'a> {
    context: &'a Context,
    release: &'a HelmRelease,
    repository: &'a Repository,
    steps: Vec<Step>,
    /// `None` for an applier that has nothing from the repository, nor any above it.
    visited: HashMap<Key, Option<usize>>,
    /// The Kustomizations above the HelmRelease that wait for its health.
    waiting_for_us: Vec<Key>,
    is_above_release: bool,
    unpaired: Option<Unpaired>,
    doubts: Doubts,
    inputs: Vec<Key>,
}

pub(super) async fn walk_up(
    context: &Context,
    release: &HelmRelease,
    repository: &Repository,
    whole: Option<&Whole>,
) -> Outcome<Chain> {
    let mut walk = Walk {
        context,
        release,
        repository,
        steps: Vec::new(),
        visited: HashMap::new(),
        waiting_for_us: Vec::new(),
        is_above_release: true,
        unpaired: None,
        doubts: Doubts::default(),
        inputs: Vec::new(),
    };
    let own = pieces::of_release(context, release);
    let nearest = own.applier.clone();
    let (piece, followed) = walk.own_piece(own, whole).await?;
    walk.is_above_release = false;

    let is_skipped = matches!(walk.unpaired, Some(Unpaired::Skipped(_)));
    let mut objects = Vec::new();
    for found in pieces::named_by(context, release, whole) {
        // A release that keeps its files does not wait for the commit of anything else.
        objects.push(if is_skipped { found.into_piece(None) } else { walk.piece(found).await? });
    }
    if let Some(parent) = nearest.as_ref().filter(|nearest| nearest.kind == HELM_RELEASE)
        && release.spec.chart.is_none()
        && objects.last().is_some_and(|chart| chart.applier.is_some() && chart.applier == piece.applier)
    {
        walk.unpaired.get_or_insert(Unpaired::AppliesChartLater(parent.clone()));
    }
    let history = nearest.and_then(|nearest| context.kustomizations.notes(&nearest));
    Ok(Chain {
        spec: pieces::spec_of(release, piece),
        objects,
        steps: walk.steps,
        followed,
        nearest_activity: history.map(|history| history.activity()).unwrap_or_default(),
        unpaired: walk.unpaired,
        doubts: walk.doubts,
        inputs: walk.inputs,
    })
}

impl Walk<'_> {
    /// Call it before reading an object, so that no change to it goes unseen.
    fn depend_on(&mut self, key: &Key) {
        let own = HELM_RELEASE.key_of(&self.release.metadata);
        self.context.runtime.store.depend_also(&own, std::slice::from_ref(key));
        self.inputs.push(key.clone());
    }

    fn can_see(&self, key: &Key) -> bool {
        let is_watched = self.context.runtime.options.watch_all_namespaces || key.namespace == self.release.namespace();
        is_watched && checked_name(&key.namespace).is_ok() && checked_name(&key.name).is_ok()
    }

    fn is_foreign(&self, key: &Key) -> bool {
        self.context.runtime.options.no_cross_namespace_refs && key.namespace != self.release.namespace()
    }

    /// The HelmRelease as a piece, and the applier that it follows.
    async fn own_piece(&mut self, own: Found, whole: Option<&Whole>) -> Outcome<(Piece, Option<usize>)> {
        let Some(nearest) = own.applier.clone() else {
            self.unpaired = Some(Unpaired::NoApplier);
            return Ok((own.into_piece(None), None));
        };
        let was_followed = whole.is_some_and(|whole| whole.followed.is_some());
        let kustomization = self.kustomization(&nearest, &own);
        let is_listed = kustomization.as_ref().is_none_or(|seen| lists(&seen.object, &own.key));
        let is_at_rest = kustomization.as_ref().is_some_and(|seen| seen.notes.is_at_rest());
        if !is_listed && is_at_rest && !was_followed {
            self.unpaired = Some(Unpaired::NotListed(nearest));
            return Ok((own.into_piece(None), None));
        }

        let applier = self.applier(&nearest, &own).await?;
        let Some(followed) = applier.and_then(|applier| self.nearest_reader(applier)) else {
            self.unpaired.get_or_insert(Unpaired::OtherRepository(nearest));
            return Ok((own.into_piece(applier), None));
        };
        let is_skipped = whole.is_some() && api::is_skipped_by_kustomization(&self.release.metadata);
        if is_skipped {
            self.unpaired = Some(Unpaired::Skipped(nearest.clone()));
        } else if !is_listed && is_at_rest {
            self.unpaired = Some(Unpaired::LeftBehind(nearest.clone()));
        }
        if let Some(applier) = applier
            && (is_skipped || !is_listed)
        {
            // Whatever it has applied, this HelmRelease was no part of it.
            self.steps[applier].applier.runs.clear();
        }
        let is_unchanged = whole.is_some_and(|whole| whole.pieces.get(&own.key.to_string()) == Some(&own.version));
        if let Some(seen) = kustomization.filter(|seen| is_unchanged && !seen.notes.has_final_inventory()) {
            self.doubts.is_inventory_due = true;
            self.doubts.add(&nearest, Expected::ResourceVersion(version_of(&seen.object.metadata)));
        }
        Ok((own.into_piece(applier), Some(followed)))
    }

    fn nearest_reader(&self, first: usize) -> Option<usize> {
        let upwards = std::iter::successors(Some(first), |index| self.steps[*index].applier.spec.applier);
        upwards.take(MOST_APPLIERS).find(|index| self.steps[*index].applier.reads_repository)
    }

    async fn piece(&mut self, found: Found) -> Outcome<Piece> {
        let Some(key) = found.applier.clone() else { return Ok(found.into_piece(None)) };
        let kustomization = self.kustomization(&key, &found);
        let exists = found.expected != Some(Expected::Absent);
        let is_orphan = |seen: &Seen<Kustomization, Arc<History>>| seen.notes.is_at_rest() && !lists(&seen.object, &found.key);
        if exists && kustomization.as_ref().is_some_and(is_orphan) {
            return Ok(found.into_piece(None));
        }
        let applier = Box::pin(self.applier(&key, &found)).await?;
        if let (Some(_), Some(expected)) = (applier, &found.expected) {
            self.doubts.add(&found.key, expected.clone());
        }
        Ok(found.into_piece(applier))
    }

    /// The Kustomization that has applied a piece, if the key names one.
    fn kustomization(&mut self, key: &Key, applied: &Found) -> Option<Seen<Kustomization, Arc<History>>> {
        if key.kind != KUSTOMIZATION || !self.can_see(key) {
            return None;
        }
        self.depend_on(key);
        let Some(seen) = self.context.kustomizations.get_with_notes(key) else {
            self.doubts.add(key, Expected::Absent);
            return None;
        };
        let version = version_of(&seen.object.metadata);
        if version < applied.changed_at {
            // The run that changed the piece may have begun without our watch having told us yet.
            self.doubts.add(key, Expected::ResourceVersion(version));
        }
        seen.object.spec.kube_config.is_none().then_some(seen)
    }

    /// Its place among the steps, if it or anything above it reads the repository.
    async fn applier(&mut self, key: &Key, applied: &Found) -> Outcome<Option<usize>> {
        if let Some(known) = self.visited.get(key) {
            return Ok(*known);
        }
        if self.visited.len() >= MOST_APPLIERS {
            self.unpaired.get_or_insert(Unpaired::TooManyAppliers);
            return Ok(None);
        }
        let start = match self.kustomization(key, applied) {
            Some(seen) => self.start_kustomization(key, &seen),
            None => self.start_parent_chart(key, applied).await?,
        };
        let Some((step, spec, variables)) = start else {
            self.visited.insert(key.clone(), None);
            return Ok(None);
        };

        // `flux-system` applies itself, so its place is taken before the walk goes on.
        let index = self.steps.len();
        self.visited.insert(key.clone(), Some(index));
        self.steps.push(step);
        let spec = self.piece(spec).await?;
        let was_above_release = std::mem::take(&mut self.is_above_release);
        let mut from_repository = Vec::new();
        for found in variables {
            let piece = self.piece(found).await?;
            if piece.applier.is_some() {
                from_repository.push(piece);
            }
        }
        self.is_above_release = was_above_release;

        let is_last = self.steps.len() == index + 1;
        let applier = &mut self.steps[index].applier;
        applier.spec = spec;
        applier.variables = from_repository;
        let has_input_from_another = applier.inputs().any(|input| input.applier.is_some_and(|other| other != index));
        if is_last && !applier.reads_repository && !has_input_from_another {
            self.steps.pop();
            self.visited.insert(key.clone(), None);
            return Ok(None);
        }
        Ok(Some(index))
    }

    /// A step, its spec and its variables.
    fn start_kustomization(&mut self, key: &Key, seen: &Seen<Kustomization, Arc<History>>) -> Option<(Step, Found, Vec<Found>)> {
        let Seen { object: kustomization, notes: history } = seen;
        let spec = &kustomization.spec;
        if self.is_above_release && spec.checks_health() {
            self.waiting_for_us.push(key.clone());
        }
        if !self.is_above_release && self.runs_after_this_release(key) {
            self.unpaired.get_or_insert(Unpaired::RunsAfterwards(key.clone()));
            return None;
        }

        let source_namespace = non_empty(&spec.source_ref.namespace).unwrap_or(&key.namespace);
        let source_key = source_key(SourceKind::from_name(&spec.source_ref.kind)?, source_namespace, &spec.source_ref.name);
        self.depend_on(&source_key);
        let source = self.context.sources.get_with_notes(&source_key);
        if source.is_none() && self.can_see(&source_key) {
            self.doubts.add(&source_key, Expected::Absent);
        }
        let components = spec.components.iter().map(|component| format!("{}/{component}", spec.path));
        let paths: Vec<String> = std::iter::once(spec.path.clone()).chain(components).collect();
        let has_same_files = self.repository.has_same_files_as(&source_key, source.as_ref());
        let reads_repository = self.repository.is_read_by(&source_key, source.as_ref());

        // All Kustomizations come through one watch, so this one is never older than its parent.
        let own = Found {
            key: key.clone(),
            version: history.spec().to_owned(),
            changed_at: history.spec_changed_at,
            applier: Key::of_applier(&kustomization.metadata),
            expected: None,
        };
        let applier = Applier {
            spec: own.clone().into_piece(None),
            variables: Vec::new(),
            reads_repository,
            folder: (reads_repository && has_same_files).then(|| paths.join(",")),
            runs: history.runs.clone(),
            activity: history.activity(),
            checks_health: spec.checks_health(),
            source_revision: source.and_then(|source| Some(source.object.status.artifact.as_ref()?.revision.clone())),
            is_foreign: self.is_foreign(key),
        };
        let mut variables = Vec::new();
        for named in &spec.post_build.substitute_from {
            let key = secret_or_config_map(&named.kind, &key.namespace, &named.name);
            self.depend_on(&key);
            variables.extend(pieces::of_data(self.context, &key));
        }
        Some((Step { applier, paths, chart: None }, own, variables))
    }

    /// Whether it depends on a Kustomization that waits for this release. Waiting for it would then
    /// block both for good.
    fn runs_after_this_release(&self, key: &Key) -> bool {
        let mut dependencies = vec![key.clone()];
        for next in 0..MOST_APPLIERS {
            let Some(current) = dependencies.get(next).cloned() else { break };
            let Some(kustomization) = self.context.kustomizations.get(&current) else { continue };
            for named in &kustomization.spec.depends_on {
                let namespace = non_empty(&named.namespace).unwrap_or(&current.namespace);
                let dependency = KUSTOMIZATION.key(namespace, &named.name);
                if !dependencies.contains(&dependency) {
                    dependencies.push(dependency);
                }
            }
        }
        dependencies.iter().any(|dependency| self.waiting_for_us.contains(dependency))
    }

    async fn start_parent_chart(&mut self, key: &Key, applied: &Found) -> Outcome<Option<(Step, Found, Vec<Found>)>> {
        // A chart can make an object that its own release reads.
        if *key == HELM_RELEASE.key_of(&self.release.metadata) {
            return Ok(None);
        }
        let Some(parent) = self.read_parent(key, applied).await? else {
            if self.is_above_release {
                self.unpaired.get_or_insert(Unpaired::OutOfSight(key.clone()));
            }
            return Ok(None);
        };
        let is_this_release = |named: &api::Dependency| {
            let namespace = non_empty(&named.namespace).unwrap_or(&key.namespace);
            named.name == self.release.name() && namespace == self.release.namespace()
        };
        if parent.spec.depends_on.iter().any(is_this_release) {
            self.unpaired.get_or_insert(Unpaired::RunsAfterwards(key.clone()));
            return Ok(None);
        }

        let is_in_repository = sources::chart_origin(self.context, &parent).is_some_and(|origin| {
            self.repository.is_read_by(&origin, self.context.sources.get_with_notes(&origin).as_ref())
        });
        let chart = if is_in_repository { sources::folder_chart_of(self.context, &parent) } else { None };
        let child_changed_at = (applied.key.kind == HELM_RELEASE).then_some(applied.changed_at);
        let own = Found::with_spec(key.clone(), &parent.metadata, None);
        let applier = Applier {
            spec: own.clone().into_piece(None),
            variables: Vec::new(),
            reads_repository: chart.is_some(),
            folder: None,
            runs: parent_chart::last_run(&parent, child_changed_at).into_iter().collect(),
            activity: parent_chart::activity(&parent),
            checks_health: false,
            source_revision: None,
            is_foreign: self.is_foreign(key),
        };
        Ok(Some((Step { applier, paths: Vec::new(), chart }, own, Vec::new())))
    }

    /// Only HelmReleases with our fields are kept in the store, so a parent is read each time.
    async fn read_parent(&mut self, key: &Key, applied: &Found) -> Outcome<Option<HelmRelease>> {
        if key.kind != HELM_RELEASE || !self.can_see(key) {
            return Ok(None);
        }
        self.depend_on(key);
        let parent = self.context.runtime.api::<HelmRelease>(&key.namespace).get_opt(&key.name).await?;
        // A tenant can write the labels, and must not learn of any release that it cares to name.
        let may_look = |parent: &HelmRelease| !self.is_foreign(key) || parent.target_namespace() == applied.key.namespace;
        Ok(parent.filter(may_look))
    }
}

fn lists(kustomization: &Kustomization, key: &Key) -> bool {
    kustomization.status.inventory.lists(key.kind.name(), &key.namespace, &key.name)
}
