//! Large, slow and stuck things of one tenant, which must not stop the controller or another
//! tenant.

use std::io::Read;
use std::process::Stdio;
use std::sync::Arc;

use axum::Router;
use e2e::kubernetes::cluster::{condition, object_path};
use e2e::kubernetes::control_plane::{ControlPlane, RUNTIME_NAMESPACE};
use e2e::kubernetes::proxy::Proxy;
use e2e::process::{command, flux_sops, peak_memory_of, run, scratch};
use e2e::stand_ins::replay;
use e2e::stand_ins::server::Server;
use e2e::stand_ins::sources::{archive_folder, package_chart, set_artifact};
use e2e::tenant::{SECRETS, SHOP, Tenant, with_password};
use e2e::world::World;
use e2e::{Json, Trial, json, skip_if, trials, wait_until};

pub fn trials() -> Vec<Trial> {
    let mut all = trials![
        releases_that_share_a_large_artifact_share_one_download,
        a_packaged_chart_is_downloaded_once,
        waiters_for_a_slow_artifact_hold_up_nobody,
        a_slow_download_that_progresses_finishes,
        a_commit_that_changes_one_file_writes_to_no_other_release,
        an_unanswered_request_meets_its_deadline,
        a_quota_is_one_event_and_quiet_retries,
        a_restored_etcd_is_believed,
        a_restored_spec_never_meets_a_lost_commit,
    ];
    let memory = trials![
        dense_files_stay_within_the_memory_limit,
        large_releases_of_others_take_little_memory,
        a_deep_file_takes_the_cli_little_memory
    ];
    all.extend(skip_if(
        (!cfg!(target_os = "linux")).then(|| "it needs Linux".into()),
        memory,
    ));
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
    team.publish(
        "HelmChart",
        SHOP,
        "1.0.0",
        package_chart(&team.folder.join("charts/shop"), "1.0.0"),
    );
}

fn releases_that_share_a_large_artifact_share_one_download() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    publish_chart(&team);
    let file =
        team.key.encrypt(&with_password("CANARY")) + &format!("#{}\n", " ".repeat(200 << 10));
    let names: Vec<String> = (0..32).map(|number| format!("shop-{number}")).collect();
    names
        .iter()
        .for_each(|name| team.write(&format!("{name}.yaml"), &file));
    team.commit();
    names.iter().for_each(|name| {
        drop(team.apply_release(name, &with_file(&format!("{name}.yaml"), &team.namespace)))
    });
    names
        .iter()
        .for_each(|name| team.wait_for_password(name, "CANARY"));
    for commit in 0..8 {
        let before = world.controller.metric("artifact_downloads");
        team.write("README.md", commit.to_string());
        team.commit();
        wait_until("the download", || {
            world.controller.metric("artifact_downloads") > before
        });
        names
            .iter()
            .for_each(|name| team.reconcile(&world.controller, name));
        assert_eq!(world.controller.metric("artifact_downloads") - before, 1);
    }
}

fn a_packaged_chart_is_downloaded_once() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    team.write_encrypted(SECRETS, &with_password("CANARY"));
    publish_chart(&team);
    team.apply_release(
        SHOP,
        &json!({"chart": null, "chartRef": {"kind": "HelmChart", "name": SHOP}}),
    );
    team.wait_for_password(SHOP, "CANARY");
    assert_eq!(world.controller.metric("artifact_downloads"), 1);
}

