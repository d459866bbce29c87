//! Random histories, and what must hold in each.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::controller::{Controller, WATCHES};
use crate::flux::{APPS, Flux};
use crate::pairing::rules::{RULES, Rule};
use crate::repository::{ChartRoad, Commit, Damage, Layout};

const HISTORIES: u64 = 100_000;
const COMMITS: usize = 4;
/// The Kustomizations, the two sources, the chart, helm-controller, our reconciliation, our
/// watches.
const ACTORS: usize = 8 + WATCHES;

struct Scene<'a> {
    flux: Flux,
    controller: Controller<'a>,
    random: StdRng,
}

impl<'a> Scene<'a> {
    /// With the first commit released.
    fn new(rules: &'a [Rule], seed: u64, change: impl FnOnce(&mut Layout)) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let mut layout = Layout::random(&mut random);
        change(&mut layout);
        let mut flux = Flux::new(layout);
        let controller = Controller::new(rules, &mut flux);
        let mut scene = Self {
            flux,
            controller,
            random,
        };
        scene.settle();
        scene
    }

    fn act(&mut self, actor: usize, has_faults: bool) -> bool {
        let Self {
            flux,
            controller,
            random,
        } = self;
        match actor {
            0..3 => flux.step_kustomization(actor, has_faults.then_some(random)),
            3 | 4 => flux.fetch(actor == 4),
            5 => flux.build_chart(),
            6 => flux.step_helm_controller(),
            7 => controller.reconcile(flux, has_faults && random.random_ratio(1, 15)),
            watch => controller.watch(flux, watch - 8),
        }
    }

    /// Some actors are slow, and the others overtake them.
    fn run_at_random(&mut self, steps: usize, has_faults: bool) {
        let slow: u32 = self.random.random::<u32>() & self.random.random::<u32>();
        for _ in 0..steps {
            let actor = self.random.random_range(0..ACTORS);
            if slow & (1 << actor) == 0 || self.random.random_ratio(1, 8) {
                self.act(actor, has_faults);
            }
            match self.random.random_range(0..400) {
                0 if has_faults => self.controller.restart(&mut self.flux),
                1 if has_faults => self.flux.kill_kustomize_controller(),
                2 => self.flux.let_interval_pass(self.random.random_range(0..3)),
                _ => {}
            }
        }
    }

    /// Until nobody has work. No health check runs into its timeout, so a deadlock shows.
    fn run_until_quiet(&mut self) {
        for _ in 0..1000 {
            let mut has_worked = false;
            for actor in (0..ACTORS).filter(|actor| *actor != 6) {
                // A Kustomization goes on for a while, which saves reconciliations.
                let turns = if actor < 3 { 4 } else { 1 };
                has_worked |= (0..turns).filter(|_| self.act(actor, false)).count() > 0;
            }
            let written = |flux: &Flux| (flux.gate, flux.objects, flux.revisions.len());
            let before = written(&self.flux);
            while self.flux.step_helm_controller() {}
            if !has_worked && before == written(&self.flux) {
                return;
            }
        }
        panic!("the controllers never come to rest");
    }

    /// A Kustomization that has failed, or has missed its variables, waits for its interval.
    fn settle(&mut self) {
        self.run_until_quiet();
        for kustomization in (0..3).rev() {
            if self.flux.revisions.last() != self.flux.commits.last().map(|commit| &commit.content)
            {
                self.flux.let_interval_pass(kustomization);
                self.run_until_quiet();
            }
        }
    }

    fn commit(&mut self, may_damage: bool) {
        let before = *self.flux.commits.last().unwrap();
        let number = self.flux.commits.len();
        let mut commit = Commit::after(
            &before,
            number,
            self.flux.layout,
            may_damage,
            &mut self.random,
        );
        // If we never saw the commit that brought a chart's version, we cannot tell that a later
        // one has changed its folder. That is where the guarantee ends.
        let has_released_version =
            self.flux.revisions.last().unwrap().chart == before.chart_version;
        if commit.damage == Damage::Unversioned && !has_released_version {
            commit = Commit::after(&before, number, self.flux.layout, false, &mut self.random);
        }
        self.flux.commits.push(commit);
    }

