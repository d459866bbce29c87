//! Large, slow and stuck things of one tenant, which must not stop the controller or another tenant.

use std::sync::Arc;

use axum::Router;
use e2e::cluster::{condition, object_path};
use e2e::control_plane::ControlPlane;
use e2e::process::{command, run, scratch};
use e2e::proxy::Proxy;
use e2e::server::Server;
use e2e::sources::{archive_folder, package_chart, set_artifact};
use e2e::tenant::{SECRETS, SHOP, Tenant, with_password};
use e2e::world::World;
use e2e::{Json, Trial, json, skip_if, trials, wait_until};

use crate::helm_delivery::HANGS;

pub fn trials() -> Vec<Trial> {
    let mut all = trials![
        releases_that_share_a_large_artifact_share_one_download,
        waiters_for_a_slow_artifact_hold_up_nobody,
        waiting_helms_hold_up_no_other_namespace,
        an_unanswered_request_meets_its_deadline,
        a_quota_is_one_event_and_quiet_retries,
        a_restored_etcd_is_believed,
    ];
    let memory = trials![dense_files_stay_within_the_memory_limit, large_releases_of_others_take_little_memory];
    all.extend(skip_if((!cfg!(target_os = "linux")).then(|| "it needs Linux".into()), memory));
    all
}

/// A release of a ready chart, whose file is in a GitRepository.
fn with_file(file: &str, source_namespace: &str) -> Json {
    json!({
        "chart": null,
        "chartRef": {"kind": "HelmChart", "name": SHOP, "namespace": source_namespace},
        "valuesFilesSourceRef": {"kind": "GitRepository", "name": SHOP, "namespace": source_namespace},
        "valuesFilesEncrypted": [file],
    })
}

fn publish_chart(team: &Tenant) {
    team.publish("HelmChart", SHOP, "1.0.0", package_chart(&team.folder.join("charts/shop"), "1.0.0"));
}

fn releases_that_share_a_large_artifact_share_one_download() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    publish_chart(&team);
    let file = team.key.encrypt(&with_password("CANARY")) + &format!("#{}\n", " ".repeat(200 << 10));
    let names: Vec<String> = (0..32).map(|number| format!("shop-{number}")).collect();
    names.iter().for_each(|name| team.write(&format!("{name}.yaml"), &file));
    team.commit();
    names.iter().for_each(|name| drop(team.apply_release(name, &with_file(&format!("{name}.yaml"), &team.namespace))));
    names.iter().for_each(|name| team.wait_for_password(name, "CANARY"));
    for commit in 0..8 {
        let before = world.controller.metric("artifact_downloads");
        team.write("README.md", commit.to_string());
        team.commit();
        let revision = team.get("GitRepository", SHOP).unwrap()["status"]["artifact"]["revision"].clone();
        let is_current = |release: &Json| release["status"]["encryptedValues"]["revision"] == revision;
        wait_until("the commit", || world.cluster().list("HelmRelease", &team.namespace).iter().all(is_current));
        assert_eq!(world.controller.metric("artifact_downloads") - before, 1);
    }
}

fn waiters_for_a_slow_artifact_hold_up_nobody() {
    // This allows 32 reconciliations under way.
    let world = World::start("flux", &["--concurrent=1"]);
    let (owner, other) = (world.tenant(), world.tenant());
    publish_chart(&owner);
    owner.write_encrypted(SECRETS, &with_password("CANARY-slow"));
    owner.commit();
    let (door, archive) = (Arc::new(tokio::sync::Semaphore::new(0)), archive_folder(&owner.folder));
    let mut artifact = owner.stage.artifacts.serve("main@sha1:slow", archive.clone());
    let waiting = door.clone();
    let slow = Server::start(Router::new().fallback(move || async move {
        let _ = waiting.acquire().await;
        archive
    }));
    artifact["url"] = slow.url.clone().into();
    set_artifact(world.cluster(), &owner.get("GitRepository", SHOP).unwrap(), &artifact, &json!({}));
    let waiters: Vec<Tenant> = (0..40).map(|_| world.tenant()).collect();
    waiters.iter().for_each(|team| drop(team.apply_release(SHOP, &with_file(SECRETS, &owner.namespace))));

    other.deploy_password("CANARY-fast", &json!({}));
    // One attempt times out after seconds, and all who waited for it share its failure.
    waiters.iter().for_each(|team| drop(team.wait_for(SHOP, "ValuesDecrypted", "ArtifactFailed")));
    assert!(world.controller.metric("artifact_downloads") < 20);
    door.close();
}

fn waiting_helms_hold_up_no_other_namespace() {
    let world = World::start("helm", &[]);
    let stuck = [world.tenant(), world.tenant()];
    for team in &stuck {
        team.write("charts/shop/templates/hangs.yaml", HANGS.replace("name: hangs", "name: {{ .Release.Name }}"));
        team.write_encrypted(SECRETS, &with_password("CANARY"));
        ["one", "two"].iter().for_each(|name| team.deploy(name, &json!({"values": {"hangs": true}, "timeout": "10m"})));
        wait_until("both helms", || {
            ["one", "two"].iter().all(|name| team.revision_states(name) == ["pending-install"])
        });
    }
    world.tenant().deploy_password("CANARY-other", &json!({}));
    // What needs no helm goes on in their own namespace too, as the renewal of a lease does.
    stuck[0].deploy("three", &json!({"valuesFilesEncrypted": ["missing.yaml"]}));
    stuck[0].wait_for("three", "Ready", "FileNotFound");
}

