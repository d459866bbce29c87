//! Seeded faults while releases change. `FLUX_SOPS_FAULTS` sets their number, and `FLUX_SOPS_SEED`
//! the seed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use e2e::flux::{self, start_helm_controller, start_kustomize_controller};
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::kubernetes::proxy::Proxy;
use e2e::process::{Process, command, run, scratch};
use e2e::tenant::{SHOP, Tenant};
use e2e::world::World;
use e2e::{Json, Trial, eventually, json, setting, skip_if, trials, wait_until};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use crate::servers::stand_in::{StandIn, reply};
use crate::servers::vault::{TransitKey, VAULT};
use crate::support::allow;

pub fn trials() -> Vec<Trial> {
    let mut all = trials![in_helm_delivery];
    all.extend(skip_if(
        flux::missing(),
        trials![with_a_kustomization_in_helm_delivery, in_flux_delivery],
    ));
    all
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    KillDuringHelm,
    DropWatches,
    SwallowRequests,
    FailArtifacts,
    FailKeyService,
    FillQuota,
    RestartApiServer,
    RestoreEtcd,
    KillKustomizeController,
    BreakKustomization,
}

/// How often each comes, once all have come. Those that restart the API server take ten times as
/// long as the others.
const WEIGHTS: [(Fault, u32); 11] = [
    (Fault::Kill, 20),
    (Fault::KillDuringHelm, 8),
    (Fault::DropWatches, 18),
    (Fault::SwallowRequests, 10),
    (Fault::FailArtifacts, 12),
    (Fault::FailKeyService, 12),
    (Fault::FillQuota, 10),
    (Fault::RestartApiServer, 1),
    (Fault::RestoreEtcd, 1),
    (Fault::KillKustomizeController, 3),
    (Fault::BreakKustomization, 5),
];
/// Then everything must settle, and a new cluster starts: helm slows down as its history grows.
const FAULTS_PER_CLUSTER: usize = 250;

fn in_helm_delivery() {
    survive("helm", false);
}

fn with_a_kustomization_in_helm_delivery() {
    survive("helm", true);
}

fn in_flux_delivery() {
    survive("flux", true);
}

fn survive(delivery: &'static str, has_kustomization: bool) {
    let count = setting("FLUX_SOPS_FAULTS", 12) as usize;
    let seed = setting("FLUX_SOPS_SEED", 1);
    let mut random = StdRng::seed_from_u64(seed);
    let kinds = &WEIGHTS[..if has_kustomization {
        WEIGHTS.len()
    } else {
        WEIGHTS.len() - 2
    }];
    let mut plan: Vec<Fault> = kinds.iter().map(|(fault, _)| *fault).collect();
    plan.shuffle(&mut random);
    plan.resize_with(count, || {
        kinds
            .choose_weighted(&mut random, |(_, weight)| *weight)
            .unwrap()
            .0
    });

    let mut done = BTreeMap::<Fault, usize>::new();
    let mut revisions = 0;
    for faults in plan.chunks(FAULTS_PER_CLUSTER) {
        let mut scene = Scene::start(delivery, has_kustomization);
        for fault in faults {
            scene.suffer(*fault, &mut random);
            *done.entry(*fault).or_default() += 1;
        }
        revisions += scene.settle();
        let total: usize = done.values().sum();
        println!(
            "{delivery} delivery, seed {seed}: {total} faults {done:?}; {revisions} revisions, none mixed"
        );
    }
}

struct Team {
    tenant: Tenant,
    /// Of its last commit.
    number: u64,
    /// A Kustomization applies its HelmRelease, which has the number too.
    is_applied: bool,
}

struct Scene {
    helm_controller: Option<Process>,
    kustomize_controller: Option<Process>,
    world: World,
    teams: Vec<Team>,
    /// The team that committed last.
    current: usize,
    proxy: Proxy,
    key: TransitKey,
    vault: StandIn,
    vault_is_down: Arc<AtomicBool>,
    backup: PathBuf,
}

