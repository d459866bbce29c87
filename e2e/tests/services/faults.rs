//! Seeded faults while releases change. `FLUX_SOPS_FAULTS` sets their number, and `FLUX_SOPS_SEED` the seed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use e2e::control_plane::ControlPlane;
use e2e::flux::{self, start_helm_controller};
use e2e::proxy::Proxy;
use e2e::tenant::{SHOP, Tenant};
use e2e::world::World;
use e2e::{Trial, json, setting, skip_if, trials, wait_until};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::servers::stand_in::{StandIn, reply};
use crate::servers::vault::VAULT;
use crate::support::allow;

pub fn trials() -> Vec<Trial> {
    let mut all = trials![in_helm_delivery];
    all.extend(skip_if(flux::missing(), trials![in_flux_delivery]));
    all
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    KillDuringHelm,
    RestartApiServer,
    DropWatches,
    FailArtifacts,
    FailKeyService,
}

/// One round, which is shuffled.
const FAULTS: [Fault; 12] = {
    use Fault::*;
    [
        Kill,
        Kill,
        Kill,
        KillDuringHelm,
        KillDuringHelm,
        RestartApiServer,
        DropWatches,
        DropWatches,
        FailArtifacts,
        FailArtifacts,
        FailKeyService,
        FailKeyService,
    ]
};

fn in_helm_delivery() {
    survive("helm");
}

fn in_flux_delivery() {
    survive("flux");
}

fn pending_revisions(team: &Tenant) -> usize {
    let path = e2e::cluster::path("Secret", &team.namespace, "");
    let selector = "?labelSelector=status+in+(pending-install,pending-upgrade,pending-rollback)";
    team.cluster().request("GET", &(path + selector), &e2e::Json::Null).unwrap()["items"].as_array().unwrap().len()
}

fn survive(delivery: &'static str) {
    let (count, seed) = (setting("FLUX_SOPS_FAULTS", 12) as usize, setting("FLUX_SOPS_SEED", 1));
    let (mut random, key, vault_is_down) =
        (StdRng::seed_from_u64(seed), VAULT.transit_key(), Arc::<AtomicBool>::default());
    let is_down = vault_is_down.clone();
    let vault = StandIn::start(move |request| match is_down.load(Ordering::Relaxed) {
        true => reply(500, json!({"errors": ["internal error"]})),
        false => request.forward(&VAULT.url),
    });
    let mut world = World::new(ControlPlane::start(true), delivery, &[&allow(&vault.url)]);
    let proxy = Proxy::insert_into(&world.controller.kubeconfig);
    let _helm_controller = (delivery == "flux").then(|| start_helm_controller(&world.stage));
    world.controller.start();

    let write = |team: &Tenant, number| {
        team.write_pair(number, |password| key.encrypt(password).replace(&VAULT.url, &vault.url))
    };
    let retries = json!({"remediation": {"retries": -1}});
    let mut teams = [(); 3].map(|()| (world.tenant(), 0));
    for (team, _) in &teams {
        team.set_secret("sops-keys", &key.entries());
        write(team, 0);
        team.deploy(
            SHOP,
            &json!({"interval": "5s", "timeout": "20s", "maxHistory": 0, "install": retries, "upgrade": retries}),
        );
    }

    let (mut plan, mut done, mut caught_helm) = (Vec::new(), BTreeMap::<Fault, usize>::new(), 0);
    while plan.len() < count {
        let mut round = FAULTS;
        round.shuffle(&mut random);
        plan.extend(round);
    }
    for fault in plan.into_iter().take(count) {
        let (team, number) = &mut teams[random.random_range(0..3)];
        world.stage.artifacts.is_failing.store(fault == Fault::FailArtifacts, Ordering::Relaxed);
        vault_is_down.store(fault == Fault::FailKeyService, Ordering::Relaxed);
        *number += 1;
        write(team, *number);
        team.push();
        let (pause, started) = (Duration::from_millis(random.random_range(0..700)), Instant::now());
        if fault == Fault::KillDuringHelm {
            while pending_revisions(team) == 0 && started.elapsed() < Duration::from_secs(5) {}
        } else {
            std::thread::sleep(pause);
        }
        match fault {
            Fault::Kill | Fault::KillDuringHelm => {
                world.controller.kill();
                caught_helm += usize::from(pending_revisions(team) > 0);
                world.controller.start();
            }
            Fault::RestartApiServer => world.stage.plane.restart_api_server(),
            Fault::DropWatches => proxy.cut_connections(),
            Fault::FailArtifacts | Fault::FailKeyService => std::thread::sleep(pause),
        }
        *done.entry(fault).or_default() += 1;
    }
    world.stage.artifacts.is_failing.store(false, Ordering::Relaxed);
    vault_is_down.store(false, Ordering::Relaxed);

    let mut revisions = 0;
    for (team, number) in &teams {
        team.wait_for_release(SHOP, &format!("CANARY-{number}"));
        wait_until("no revision to be pending", || pending_revisions(team) == 0);
        assert_eq!(team.mixed_pairs(), Vec::<u64>::new());
        revisions += team.revisions(SHOP).len();
    }
    println!(
        "{delivery} delivery, seed {seed}: {count} faults {done:?}; {caught_helm} kills with a revision pending; {revisions} revisions"
    );
}
