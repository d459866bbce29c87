//! Walks up from the pieces of a release to whatever applies them, and on from there.

use std::collections::HashMap;
use std::sync::Arc;

use api::{ChartSpec, HelmRelease, Kustomization};

use crate::helmrelease::pairing::view::{Activity, Applier, Piece, Spec};
use crate::helmrelease::pairing::{History, Whole};
use crate::helmrelease::survey::freshness::{Doubts, Expected};
use crate::helmrelease::survey::pieces::{self, Found};
use crate::helmrelease::survey::repository::Repository;
use crate::helmrelease::survey::unpaired::Unpaired;
use crate::helmrelease::watched::context::Context;
use crate::helmrelease::watched::kinds::{HELM_RELEASE, KUSTOMIZATION};
use crate::runtime::cache::objects::Seen;
use crate::runtime::cache::store::version_of;
use crate::runtime::kubernetes::names::checked_name;
use crate::runtime::{Key, Outcome};

/// A tenant can make any number of Kustomizations name each other.
pub(super) const MOST_APPLIERS: usize = 32;

/// An applier, with what is needed to look it up in a commit's artifact.
pub(crate) struct Step {
    pub applier: Applier,
    /// The paths that it builds.
    pub paths: Vec<String>,
    /// For a HelmRelease whose chart is built from the repository.
    pub chart: Option<ChartSpec>,
}

/// A step, and the pieces from which the walk goes on.
pub(super) struct Start {
    pub step: Step,
    pub spec: Found,
    pub variables: Vec<Found>,
}

pub(crate) struct Chain {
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

pub(super) struct Walk<'a> {
    pub context: &'a Context,
    pub release: &'a HelmRelease,
    pub repository: &'a Repository,
    steps: Vec<Step>,
    /// `None` for an applier that has nothing from the repository, nor any above it.
    visited: HashMap<Key, Option<usize>>,
    /// The Kustomizations above the HelmRelease that wait for its health.
    pub waiting_for_us: Vec<Key>,
    pub is_above_release: bool,
    pub unpaired: Option<Unpaired>,
    pub doubts: Doubts,
    inputs: Vec<Key>,
}

pub(crate) async fn walk_up(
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
        objects.push(if is_skipped {
            found.into_piece(None)
        } else {
            walk.piece(found).await?
        });
    }
    if let Some(parent) = nearest
        .as_ref()
        .filter(|nearest| nearest.kind == HELM_RELEASE)
        && release.spec.chart.is_none()
        && objects
            .last()
            .is_some_and(|chart| chart.applier.is_some() && chart.applier == piece.applier)
    {
        walk.unpaired
            .get_or_insert(Unpaired::AppliesChartLater(parent.clone()));
    }
    let history = nearest.and_then(|nearest| context.kustomizations.notes(&nearest));
    Ok(Chain {
        spec: pieces::spec_of(release, piece),
        objects,
        steps: walk.steps,
        followed,
        nearest_activity: history
            .map(|history| history.activity())
            .unwrap_or_default(),
        unpaired: walk.unpaired,
        doubts: walk.doubts,
        inputs: walk.inputs,
    })
}

impl Walk<'_> {
    /// Call it before reading an object, so that no change to it goes unseen.
    pub fn depend_on(&mut self, key: &Key) {
        let own = HELM_RELEASE.key_of(&self.release.metadata);
        self.context
            .runtime
            .store
            .depend_also(&own, std::slice::from_ref(key));
        self.inputs.push(key.clone());
    }

    pub fn can_see(&self, key: &Key) -> bool {
        let is_watched = self.context.runtime.options.watch_all_namespaces
            || key.namespace == self.release.namespace();
        is_watched && checked_name(&key.namespace).is_ok() && checked_name(&key.name).is_ok()
    }

    pub fn is_foreign(&self, key: &Key) -> bool {
        self.context.runtime.options.no_cross_namespace_refs
            && key.namespace != self.release.namespace()
    }

    /// The HelmRelease as a piece, and the applier that it follows.
    async fn own_piece(
        &mut self,
        own: Found,
        whole: Option<&Whole>,
    ) -> Outcome<(Piece, Option<usize>)> {
        let Some(nearest) = own.applier.clone() else {
            self.unpaired = Some(Unpaired::NoApplier);
            return Ok((own.into_piece(None), None));
        };
        let was_followed = whole.is_some_and(|whole| whole.followed.is_some());
        let kustomization = self.kustomization(&nearest, &own);
        let is_listed = kustomization
            .as_ref()
            .is_none_or(|seen| lists(&seen.object, &own.key));
        let is_at_rest = kustomization
            .as_ref()
            .is_some_and(|seen| seen.notes.is_at_rest());
        if !is_listed && is_at_rest && !was_followed {
            self.unpaired = Some(Unpaired::NotListed(nearest));
            return Ok((own.into_piece(None), None));
        }

        let applier = self.applier(&nearest, &own).await?;
        let Some(followed) = applier.and_then(|applier| self.nearest_reader(applier)) else {
            self.unpaired
                .get_or_insert(Unpaired::OtherRepository(nearest));
            return Ok((own.into_piece(applier), None));
        };
        let is_skipped =
            whole.is_some() && api::is_skipped_by_kustomization(&self.release.metadata);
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
        let is_unchanged =
            whole.is_some_and(|whole| whole.pieces.get(&own.key.to_string()) == Some(&own.version));
        if let Some(seen) =
            kustomization.filter(|seen| is_unchanged && !seen.notes.has_final_inventory())
        {
            self.doubts.is_inventory_due = true;
            self.doubts.add(
                &nearest,
                Expected::ResourceVersion(version_of(&seen.object.metadata)),
            );
        }
        Ok((own.into_piece(applier), Some(followed)))
    }

    fn nearest_reader(&self, first: usize) -> Option<usize> {
        let upwards =
            std::iter::successors(Some(first), |index| self.steps[*index].applier.spec.applier);
        upwards
            .take(MOST_APPLIERS)
            .find(|index| self.steps[*index].applier.reads_repository)
    }

    async fn piece(&mut self, found: Found) -> Outcome<Piece> {
        let Some(key) = found.applier.clone() else {
            return Ok(found.into_piece(None));
        };
        let kustomization = self.kustomization(&key, &found);
        let exists = found.expected != Some(Expected::Absent);
        let is_orphan = |seen: &Seen<Kustomization, Arc<History>>| {
            seen.notes.is_at_rest() && !lists(&seen.object, &found.key)
        };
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
    fn kustomization(
        &mut self,
        key: &Key,
        applied: &Found,
    ) -> Option<Seen<Kustomization, Arc<History>>> {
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
        let Some(Start {
            step,
            spec,
            variables,
        }) = start
        else {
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
        let has_input_from_another = applier
            .inputs()
            .any(|input| input.applier.is_some_and(|other| other != index));
        if is_last && !applier.reads_repository && !has_input_from_another {
            self.steps.pop();
            self.visited.insert(key.clone(), None);
            return Ok(None);
        }
        Ok(Some(index))
    }
}

fn lists(kustomization: &Kustomization, key: &Key) -> bool {
    kustomization
        .status
        .inventory
        .lists(key.kind.name(), &key.namespace, &key.name)
}