fn waiters_for_a_slow_artifact_hold_up_nobody() {
    // This allows 32 reconciliations under way.
    let world = World::start("flux", &["--concurrent=1"]);
    let (owner, other) = (world.tenant(), world.tenant());
    publish_chart(&owner);
    owner.write_encrypted(SECRETS, &with_password("CANARY-slow"));
    owner.commit();
    let (door, archive) = (
        Arc::new(tokio::sync::Semaphore::new(0)),
        archive_folder(&owner.folder),
    );
    let mut artifact = owner
        .stage
        .artifacts
        .serve("main@sha1:slow", archive.clone());
    let waiting = door.clone();
    let slow = Server::start(Router::new().fallback(move || async move {
        let _ = waiting.acquire().await;
        archive
    }));
    artifact["url"] = slow.url.clone().into();
    set_artifact(
        world.cluster(),
        &owner.get("GitRepository", SHOP).unwrap(),
        &artifact,
        &json!({}),
    );
    let waiters: Vec<Tenant> = (0..40).map(|_| world.tenant()).collect();
    waiters
        .iter()
        .for_each(|team| drop(team.apply_release(SHOP, &with_file(SECRETS, &owner.namespace))));

    other.deploy_password("CANARY-fast", &json!({}));
    // One attempt times out after seconds, and all who waited for it share its failure.
    waiters
        .iter()
        .for_each(|team| drop(team.wait_for(SHOP, "ValuesDecrypted", "ArtifactFailed")));
    assert!(world.controller.metric("artifact_downloads") < 20);
    door.close();
}

fn a_slow_download_that_progresses_finishes() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    publish_chart(&team);
    team.write_encrypted(SECRETS, &with_password("CANARY-slow"));
    team.write(
        "large.bin",
        (0..2_400_000).map(|_| rand::random()).collect::<Vec<u8>>(),
    );
    team.commit();
    let archive = archive_folder(&team.folder);
    let mut artifact = team
        .stage
        .artifacts
        .serve("main@sha1:slow", archive.clone());
    let slow = Server::slow(archive);
    artifact["url"] = slow.url.clone().into();
    set_artifact(
        world.cluster(),
        &team.get("GitRepository", SHOP).unwrap(),
        &artifact,
        &json!({}),
    );
    team.apply_release(SHOP, &with_file(SECRETS, &team.namespace));
    team.wait_for_password(SHOP, "CANARY-slow");
    assert_eq!(team.warnings(), [""; 0]);
}

fn a_commit_that_changes_one_file_writes_to_no_other_release() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    publish_chart(&team);
    ["same.yaml", "changed.yaml"]
        .iter()
        .for_each(|file| team.write_encrypted(file, &with_password("CANARY-1")));
    team.commit();
    let others: Vec<String> = (0..60).map(|number| format!("other-{number}")).collect();
    others
        .iter()
        .for_each(|name| drop(team.apply_release(name, &with_file("same.yaml", &team.namespace))));
    team.apply_release(SHOP, &with_file("changed.yaml", &team.namespace));
    others
        .iter()
        .map(String::as_str)
        .chain([SHOP])
        .for_each(|name| team.wait_for_password(name, "CANARY-1"));

    let all_others = || {
        others
            .iter()
            .map(|name| team.release(name))
            .collect::<Vec<_>>()
    };
    let (before, passes) = (all_others(), world.controller.reconciliations());
    team.write_encrypted("changed.yaml", &with_password("CANARY-2"));
    team.commit();
    team.wait_for_password(SHOP, "CANARY-2");
    wait_until("a pass over each", || {
        world.controller.reconciliations() > passes + others.len() as u64
    });
    assert!(all_others() == before, "an unchanged release was written");
}

fn an_unanswered_request_meets_its_deadline() {
    let mut world = World::new(ControlPlane::shared(), "flux", &["--request-timeout=1s"]);
    let proxy = Proxy::insert_into(&world.controller.kubeconfig);
    world.controller.start();
    let team = world.tenant();
    team.deploy_password("CANARY-1", &json!({}));
    // An Event can take the last idle connection, and the reconciliation then opens a new one.
    wait_until("a request of a reconciliation to time out", || {
        let password = e2e::process::unique("CANARY");
        proxy.swallow_requests();
        team.push_password(&password);
        team.wait_for_password(SHOP, &password);
        world.controller.log().contains("timed out")
    });
}