    fn verdict(&self) -> Result<(), String> {
        let Flux {
            commits,
            revisions,
            layout,
            ..
        } = &self.flux;
        // A commit that cannot be built has good content, which a later commit may bring.
        let is_good =
            |commit: &&Commit| matches!(commit.damage, Damage::None | Damage::Unbuildable);
        let is_whole = |revision| {
            commits
                .iter()
                .filter(is_good)
                .any(|commit| commit.content == revision)
        };
        let last_good = commits
            .iter()
            .rfind(|commit| commit.damage == Damage::None)
            .unwrap();
        let fault = match revisions.iter().find(|revision| !is_whole(**revision)) {
            Some(mixed) => format!("no commit had {mixed:?}"),
            None if revisions.last() != Some(&last_good.content) => {
                "the last good commit is not released".into()
            }
            None => return Ok(()),
        };
        Err(format!(
            "{fault}\n{layout:?}\ncommits: {commits:#?}\nrevisions: {revisions:?}"
        ))
    }
}

fn play(rules: &[Rule], seed: u64) -> Result<(), String> {
    let mut scene = Scene::new(rules, seed, |_| {});
    for number in 1..=COMMITS {
        scene.commit(number < COMMITS);
        let steps = scene.random.random_range(0..250);
        scene.run_at_random(steps, true);
    }
    scene.settle();
    scene.verdict()?;

    scene.commit(true);
    if scene.flux.commits.last().unwrap().damage == Damage::None {
        return Ok(());
    }
    scene.run_at_random(150, true);
    scene.run_until_quiet();
    scene.verdict()
}

fn seeds(count: u64) -> std::ops::Range<u64> {
    let first = std::env::var("FLUX_SOPS_SEED").map_or(1, |seed| seed.parse().unwrap()) * HISTORIES;
    first..first + count
}

#[test]
fn no_history_mixes_two_commits_and_each_ends_on_the_last_good_one() {
    let threads = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| {
        for thread in 0..threads {
            scope.spawn(move || {
                for seed in seeds(HISTORIES).skip(thread).step_by(threads) {
                    play(&RULES, seed).unwrap_or_else(|fault| panic!("history {seed}: {fault}"));
                }
            });
        }
    });
}

#[test]
fn without_any_one_rule_a_history_mixes_two_commits() {
    for left_out in 0..RULES.len() {
        let mut rules = RULES.to_vec();
        rules.remove(left_out);
        let mixes =
            |seed| play(&rules, seed).is_err_and(|fault| fault.starts_with("no commit had"));
        assert!(seeds(HISTORIES).any(mixes), "nothing needs rule {left_out}");
    }
}

#[test]
fn an_unrelated_commit_leaves_no_trace() {
    for seed in seeds(2000) {
        let mut scene = Scene::new(&RULES, seed, |_| {});
        // Such a chart is new with each commit.
        if scene.flux.layout.chart == ChartRoad::GitRevision {
            continue;
        }
        let before = (
            scene.controller.writes,
            scene.flux.gate,
            scene.flux.revisions.len(),
        );
        for number in 1..=COMMITS {
            let other_manifests = if scene.random.random() { number } else { 0 };
            scene.flux.commits.push(Commit {
                other_manifests,
                ..Commit::default()
            });
            scene.run_at_random(150, false);
        }
        scene.run_until_quiet();
        assert_eq!(
            (
                scene.controller.writes,
                scene.flux.gate,
                scene.flux.revisions.len()
            ),
            before,
            "history {seed}"
        );
    }
}

/// The source is always a commit ahead, and we look only when the next run has begun. The parent
/// and `sources` stand still, which is no matter: no commit gives them anything to do.
#[test]
fn an_applied_commit_is_released_however_fast_newer_ones_arrive() {
    for seed in seeds(200) {
        let mut scene = Scene::new(&RULES, seed, |layout| layout.waits = false);
        for number in 1..20 {
            let mut commit = *scene.flux.commits.last().unwrap();
            commit.content.secret = number;
            if scene.random.random() {
                commit.content.inline = number;
            }
            scene.flux.commits.push(commit);
            (3..6).for_each(|source| _ = scene.act(source, false));
            while scene.act(APPS, false) && !scene.flux.is_building(APPS) {}
            (7..ACTORS)
                .rev()
                .for_each(|ours| _ = scene.act(ours, false));
            while scene.flux.step_helm_controller() {}
            assert_eq!(
                scene.flux.revisions.last(),
                Some(&scene.flux.commits[number - 1].content),
                "history {seed}"
            );
        }
    }
}