fn an_unanswered_request_meets_its_deadline() {
    let mut world = World::new(ControlPlane::shared(), "flux", &["--request-timeout=1s"]);
    let proxy = Proxy::insert_into(&world.controller.kubeconfig);
    world.controller.start();
    let team = world.tenant();
    team.deploy_password("CANARY-1", &json!({}));
    proxy.swallow_requests();
    team.push_password("CANARY-2");
    team.wait_for_password(SHOP, "CANARY-2");
    assert!(world.controller.log().contains("timed out"));
}

fn a_quota_is_one_event_and_quiet_retries() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    let quota = team.apply("v1", "ResourceQuota", "secrets", &json!({"spec": {"hard": {"secrets": "1"}}}));
    let full = json!({"status": {"hard": {"secrets": "1"}, "used": {"secrets": "1"}}});
    world.cluster().request("PATCH", &(object_path(&quota) + "/status"), &full).unwrap();
    let probe = team.object("v1", "Secret", "probe", &json!({}));
    let dry_run = e2e::cluster::path("Secret", &team.namespace, "") + "?dryRun=All";
    wait_until("the quota", || world.cluster().request("POST", &dry_run, &probe).is_err());
    team.write_encrypted(SECRETS, &with_password("CANARY"));
    team.deploy(SHOP, &json!({}));
    team.wait_for_event("APIError");
    // For a few seconds it answers those who wait for a new generation.
    wait_until("Stalled to go", || condition(&team.release(SHOP), "Stalled").is_null());
    let (before, passes) = (team.release(SHOP), world.controller.reconciliations());
    team.set_secret("sops-keys", &json!({"renamed.agekey": team.key.identity}));
    wait_until("another try", || world.controller.reconciliations() > passes);
    assert_eq!((team.release(SHOP), team.warnings()), (before, vec!["APIError".to_owned()]));
}

fn a_restored_etcd_is_believed() {
    let mut world = World::new(ControlPlane::start(true), "flux", &[]);
    world.controller.start();
    let (team, plane, backup) = (world.tenant(), world.stage.plane.clone(), scratch("backup").join("etcd"));
    team.deploy_password("CANARY-1", &json!({}));
    plane.with_etcd_stopped(|data| drop(run(command("cp").arg("-R").arg(data).arg(&backup))));
    (0..300)
        .for_each(|count| drop(team.apply("v1", "ConfigMap", "busy", &json!({"data": {"count": count.to_string()}}))));
    team.push_password("CANARY-lost");
    team.wait_for_password(SHOP, "CANARY-lost");
    plane.with_etcd_stopped(|data| {
        std::fs::remove_dir_all(data).unwrap();
        std::fs::rename(&backup, data).unwrap();
    });
    team.push_password("CANARY-2");
    team.wait_for_password(SHOP, "CANARY-2");
}

fn dense_files_stay_within_the_memory_limit() {
    let world = World::start("flux", &["--concurrent=8"]);
    // They are plain, so that sops need not encrypt them first. The same parser reads them.
    let tiny_maps = format!("a: [{}]", "{a},".repeat(250_000));
    let deep = format!("a: [{}]", format!("{}1{},", "{a: ".repeat(250), "}".repeat(250)).repeat(700));
    let teams = [&tiny_maps, &tiny_maps, &tiny_maps, &deep].map(|content| {
        let team = world.tenant();
        team.write("charts/shop/dense.yaml", content);
        team.set_secret("settings", &json!({"AVP_TYPE": "vault"}));
        team.commit();
        team
    });
    let references = json!({"files": ["dense.yaml"], "secretRef": {"name": "settings"}});
    teams
        .iter()
        .for_each(|team| team.deploy(SHOP, &json!({"valuesFilesEncrypted": null, "valuesReferences": references})));
    world.tenant().deploy_password("CANARY", &json!({}));
    teams.iter().for_each(|team| drop(team.wait_for_message(SHOP, "ValuesDecrypted", "ValuesError", "limit exceeded")));
    println!("peak memory with dense files: {} MiB", world.controller.peak_memory());
    assert!(world.controller.peak_memory() < 512, "{} MiB", world.controller.peak_memory());
}

fn large_releases_of_others_take_little_memory() {
    let mut world = World::new(ControlPlane::start(false), "flux", &[]);
    let team = world.tenant();
    let changes = json!({"valuesFilesEncrypted": null, "decryption": null, "values": {"large": "x".repeat(500_000)}});
    let collection = e2e::cluster::path("HelmRelease", &team.namespace, "");
    for number in 0..120 {
        world
            .cluster()
            .request("POST", &collection, &team.release_manifest(&format!("other-{number}"), &changes))
            .unwrap();
    }
    world.controller.start();
    wait_until("the first list", || world.controller.log().contains("controller started"));
    assert!(world.controller.peak_memory() < 128, "{} MiB", world.controller.peak_memory());
}