fn a_quota_is_one_event_and_quiet_retries() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    let quota = team.apply(
        "v1",
        "ResourceQuota",
        "secrets",
        &json!({"spec": {"hard": {"secrets": "1"}}}),
    );
    let full = json!({"status": {"hard": {"secrets": "1"}, "used": {"secrets": "1"}}});
    world
        .cluster()
        .request("PATCH", &(object_path(&quota) + "/status"), &full)
        .unwrap();
    let probe = team.object("v1", "Secret", "probe", &json!({}));
    let dry_run = e2e::kubernetes::cluster::path("Secret", &team.namespace, "") + "?dryRun=All";
    wait_until("the quota", || {
        world.cluster().request("POST", &dry_run, &probe).is_err()
    });
    team.write_encrypted(SECRETS, &with_password("CANARY"));
    team.deploy(SHOP, &json!({}));
    team.wait_for_event("APIError");
    // For a few seconds it answers those who wait for a new generation.
    wait_until("Stalled to go", || {
        condition(&team.release(SHOP), "Stalled").is_null()
    });
    let (before, passes) = (team.release(SHOP), world.controller.reconciliations());
    team.set_secret("sops-keys", &json!({"renamed.agekey": team.key.identity}));
    wait_until("another try", || {
        world.controller.reconciliations() > passes
    });
    assert_eq!(
        (team.release(SHOP), team.warnings()),
        (before, vec!["APIError".to_owned()])
    );
}

fn a_restored_etcd_is_believed() {
    let mut world = World::new(ControlPlane::start(true), "flux", &[]);
    world.controller.start();
    let (team, plane, backup) = (
        world.tenant(),
        world.stage.plane.clone(),
        scratch("backup").join("etcd"),
    );
    team.deploy_password("CANARY-1", &json!({}));
    plane.with_etcd_stopped(|data| drop(run(command("cp").arg("-R").arg(data).arg(&backup))));
    (0..300).for_each(|count| {
        drop(team.apply(
            "v1",
            "ConfigMap",
            "busy",
            &json!({"data": {"count": count.to_string()}}),
        ))
    });
    team.push_password("CANARY-lost");
    team.wait_for_password(SHOP, "CANARY-lost");
    plane.with_etcd_stopped(|data| {
        std::fs::remove_dir_all(data).unwrap();
        std::fs::rename(&backup, data).unwrap();
    });
    team.push_password("CANARY-2");
    team.wait_for_password(SHOP, "CANARY-2");
}

fn a_restored_spec_never_meets_a_lost_commit() {
    let mut world = World::new(ControlPlane::start(true), "flux", &[]);
    world.controller.start();
    let (team, plane, backup) = (
        world.tenant(),
        world.stage.plane.clone(),
        scratch("backup").join("etcd"),
    );
    team.apply_kustomization(&json!({}));
    let commit = |password: &str| {
        team.write_encrypted(SECRETS, &with_password(password));
        team.commit();
        let revision =
            team.get("GitRepository", SHOP).unwrap()["status"]["artifact"]["revision"].clone();
        let release = team.release_manifest(SHOP, &json!({"values": {"commit": revision}}));
        replay::ATTEMPT
            .iter()
            .for_each(|write| replay::write(&team, *write, revision.as_str().unwrap(), &release));
        team.build(&team.helm_chart(&release));
        team.wait_for_password(SHOP, password);
    };
    commit("CANARY-kept");
    // In the backup we may not list sources and Kustomizations, so those watches stay behind after
    // the restore.
    let role = format!("{RUNTIME_NAMESPACE}-flux-reconcile");
    let rules = world.cluster().get("ClusterRole", "", &role).unwrap()["rules"].clone();
    let mut without_lists = rules.clone();
    for rule in without_lists.as_array_mut().unwrap() {
        if ["source.toolkit.fluxcd.io", "kustomize.toolkit.fluxcd.io"]
            .iter()
            .any(|group| rule["apiGroups"][0] == *group)
        {
            rule["verbs"] = json!(["get"]);
        }
    }
    let set_rules = |rules: &Json| {
        world
            .cluster()
            .patch("ClusterRole", "", &role, &json!({"rules": rules}))
            .unwrap()
    };
    set_rules(&without_lists);
    plane.with_etcd_stopped(|data| drop(run(command("cp").arg("-R").arg(data).arg(&backup))));
    set_rules(&rules);
    commit("CANARY-lost");
    plane.with_etcd_stopped(|data| {
        std::fs::remove_dir_all(data).unwrap();
        std::fs::rename(&backup, data).unwrap();
    });

    // We remove this finalizer before we read any source, so its end shows that HelmReleases are
    // listed again.
    team.patch(
        "HelmRelease",
        SHOP,
        &json!({"metadata": {"finalizers": ["flux-sops/uninstall"]}}),
    );
    wait_until("a reconciliation", || {
        team.release(SHOP)["metadata"]["finalizers"].is_null()
    });
    (0..3).for_each(|_| team.reconcile(&world.controller, SHOP));
    assert_eq!(
        team.published_values(SHOP).unwrap()["db"]["password"],
        "CANARY-kept"
    );
    set_rules(&rules);
    commit("CANARY-next");
}