fn spec() -> Json {
    let retries = json!({"remediation": {"retries": -1}});
    json!({"interval": "5s", "timeout": "10s", "maxHistory": 0, "install": retries, "upgrade": retries})
}

fn pending_revisions(team: &Tenant) -> usize {
    let path = e2e::kubernetes::cluster::path("Secret", &team.namespace, "");
    let selector = "?labelSelector=status+in+(pending-install,pending-upgrade,pending-rollback)";
    let listed = eventually("the revisions", || {
        team.cluster()
            .request("GET", &format!("{path}{selector}"), &Json::Null)
    });
    listed["items"].as_array().unwrap().len()
}

impl Scene {
    fn start(delivery: &'static str, has_kustomization: bool) -> Self {
        let vault_is_down = Arc::<AtomicBool>::default();
        let is_down = vault_is_down.clone();
        let vault = StandIn::start(move |request| match is_down.load(Ordering::Relaxed) {
            true => reply(500, json!({"errors": ["internal error"]})),
            false => request.forward(&VAULT.url),
        });
        let mut world = World::new(
            ControlPlane::start(true),
            delivery,
            &[&allow(&vault.url), "--request-timeout=3s"],
        );
        let proxy = Proxy::insert_into(&world.controller.kubeconfig);
        world.controller.start();
        let team = |is_applied| Team {
            tenant: world.tenant(),
            number: 0,
            is_applied,
        };
        let mut scene = Self {
            helm_controller: (delivery == "flux").then(|| start_helm_controller(&world.stage)),
            kustomize_controller: has_kustomization
                .then(|| start_kustomize_controller(&world.stage)),
            teams: [has_kustomization, has_kustomization, false]
                .map(team)
                .into(),
            world,
            current: 0,
            proxy,
            key: VAULT.transit_key(),
            vault,
            vault_is_down,
            backup: scratch("backup").join("etcd"),
        };
        for index in 0..scene.teams.len() {
            scene.commit(index, "release.json");
            let Team {
                tenant, is_applied, ..
            } = &scene.teams[index];
            tenant.set_secret("sops-keys", &scene.key.entries());
            if *is_applied {
                tenant.apply_kustomization(&json!({"retryInterval": "2s"}));
                wait_until("the HelmRelease", || {
                    tenant.get("HelmRelease", SHOP).is_some()
                });
                wait_until("the HelmChart", || {
                    tenant.get("HelmChart", &tenant.chart_name(SHOP)).is_some()
                });
                tenant.push();
            } else {
                tenant.deploy(SHOP, &spec());
            }
        }
        scene.back_up();
        scene
    }

    /// Chart, secret and spec get a new number. `resource` is what the kustomization lists.
    fn commit(&mut self, index: usize, resource: &str) {
        self.current = index;
        let Team { tenant, number, .. } = &mut self.teams[index];
        *number += 1;
        tenant.write_pair(*number, |password| {
            self.key
                .encrypt(password)
                .replace(&VAULT.url, &self.vault.url)
        });
        let mut release = tenant.release_manifest(SHOP, &spec());
        release["spec"]["values"] = json!({"inline": number.to_string()});
        tenant.write("apps/release.json", release.to_string());
        tenant.write(
            "apps/kustomization.yaml",
            format!("resources: [{resource}]"),
        );
        tenant.push();
    }

