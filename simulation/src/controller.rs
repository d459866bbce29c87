//! A model of what surrounds the decision in the controller: watches that lag, memory that a
//! restart loses, and the writes of a publication.

use std::collections::BTreeMap;

use api::conditions::Reason;

use crate::flux::{APPS, Chart, Flux, Health, Object, Objects, PARENT, SOURCES};
use crate::pairing::decision::decide_by;
use crate::pairing::rules::Rule;
use crate::pairing::view::{self, Applier, ChartOrigin, Moment, Piece, Spec, View};
use crate::pairing::{BuiltVersion, Decision, History, Outlook, Whole, is_blocked_by_health_check};
use crate::repository::{ChartRoad, Damage, revision};
use crate::runtime::Failure;

pub const WATCHES: usize = 5;

#[derive(Clone)]
pub struct Controller<'a> {
    rules: &'a [Rule],
    // What the watches have delivered.
    histories: [History; 3],
    kustomization_moments: [Moment; 3],
    objects: Objects,
    /// Oldest first.
    served: Vec<usize>,
    /// The commit in the source of the Kustomizations.
    fetched: usize,
    chart: Chart,

    remembered: Option<Whole>,
    /// On the HelmRelease, so it outlasts a restart. So does whether `Ready` is ours.
    recorded: Option<Whole>,
    shows_hold: bool,
    is_due: bool,
    pub writes: usize,
}

impl<'a> Controller<'a> {
    pub fn new(rules: &'a [Rule], flux: &mut Flux) -> Self {
        let mut controller = Self {
            rules,
            histories: Default::default(),
            kustomization_moments: [0; 3],
            objects: Objects::default(),
            served: Vec::new(),
            fetched: 0,
            chart: Chart::default(),
            remembered: None,
            recorded: None,
            shows_hold: false,
            is_due: true,
            writes: 0,
        };
        controller.restart(flux);
        controller
    }

    pub fn restart(&mut self, flux: &mut Flux) {
        flux.events.clear();
        self.histories = flux
            .kustomizations
            .each_ref()
            .map(|one| History::starting_at(one.status.clone()));
        self.kustomization_moments = flux.kustomizations.each_ref().map(|one| one.status.moment);
        self.objects = flux.objects;
        // A list tells only of an object's last write, which may have been to its status.
        self.objects.release.changed_at = flux.now;
        self.objects.oci_repository.changed_at = flux.now;
        self.served = vec![flux.own_fetched];
        self.fetched = flux.fetched;
        self.chart = flux.chart;
        self.remembered = None;
        self.is_due = true;
    }

    /// One watch catches up. Returns whether it had anything to deliver.
    pub fn watch(&mut self, flux: &mut Flux, watch: usize) -> bool {
        fn catch_up<T: Copy>(known: &mut Object<T>, now: Object<T>) -> bool {
            let is_behind = known.generation != now.generation;
            if is_behind {
                *known = now;
            }
            is_behind
        }
        let has_news = match watch {
            0 => {
                let has_events = !flux.events.is_empty();
                for (index, observation) in flux.events.drain(..) {
                    self.kustomization_moments[index] = observation.moment;
                    self.histories[index] =
                        std::mem::take(&mut self.histories[index]).observe_next(observation);
                }
                has_events
            }
            1 => catch_up(&mut self.objects.release, flux.objects.release),
            2 => {
                let has_new_values =
                    catch_up(&mut self.objects.config_map, flux.objects.config_map);
                catch_up(&mut self.objects.variables, flux.objects.variables) || has_new_values
            }
            3 => {
                let has_new_chart = std::mem::replace(&mut self.chart, flux.chart) != flux.chart;
                catch_up(
                    &mut self.objects.oci_repository,
                    flux.objects.oci_repository,
                ) || has_new_chart
            }
            _ => self.note_commit(flux),
        };
        self.is_due |= has_news;
        has_news
    }

    fn note_commit(&mut self, flux: &Flux) -> bool {
        let is_new = self.served.last() != Some(&flux.own_fetched);
        if is_new {
            self.served.push(flux.own_fetched);
        }
        let fetched_before = std::mem::replace(&mut self.fetched, flux.fetched);
        is_new || fetched_before != flux.fetched
    }