fn dense_files_stay_within_the_memory_limit() {
    let world = World::start("flux", &["--concurrent=8"]);
    // They are plain, so that sops need not encrypt them first. The same parser reads them.
    let tiny_maps = format!("a: [{}]", "{a},".repeat(250_000));
    let deep = format!(
        "a: [{}]",
        format!("{}1{},", "{a: ".repeat(250), "}".repeat(250)).repeat(700)
    );
    let teams = [&tiny_maps, &tiny_maps, &tiny_maps, &deep].map(|content| {
        let team = world.tenant();
        team.write("charts/shop/dense.yaml", content);
        team.set_secret("settings", &json!({"AVP_TYPE": "vault"}));
        team.commit();
        team
    });
    let references = json!({"files": ["dense.yaml"], "secretRef": {"name": "settings"}});
    teams.iter().for_each(|team| {
        team.deploy(
            SHOP,
            &json!({"valuesFilesEncrypted": null, "valuesReferences": references}),
        )
    });
    world.tenant().deploy_password("CANARY", &json!({}));
    teams.iter().for_each(|team| {
        drop(team.wait_for_message(SHOP, "ValuesDecrypted", "ValuesError", "limit exceeded"))
    });
    println!(
        "peak memory with dense files: {} MiB",
        world.controller.peak_memory()
    );
    assert!(
        world.controller.peak_memory() < 512,
        "{} MiB",
        world.controller.peak_memory()
    );
}

fn large_releases_of_others_take_little_memory() {
    let mut world = World::new(ControlPlane::start(false), "flux", &[]);
    let team = world.tenant();
    let changes = json!({"valuesFilesEncrypted": null, "decryption": null, "values": {"large": "x".repeat(500_000)}});
    let collection = e2e::kubernetes::cluster::path("HelmRelease", &team.namespace, "");
    for number in 0..120 {
        world
            .cluster()
            .request(
                "POST",
                &collection,
                &team.release_manifest(&format!("other-{number}"), &changes),
            )
            .unwrap();
    }
    world.controller.start();
    wait_until("the first list", || {
        world.controller.log().contains("controller started")
    });
    assert!(
        world.controller.peak_memory() < 128,
        "{} MiB",
        world.controller.peak_memory()
    );
}

fn a_deep_file_takes_the_cli_little_memory() {
    let file = scratch("deep").join("values.yaml");
    // Half as many again are past the limit on a release's values.
    let deep = format!("{}1{},", "{a: ".repeat(250), "}".repeat(250)).repeat(700);
    std::fs::write(&file, format!("a: [{deep}]")).unwrap();
    let mut values = command(flux_sops());
    let mut child = values
        .args(["values", "--resolve"])
        .arg(&file)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    // It prints last, and cannot end before all of that is read.
    let mut printed = child.stdout.take().unwrap();
    printed.read_exact(&mut [0]).unwrap();
    let peak = peak_memory_of(child.id());
    printed.read_to_end(&mut Vec::new()).unwrap();
    assert!(child.wait().unwrap().success() && peak < 512, "{peak} MiB");
}