    fn suffer(&mut self, fault: Fault, random: &mut StdRng) {
        let set_outage = |scene: &Self, is_on: bool| match fault {
            Fault::FailArtifacts => scene
                .world
                .stage
                .artifacts
                .is_failing
                .store(is_on, Ordering::Relaxed),
            Fault::FailKeyService => scene.vault_is_down.store(is_on, Ordering::Relaxed),
            _ => {}
        };
        set_outage(self, true);
        // Otherwise the fault hits while the last commit is on its way, or while we recover from
        // the last fault.
        match fault {
            Fault::BreakKustomization => self.commit(0, "missing.json"),
            _ if fault == Fault::KillDuringHelm || random.random_ratio(1, 3) => {
                self.commit(random.random_range(0..self.teams.len()), "release.json");
            }
            _ => {}
        }
        let pause = Duration::from_millis(random.random_range(0..500));
        let team = &self.teams[self.current].tenant;
        if fault == Fault::KillDuringHelm {
            let started = Instant::now();
            while pending_revisions(team) == 0 && started.elapsed() < Duration::from_secs(3) {
                std::thread::sleep(Duration::from_millis(40));
            }
        } else {
            std::thread::sleep(pause);
        }
        match fault {
            Fault::Kill | Fault::KillDuringHelm => self.world.controller.start(),
            Fault::DropWatches => self.proxy.cut_connections(),
            Fault::SwallowRequests => self.proxy.swallow_requests(),
            Fault::FailArtifacts | Fault::FailKeyService | Fault::BreakKustomization => {
                std::thread::sleep(pause)
            }
            Fault::FillQuota => fill_quota(team, pause),
            Fault::RestartApiServer => self.back_up(),
            Fault::RestoreEtcd => self.restore(),
            Fault::KillKustomizeController => self.restart_kustomize_controller(),
        }
        set_outage(self, false);
    }

    fn restart_kustomize_controller(&mut self) {
        let was_running = self.kustomize_controller.take().is_some();
        self.kustomize_controller =
            was_running.then(|| start_kustomize_controller(&self.world.stage));
    }

    fn back_up(&self) {
        let _ = std::fs::remove_dir_all(&self.backup);
        self.world.stage.plane.with_etcd_stopped(|data| {
            drop(run(command("cp").arg("-R").arg(data).arg(&self.backup)))
        });
    }

    /// Flux's controllers have to be restarted after a restore. Ours is left running.
    fn restore(&mut self) {
        self.count_unmixed_revisions();
        let had_helm_controller = self.helm_controller.take().is_some();
        self.world.stage.plane.with_etcd_stopped(|data| {
            std::fs::remove_dir_all(data).unwrap();
            run(command("cp").arg("-R").arg(&self.backup).arg(data));
        });
        self.helm_controller =
            had_helm_controller.then(|| start_helm_controller(&self.world.stage));
        self.restart_kustomize_controller();
        self.teams.iter().for_each(|team| team.tenant.push());
    }

    fn count_unmixed_revisions(&self) -> usize {
        let mut count = 0;
        for Team {
            tenant, is_applied, ..
        } in &self.teams
        {
            assert_eq!(tenant.mixed_pairs(), Vec::<u64>::new());
            for revision in tenant.revisions(SHOP) {
                let chart = &revision["chart"]["metadata"]["appVersion"];
                assert!(
                    !is_applied || revision["config"]["inline"] == *chart,
                    "{} has another spec",
                    revision["version"]
                );
                count += 1;
            }
        }
        count
    }

    /// Every release must reach its last commit. Returns the number of revisions.
    fn settle(&mut self) -> usize {
        if self.teams[0]
            .tenant
            .read("apps/kustomization.yaml")
            .contains("missing")
        {
            self.commit(0, "release.json");
        }
        for Team { tenant, number, .. } in &self.teams {
            tenant.wait_for_release(SHOP, &format!("CANARY-{number}"));
            wait_until("no revision to be pending", || {
                pending_revisions(tenant) == 0
            });
        }
        self.count_unmixed_revisions()
    }
}

/// No Secret can be created for a while: neither ours, which is deleted, nor a Helm revision.
fn fill_quota(team: &Tenant, time: Duration) {
    let none = json!({"secrets": "0"});
    team.apply(
        "v1",
        "ResourceQuota",
        "full",
        &json!({"spec": {"hard": none}}),
    );
    team.patch(
        "ResourceQuota",
        "full/status",
        &json!({"status": {"hard": none, "used": none}}),
    );
    let published =
        e2e::kubernetes::cluster::path("Secret", &team.namespace, "shop-decrypted-values");
    // `helm` delivery has none.
    let _ = team.cluster().request("DELETE", &published, &Json::Null);
    std::thread::sleep(time);
    team.delete("ResourceQuota", "full");
}