    /// With `dies_midway`, it gets no further than writing the Secret. Returns whether it had work.
    pub fn reconcile(&mut self, flux: &mut Flux, dies_midway: bool) -> bool {
        if !std::mem::take(&mut self.is_due) || self.objects.release.generation == 0 {
            return false;
        }
        let view = self.view(flux);
        let (whole, outlook, is_news) = match decide_by(self.rules, &view) {
            Decision::Release(whole) => (whole, Outlook::Settled, true),
            Decision::Keep(whole, outlook) => (whole, outlook, false),
            Decision::Hold(hold) => {
                let is_blocked = is_blocked_by_health_check(&view, &hold);
                let is_red = !hold.into_failure(&view).is_waiting();
                self.hold(
                    flux,
                    if is_blocked || is_red {
                        Health::Stalled
                    } else {
                        Health::Waiting
                    },
                );
                return true;
            }
        };
        if !is_news {
            self.remembered = Some(whole.clone());
        }
        let secret: usize = whole.files.parse().unwrap();
        let is_bound = flux.gate.bound == Some((self.objects.release.generation, self.chart))
            && flux.gate.secret == secret;
        if !is_news && is_bound && outlook != Outlook::Settled {
            self.writes += 1;
            self.shows_hold = true;
            flux.health = Health::Waiting;
        } else if (is_news || !is_bound || self.shows_hold) && view.chart.is_ok() {
            self.publish(flux, whole, dies_midway);
        }
        true
    }

    fn hold(&mut self, flux: &mut Flux, health: Health) {
        self.writes += 1;
        self.shows_hold = true;
        flux.gate.bound = None;
        flux.health = health;
    }

    fn publish(&mut self, flux: &mut Flux, whole: Whole, dies_midway: bool) {
        let secret: usize = whole.files.parse().unwrap();
        if flux.commits[secret].damage == Damage::Undecryptable {
            return self.hold(flux, Health::Stalled);
        }
        if !self.is_confirmed(flux) {
            return;
        }
        self.writes += 1;
        flux.gate.bound = None;
        flux.gate.secret = secret;
        flux.health = Health::Waiting;
        if dies_midway {
            return self.restart(flux);
        }
        flux.gate.bound = Some((self.objects.release.generation, self.chart));
        flux.gate.token = flux.tick();
        self.recorded = Some(whole);
        self.remembered = None;
        self.shows_hold = false;
        self.is_due = true;
    }

    /// As `survey/freshness.rs` asks the API server.
    fn is_confirmed(&self, flux: &Flux) -> bool {
        let (known, fresh) = (&self.objects, &flux.objects);
        let generations = |all: &Objects| {
            [
                all.release.generation,
                all.config_map.generation,
                all.variables.generation,
                all.oci_repository.generation,
            ]
        };
        let has_seen_runs = |index: usize, changes: [Moment; 2]| {
            let moment = self.kustomization_moments[index];
            changes.iter().all(|changed_at| *changed_at <= moment)
                || moment == flux.kustomizations[index].status.moment
        };
        generations(known) == generations(fresh)
            && has_seen_runs(
                APPS,
                [known.release.changed_at, known.config_map.changed_at],
            )
            && has_seen_runs(
                SOURCES,
                [known.variables.changed_at, known.oci_repository.changed_at],
            )
    }

