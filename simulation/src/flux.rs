//! A model of Flux's three controllers and of the gate. Each step makes at most one write, as the
//! real controllers were seen to make them.

use rand::RngExt;
use rand::rngs::StdRng;

use crate::pairing::view::Moment;
use crate::pairing::{Observation, Phase};
use crate::repository::{ChartRoad, Commit, Content, Damage, Layout, revision};

pub const APPS: usize = 0;
pub const PARENT: usize = 1;
pub const SOURCES: usize = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Object<T> {
    pub content: T,
    pub generation: i64,
    pub changed_at: Moment,
}

/// What the Kustomizations apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Objects {
    /// Its `secret` and `config_map` are not used.
    pub release: Object<Content>,
    pub config_map: Object<usize>,
    pub variables: Object<usize>,
    pub oci_repository: Object<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Chart {
    /// The commit that it was built from, or its tag.
    pub identity: usize,
    pub version: usize,
    pub content: usize,
}

#[derive(Clone, Copy)]
struct Run {
    commit: usize,
    generation: i64,
    patch: usize,
    variable: usize,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Fetching,
    Building,
    /// With the number of objects that are applied.
    Applying(usize),
    CheckingHealth,
    Finishing,
}

#[derive(Clone, Default)]
pub struct Kustomization {
    pub status: Observation,
    patch: usize,
    run: Option<Run>,
    /// The commit and the generation of the last run that has ended.
    handled: Option<(usize, i64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gate {
    /// The generation and the chart that are bound, while it is open.
    pub bound: Option<(i64, Chart)>,
    pub token: u64,
    handled_token: u64,
    pub secret: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    Ready,
    #[default]
    Waiting,
    Stalled,
}

/// What helm-controller has read so far.
#[derive(Clone, Copy)]
struct Reading {
    release: Object<Content>,
    token: u64,
    chart: Option<Chart>,
    /// Our Secret and the ConfigMap.
    values: Option<(usize, usize)>,
}

#[derive(Clone)]
pub struct Flux {
    pub layout: Layout,
    pub now: Moment,
    pub commits: Vec<Commit>,
    /// The commit in the source of the Kustomizations, and in that of the files.
    pub fetched: usize,
    pub own_fetched: usize,
    pub kustomizations: [Kustomization; 3],
    /// Each write to a Kustomization, which a watch has yet to deliver.
    pub events: Vec<(usize, Observation)>,
    pub objects: Objects,
    pub chart: Chart,
    pub gate: Gate,
    pub health: Health,
    reading: Option<Reading>,
    attempted: Option<(i64, Chart, Content)>,
    /// What each Helm revision was made from.
    pub revisions: Vec<Content>,
}

fn set<T: PartialEq>(object: &mut Object<T>, content: T, now: Moment) {
    if object.content != content || object.generation == 0 {
        *object = Object {
            content,
            generation: object.generation + 1,
            changed_at: now,
        };
    }
}

impl Flux {
    pub fn new(layout: Layout) -> Self {
        let status = Observation {
            generation: Some(1),
            spec: "0".into(),
            ..Observation::default()
        };
        Self {
            layout,
            now: 1,
            commits: vec![Commit::default()],
            fetched: 0,
            own_fetched: 0,
            kustomizations: [(); 3].map(|()| Kustomization {
                status: status.clone(),
                ..Kustomization::default()
            }),
            events: Vec::new(),
            objects: Objects::default(),
            chart: Chart::default(),
            gate: Gate::default(),
            health: Health::default(),
            reading: None,
            attempted: None,
            revisions: Vec::new(),
        }
    }

    pub fn tick(&mut self) -> Moment {
        self.now += 1;
        self.now
    }

    pub fn is_in_use(&self, kustomization: usize) -> bool {
        match kustomization {
            PARENT => self.layout.has_parent,
            SOURCES => self.layout.has_variables || self.layout.chart == ChartRoad::Sources,
            _ => true,
        }
    }

    /// Returns whether there was anything to do, as do the other steps.
    pub fn fetch(&mut self, is_own: bool) -> bool {
        let before = (self.fetched, self.own_fetched);
        let newest = self.commits.len() - 1;
        if !is_own || !self.layout.has_own_source {
            self.fetched = newest;
        }
        if is_own || !self.layout.has_own_source {
            self.own_fetched = newest;
        }
        before != (self.fetched, self.own_fetched)
    }

    /// The chart that the spec and the sources ask for.
    pub fn wanted_chart(&self) -> Chart {
        let tagged = |tag| Chart {
            identity: tag,
            version: tag,
            content: tag,
        };
        let commit = &self.commits[self.own_fetched];
        let built = Chart {
            identity: self.own_fetched,
            version: commit.chart_version,
            content: commit.content.chart,
        };
        match self.layout.chart {
            ChartRoad::Registry => tagged(self.objects.release.content.chart),
            ChartRoad::OciTemplate | ChartRoad::Sources => {
                tagged(self.objects.oci_repository.content)
            }
            ChartRoad::GitVersion if built.version == self.chart.version => self.chart,
            ChartRoad::GitVersion | ChartRoad::GitRevision => built,
        }
    }

    pub fn build_chart(&mut self) -> bool {
        let wanted = self.wanted_chart();
        std::mem::replace(&mut self.chart, wanted) != wanted
    }

    fn write(&mut self, index: usize, change: impl FnOnce(&mut Observation)) {
        let now = self.tick();
        let status = &mut self.kustomizations[index].status;
        change(status);
        status.moment = now;
        self.events.push((index, status.clone()));
    }

    /// It says nothing of the run that it has lost, and starts again.
    pub fn kill_kustomize_controller(&mut self) {
        for kustomization in &mut self.kustomizations {
            kustomization.run = None;
            kustomization.handled = None;
        }
    }

    pub fn let_interval_pass(&mut self, index: usize) {
        self.kustomizations[index].handled = None;
    }

    /// The run has begun, and has applied nothing yet.
    pub fn is_building(&self, index: usize) -> bool {
        self.kustomizations[index]
            .run
            .is_some_and(|run| run.stage == Stage::Building)
    }

    /// With `trouble`, an apply can fail and a health check can run into its timeout.
    pub fn step_kustomization(&mut self, index: usize, trouble: Option<&mut StdRng>) -> bool {
        let Some(mut run) = self.kustomizations[index].run else {
            return self.begin_run(index);
        };
        let has_trouble = trouble.is_some_and(|random| random.random_ratio(1, 20));
        let commit = self.commits[run.commit];
        let step = |name: &str| Some(format!("{name} {}", run.commit));
        run.stage = match run.stage {
            Stage::Fetching => {
                self.write(index, |status| status.step = step("build"));
                self.write(index, |status| {
                    status.attempted_revision = Some(revision(run.commit))
                });
                Stage::Building
            }
            Stage::Building if index == APPS && commit.damage == Damage::Unbuildable => {
                return self.end_run(index, run, Phase::Failed("BuildFailed".into()));
            }
            Stage::Building => {
                run.variable = self.objects.variables.content;
                self.write(index, |status| status.step = step("apply"));
                Stage::Applying(0)
            }
            Stage::Applying(_) if has_trouble => {
                return self.end_run(index, run, Phase::Failed("ReconciliationFailed".into()));
            }
            Stage::Applying(count @ (0 | 1)) => {
                self.apply(index, count, &run, &commit);
                Stage::Applying(count + 1)
            }
            Stage::Applying(_) if index == APPS && self.layout.waits => {
                self.write(index, |status| {
                    (status.phase, status.step) = (Phase::CheckingHealth, step("check"))
                });
                Stage::CheckingHealth
            }
            Stage::CheckingHealth if has_trouble || self.health == Health::Stalled => {
                return self.end_run(index, run, Phase::FailedAfterApplying);
            }
            Stage::CheckingHealth if self.health == Health::Waiting => return false,
            Stage::Applying(_) | Stage::CheckingHealth => {
                self.write(index, |status| {
                    (status.phase, status.step, status.ready_generation) =
                        (Phase::Succeeded, None, status.generation);
                });
                Stage::Finishing
            }
            Stage::Finishing => {
                self.write(index, |status| {
                    status.succeeded_revision = Some(revision(run.commit));
                    status.succeeded_generation = Some(run.generation);
                });
                self.kustomizations[index].handled = Some((run.commit, run.generation));
                self.kustomizations[index].run = None;
                return true;
            }
        };
        self.kustomizations[index].run = Some(run);
        true
    }

    fn begin_run(&mut self, index: usize) -> bool {
        let kustomization = &self.kustomizations[index];
        let (commit, generation) = (self.fetched, kustomization.status.generation.unwrap());
        if !self.is_in_use(index) || kustomization.handled == Some((commit, generation)) {
            return false;
        }
        let run = Run {
            commit,
            generation,
            patch: kustomization.patch,
            variable: 0,
            stage: Stage::Fetching,
        };
        self.kustomizations[index].run = Some(run);
        self.write(index, |status| {
            (status.phase, status.ready_generation) = (Phase::Running, Some(generation));
            status.step = Some(format!("fetch {commit}"));
        });
        true
    }

    fn end_run(&mut self, index: usize, run: Run, phase: Phase) -> bool {
        // A condition takes the generation that the object has when it is written. With a new one
        // the next run follows at once, so no restart of ours comes in between.
        let is_spec_newer = self.kustomizations[index].status.generation != Some(run.generation);
        self.write(index, |status| {
            (status.phase, status.ready_generation) = (phase, status.generation)
        });
        self.kustomizations[index].handled = Some((run.commit, run.generation));
        self.kustomizations[index].run = None;
        if is_spec_newer {
            self.begin_run(index);
        }
        true
    }

    fn apply(&mut self, index: usize, position: usize, run: &Run, commit: &Commit) {
        let content = commit.content;
        if (index, position) == (APPS, 0) && self.objects.config_map.content != content.config_map {
            // A ConfigMap with a fixed name that changes between a binding and its attempt is where
            // the guarantee ends. So here helm-controller is always faster than the next commit.
            self.reading = None;
            while self.step_helm_controller() {}
        }
        let now = self.tick();
        match (index, position) {
            (APPS, 0) => set(&mut self.objects.config_map, content.config_map, now),
            (APPS, _) => {
                let chart = match self.layout.chart {
                    ChartRoad::Registry | ChartRoad::OciTemplate => content.chart,
                    _ => 0,
                };
                let spec = Content {
                    inline: content.inline,
                    patch: run.patch,
                    variable: run.variable,
                    chart,
                    ..Content::default()
                };
                set(&mut self.objects.release, spec, now);
            }
            (PARENT, 0) if self.kustomizations[APPS].patch != content.patch => {
                self.kustomizations[APPS].patch = content.patch;
                self.write(APPS, |status| {
                    status.spec = content.patch.to_string();
                    status.generation = status.generation.map(|generation| generation + 1);
                });
            }
            (SOURCES, 0) => set(&mut self.objects.variables, content.variable, now),
            (SOURCES, _) if self.layout.chart == ChartRoad::Sources => {
                set(&mut self.objects.oci_repository, content.chart, now)
            }
            _ => {}
        }
    }

    /// It reads the HelmRelease, the chart and the values one after another, and then attempts.
    pub fn step_helm_controller(&mut self) -> bool {
        let Some(reading) = &mut self.reading else {
            let release = self.objects.release;
            self.reading = Some(Reading {
                release,
                token: self.gate.token,
                chart: None,
                values: None,
            });
            return true;
        };
        match (reading.chart, reading.values) {
            (None, _) => {
                reading.chart = Some(self.chart);
                if self.layout.chart == ChartRoad::OciTemplate {
                    let tag = reading.release.content.chart;
                    let now = self.tick();
                    set(&mut self.objects.oci_repository, tag, now);
                }
            }
            (_, None) => reading.values = Some((self.gate.secret, self.objects.config_map.content)),
            (Some(chart), Some((secret, config_map))) => {
                let reading = self.reading.take().unwrap();
                let content = Content {
                    secret,
                    config_map,
                    chart: chart.content,
                    ..reading.release.content
                };
                return self.attempt(&reading, chart, content) || reading.token != self.gate.token;
            }
        }
        true
    }

    /// The rules of `policy-gate.yaml`.
    fn attempt(&mut self, reading: &Reading, chart: Chart, content: Content) -> bool {
        let generation = reading.release.generation;
        let values = |content: Content| Content {
            chart: 0,
            ..content
        };
        let has_same_values = self
            .attempted
            .is_some_and(|(_, _, last)| values(last) == values(content));
        let is_admitted = generation == self.objects.release.generation
            && self.gate.bound == Some((generation, chart))
            && reading.token == self.gate.token
            && (has_same_values || self.gate.handled_token != reading.token);
        if !is_admitted {
            return false;
        }
        let was_handled =
            std::mem::replace(&mut self.gate.handled_token, reading.token) == reading.token;
        if self
            .attempted
            .replace((generation, chart, content))
            .is_none_or(|last| (last.1, last.2) != (chart, content))
        {
            self.revisions.push(content);
        }
        if !was_handled {
            self.health = Health::Ready;
        }
        !was_handled
    }
}
