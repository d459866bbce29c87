//! Turns the states that a watch sees of a Kustomization into its runs. Its status tells only of
//! the latest, and in a busy repository the next begins before we have acted on that.

use super::view::{Activity, Moment, Run, UNSEEN};

/// How many commits the Kustomization can be ahead of the slowest other applier.
const KEPT_RUNS: usize = 16;

/// One state of a Kustomization.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Observation {
    pub moment: Moment,
    pub generation: Option<i64>,
    /// Changes with the fields of its spec that shape what it applies.
    pub spec: String,
    pub is_suspended: bool,
    pub phase: Phase,
    /// The generation in `Ready`. It is the run's own only until the run ends.
    pub ready_generation: Option<i64>,
    /// The message of `Reconciling`, which changes with each step and stays after a failure.
    pub step: Option<String>,
    pub attempted_revision: Option<String>,
    /// These two are written after the health checks, and after the conditions that report them.
    pub succeeded_revision: Option<String>,
    pub succeeded_generation: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    New,
    Running,
    CheckingHealth,
    Succeeded,
    FailedAfterApplying,
    /// With the reason of `Ready`.
    Failed(String),
}

impl Observation {
    fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running | Phase::CheckingHealth)
    }

    fn spec_if_at(&self, generation: Option<i64>) -> Option<String> {
        (generation == self.generation).then(|| self.spec.clone())
    }
}

/// A run that has not applied all its objects yet.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Attempt {
    began_at: Moment,
    generation: Option<i64>,
    spec: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct History {
    /// Newest first.
    pub runs: Vec<Run>,
    /// When its spec got its present version, at the latest.
    pub spec_changed_at: Moment,
    attempt: Option<Attempt>,
    /// The revision on which the last run failed before it had applied everything.
    failed_revision: Option<String>,
    latest: Observation,
}

impl History {
    /// For a state that may come after others which we have missed.
    pub fn starting_at(now: Observation) -> Self {
        let mut history = Self {
            spec_changed_at: now.moment,
            ..Self::default()
        };
        let has_only_waited =
            now.step.is_none() && now.succeeded_revision == now.attempted_revision;
        let run_generation = match now.phase {
            Phase::Failed(_) if has_only_waited => now.succeeded_generation,
            // The status of a suspended Kustomization follows its spec, without a run.
            Phase::Succeeded if now.is_suspended => None,
            Phase::Succeeded => now.succeeded_generation,
            _ => now.ready_generation,
        };
        history
            .runs
            .extend(now.succeeded_revision.clone().map(|revision| Run {
                revision,
                spec: None,
                began_at: UNSEEN,
                next_began_at: Some(UNSEEN),
            }));
        history.attempt = Some(Attempt {
            began_at: UNSEEN,
            generation: None,
            spec: now.spec_if_at(run_generation),
        });
        if matches!(now.phase, Phase::Failed(_)) && has_only_waited {
            history.complete(&now);
        }
        history.advance(now)
    }

    /// For the state right after the last one.
    pub fn observe_next(mut self, now: Observation) -> Self {
        if now.spec != self.latest.spec {
            self.spec_changed_at = now.moment;
        }
        if self.is_start_of_run(&now) {
            if let Some(last) = self.runs.first_mut() {
                last.next_began_at.get_or_insert(now.moment);
            }
            let generation = now.ready_generation;
            self.attempt = Some(Attempt {
                began_at: now.moment,
                generation,
                spec: now.spec_if_at(generation),
            });
        }
        self.advance(now)
    }

    /// After kustomize-controller was killed, `Ready` is `Unknown` already when the next run
    /// begins.
    fn is_start_of_run(&self, now: &Observation) -> bool {
        let before = &self.latest;
        let has_left_health_check = self.attempt.is_none() && now.step != before.step;
        let has_new_spec = now.ready_generation != before.ready_generation;
        now.is_running() && (!before.is_running() || has_left_health_check || has_new_spec)
    }

    fn advance(mut self, now: Observation) -> Self {
        match &now.phase {
            Phase::New => self.attempt = None,
            Phase::Running => {}
            Phase::CheckingHealth | Phase::FailedAfterApplying => self.complete(&now),
            Phase::Succeeded => {
                let generation = self.attempt.as_ref().and_then(|attempt| attempt.generation);
                if now.succeeded_revision == now.attempted_revision
                    && now.succeeded_generation >= generation
                {
                    self.complete(&now);
                }
            }
            Phase::Failed(_) => {
                if self.attempt.take().is_some() {
                    self.failed_revision = now.attempted_revision.clone();
                }
            }
        }
        self.latest = now;
        self
    }

    fn complete(&mut self, now: &Observation) {
        let (Some(attempt), Some(revision)) = (self.attempt.take(), &now.attempted_revision) else {
            return;
        };
        self.runs.retain(|run| run.revision != *revision);
        self.runs.truncate(KEPT_RUNS - 1);
        let run = Run {
            revision: revision.clone(),
            spec: attempt.spec,
            began_at: attempt.began_at,
            next_began_at: None,
        };
        self.runs.insert(0, run);
        self.failed_revision = None;
    }

    pub fn spec(&self) -> &str {
        &self.latest.spec
    }

    pub fn activity(&self) -> Activity {
        match &self.latest.phase {
            _ if self.latest.is_suspended => Activity::Suspended,
            _ if self.attempt.is_some() => Activity::Applying {
                failed_before: self.failed_revision.clone(),
            },
            Phase::Running | Phase::CheckingHealth => Activity::CheckingHealth,
            Phase::Failed(reason) => Activity::Stopped(reason.clone()),
            Phase::New | Phase::Succeeded | Phase::FailedAfterApplying => Activity::Idle,
        }
    }

    /// Whether no run has begun since the last that applied everything, and that one has ended.
    /// Only then is its inventory complete.
    pub fn is_at_rest(&self) -> bool {
        !self.latest.is_running()
            && self
                .runs
                .first()
                .is_some_and(|last| last.next_began_at.is_none())
    }

    /// Whether the status was written in full after the last run. Otherwise a new inventory may be
    /// one write away.
    pub fn has_final_inventory(&self) -> bool {
        !matches!(
            self.latest.phase,
            Phase::CheckingHealth | Phase::FailedAfterApplying
        )
    }

    pub fn differs_for_releases(&self, other: &Self) -> bool {
        self.runs != other.runs
            || self.activity() != other.activity()
            || self.spec() != other.spec()
    }
}
