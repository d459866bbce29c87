//! helms that wait for their resources, and the releases that queue behind them.

use e2e::kubernetes::cluster::object_path;
use e2e::tenant::{SECRETS, SHOP, Tenant, with_password};
use e2e::world::World;
use e2e::{Trial, json, trials, wait_until};
use rustix::process::Signal;

use crate::helm::helm_delivery::HANGS;

pub fn trials() -> Vec<Trial> {
    trials![
        waiting_helms_hold_up_no_other_namespace,
        waiting_helms_hold_up_no_large_file,
        a_release_that_waits_for_its_turn_gets_the_latest_commit,
        a_release_that_waits_for_its_turn_can_be_deleted,
        a_release_suspended_while_it_waits_is_not_replaced,
        a_shutdown_starts_no_queued_helm,
    ]
}

/// Returns once its helm waits for a claim that nothing binds.
fn deploy_hanging(team: &Tenant, name: &str) {
    team.deploy(name, &json!({"values": {"hangs": true}, "timeout": "10m"}));
    wait_until("helm to wait", || {
        team.get("PersistentVolumeClaim", name).is_some()
    });
}

fn tenant_whose_chart_can_hang(world: &World) -> Tenant {
    let team = world.tenant();
    team.write(
        "charts/shop/templates/hangs.yaml",
        HANGS.replace("name: hangs", "name: {{ .Release.Name }}"),
    );
    team.write_encrypted(SECRETS, &with_password("CANARY-1"));
    team
}

fn end_hang(team: &Tenant, name: &str) {
    let status = object_path(&team.get("PersistentVolumeClaim", name).unwrap()) + "/status";
    team.cluster()
        .request("PATCH", &status, &json!({"status": {"phase": "Bound"}}))
        .unwrap();
}

fn waiting_helms_hold_up_no_other_namespace() {
    let world = World::start("helm", &[]);
    let stuck = [(); 2].map(|()| tenant_whose_chart_can_hang(&world));
    for team in &stuck {
        ["one", "two"]
            .iter()
            .for_each(|name| deploy_hanging(team, name));
    }
    world.tenant().deploy_password("CANARY-other", &json!({}));
    // What needs no helm goes on in their own namespace too, as the renewal of a lease does.
    stuck[0].deploy("three", &json!({"valuesFilesEncrypted": ["missing.yaml"]}));
    stuck[0].wait_for("three", "Ready", "FileNotFound");
}

fn waiting_helms_hold_up_no_large_file() {
    let world = World::start("helm", &[]);
    // It takes one of two places for large downloads, and for its possible alias all of the memory
    // budget.
    let write_large_file = |team: &Tenant, password: &str| {
        let comment = format!("#{} *a\n", " ".repeat(1100 << 10));
        team.write(
            SECRETS,
            team.key.encrypt(&with_password(password)) + &comment,
        );
    };
    let stuck = tenant_whose_chart_can_hang(&world);
    write_large_file(&stuck, "CANARY-1");
    ["one", "two"]
        .iter()
        .for_each(|name| deploy_hanging(&stuck, name));

    let other = world.tenant();
    write_large_file(&other, "CANARY-other");
    other.deploy(SHOP, &json!({}));
    other.wait_for_password(SHOP, "CANARY-other");
}

fn a_release_that_waits_for_its_turn_gets_the_latest_commit() {
    // One helm for each namespace.
    let world = World::start("helm", &["--concurrent=1"]);
    let team = tenant_whose_chart_can_hang(&world);
    deploy_hanging(&team, "first");
    team.deploy(SHOP, &json!({}));
    team.wait_for(SHOP, "Ready", "Progressing");
    team.push_password("CANARY-2");
    // A request is answered after the changes before it have been seen.
    team.deploy("probe", &json!({"valuesFilesEncrypted": ["missing.yaml"]}));
    team.wait_for("probe", "Ready", "FileNotFound");

    end_hang(&team, "first");
    team.wait_for_password(SHOP, "CANARY-2");
    assert_eq!(team.revision_states(SHOP), ["deployed"]);
}

fn a_release_that_waits_for_its_turn_can_be_deleted() {
    let world = World::start("helm", &["--concurrent=1"]);
    let team = tenant_whose_chart_can_hang(&world);
    team.deploy_password("CANARY-1", &json!({}));
    deploy_hanging(&team, "first");
    team.patch(
        "HelmRelease",
        SHOP,
        &json!({"spec": {"values": {"changed": true}}}),
    );
    team.wait_for_message(SHOP, "Ready", "Progressing", "other releases");
    team.delete("HelmRelease", SHOP);

    end_hang(&team, "first");
    wait_until("the uninstall", || team.get("HelmRelease", SHOP).is_none());
    assert_eq!(team.revision_states(SHOP), [""; 0]);
}

fn a_release_suspended_while_it_waits_is_not_replaced() {
    let world = World::start("helm", &["--concurrent=1"]);
    let team = tenant_whose_chart_can_hang(&world);
    team.deploy_password("CANARY-1", &json!({}));
    deploy_hanging(&team, "first");
    team.patch("HelmRelease", "first", &json!({"spec": {"suspend": true}}));
    // A chart of another name replaces the release.
    team.write(
        "charts/shop/Chart.yaml",
        team.read("charts/shop/Chart.yaml")
            .replace("name: shop", "name: store"),
    );
    team.push();
    team.deploy("probe", &json!({"valuesFilesEncrypted": ["missing.yaml"]}));
    team.wait_for("probe", "Ready", "FileNotFound");
    let suspended = team.patch("HelmRelease", SHOP, &json!({"spec": {"suspend": true}}));

    end_hang(&team, "first");
    let generation = &suspended["metadata"]["generation"];
    wait_until("the suspension", || {
        team.release(SHOP)["status"]["observedGeneration"] == *generation
    });
    assert_eq!(team.revision_states(SHOP), ["deployed"]);
}

fn a_shutdown_starts_no_queued_helm() {
    let mut world = World::start("helm", &["--concurrent=1"]);
    let team = tenant_whose_chart_can_hang(&world);
    deploy_hanging(&team, "first");
    team.deploy(SHOP, &json!({}));
    team.wait_for_message(SHOP, "Ready", "Progressing", "other releases");
    world
        .controller
        .process
        .as_ref()
        .unwrap()
        .signal(Signal::TERM);
    wait_until("the shutdown", || {
        world.controller.log().contains("shutting down")
    });

    end_hang(&team, "first");
    assert!(world.controller.process.as_mut().unwrap().wait().success());
    assert_eq!(team.revision_states("first"), ["deployed"]);
    assert_eq!(team.revision_states(SHOP), [""; 0]);
    world.controller.start();
    team.wait_for_password(SHOP, "CANARY-1");
}