    fn view(&self, flux: &Flux) -> View {
        let layout = flux.layout;
        let whole = self.remembered.clone().or_else(|| self.recorded.clone());
        let mut commits = Vec::new();
        for commit in self.served.iter().rev() {
            commits.push(self.commit(flux, *commit));
            if whole
                .as_ref()
                .is_some_and(|whole| whole.revision == revision(*commit))
            {
                break;
            }
        }
        let place_of = |index: usize| {
            (0..index)
                .filter(|earlier| flux.is_in_use(*earlier))
                .count()
        };
        let piece = |name: &str, generation: i64, changed_at, applier: usize| Piece {
            name: name.into(),
            version: generation.to_string(),
            changed_at,
            applier: Some(place_of(applier)),
        };
        let Objects {
            release,
            config_map,
            variables,
            oci_repository,
        } = self.objects;
        let mut objects = vec![piece(
            "values",
            config_map.generation,
            config_map.changed_at,
            APPS,
        )];
        if layout.chart == ChartRoad::Sources {
            objects.push(piece(
                "chart",
                oci_repository.generation,
                oci_repository.changed_at,
                SOURCES,
            ));
        }
        let mut appliers: Vec<Applier> = (0..3)
            .filter(|index| flux.is_in_use(*index))
            .map(|index| self.applier(flux, index))
            .collect();
        if layout.has_parent {
            appliers[APPS].spec.applier = Some(place_of(PARENT));
        }
        if layout.has_variables {
            appliers[APPS].variables.push(piece(
                "variables",
                variables.generation,
                variables.changed_at,
                SOURCES,
            ));
        }
        let spec = Spec {
            piece: piece("release", release.generation, release.changed_at, APPS),
            applied_at: None,
            is_edited_by_hand: false,
        };
        View {
            whole,
            selection: String::new(),
            commits,
            source_failure: None,
            chart: self.chart(flux),
            spec,
            objects,
            appliers,
            followed: Some(APPS),
        }
    }

    fn applier(&self, flux: &Flux, index: usize) -> Applier {
        let history = &self.histories[index];
        Applier {
            spec: Piece {
                name: index.to_string(),
                version: history.spec().into(),
                changed_at: history.spec_changed_at,
                applier: None,
            },
            variables: Vec::new(),
            reads_repository: true,
            folder: Some(index.to_string()),
            runs: history.runs.clone(),
            activity: history.activity(),
            checks_health: index == APPS && flux.layout.waits,
            source_revision: Some(revision(self.fetched)),
            is_foreign: false,
        }
    }

    fn commit(&self, flux: &Flux, number: usize) -> view::Commit {
        let commit = &flux.commits[number];
        let content = commit.content;
        let chart_in_sources = if flux.layout.chart == ChartRoad::Sources {
            content.chart
        } else {
            0
        };
        let folders = [
            (APPS, number),
            (PARENT, content.patch.max(commit.other_manifests)),
            (
                SOURCES,
                content
                    .variable
                    .max(chart_in_sources)
                    .max(commit.other_manifests),
            ),
        ];
        let is_in_git = matches!(
            flux.layout.chart,
            ChartRoad::GitRevision | ChartRoad::GitVersion
        );
        view::Commit {
            revision: revision(number),
            artifact: number.to_string(),
            files: Some(content.secret.to_string()),
            folders: BTreeMap::from(
                folders.map(|(index, digest)| (index.to_string(), digest.to_string())),
            ),
            chart_version: is_in_git.then(|| commit.chart_version.to_string()),
            chart_folder: is_in_git.then(|| content.chart.to_string()),
            ..view::Commit::default()
        }
    }

    fn chart(&self, flux: &Flux) -> Result<view::Chart, Failure> {
        let tag_in_release = self.objects.release.content.chart;
        let tag_in_repository = self.objects.oci_repository.content;
        let is_pulled = self.chart.version == tag_in_repository;
        let origin = match flux.layout.chart {
            ChartRoad::Registry if self.chart.version == tag_in_release => ChartOrigin::Elsewhere,
            ChartRoad::OciTemplate if is_pulled && tag_in_repository == tag_in_release => {
                ChartOrigin::Elsewhere
            }
            ChartRoad::Sources if is_pulled => ChartOrigin::Elsewhere,
            ChartRoad::Registry | ChartRoad::OciTemplate | ChartRoad::Sources => {
                return Err(Failure::wait(Reason::SourceNotReady, ""));
            }
            ChartRoad::GitRevision => ChartOrigin::Commit(format!("{}.", self.chart.identity)),
            ChartRoad::GitVersion => ChartOrigin::Version(BuiltVersion {
                text: self.chart.version.to_string(),
                has_values_files: false,
            }),
        };
        Ok(view::Chart {
            name: String::new(),
            digest: self.chart.identity.to_string(),
            origin,
            fault: None,
        })
    }
}
