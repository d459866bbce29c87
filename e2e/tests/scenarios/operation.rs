//! Running the controller: replicas, shards, shutdown, logs and notifications.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use e2e::controller::Controller;
use e2e::kubernetes::control_plane::{ControlPlane, RUNTIME_NAMESPACE};
use e2e::process::{scratch, write_file};
use e2e::stage::SHARD_LABEL;
use e2e::stand_ins::server::Server;
use e2e::tenant::{SECRETS, SHOP, with_password};
use e2e::world::World;
use e2e::{Json, Trial, assert_contains, json, trials, wait_until};
use parking_lot::Mutex;
use rustix::process::Signal;

pub fn trials() -> Vec<Trial> {
    trials![
        killing_the_leader_loses_nothing,
        a_leader_that_is_cut_off_stops,
        a_standby_does_not_wait_for_a_lease_that_was_given_up,
        only_the_shard_and_the_namespace_are_reconciled,
        logs_and_notifications_have_their_formats,
        the_leak_scan_finds_a_canary_at_any_alignment,
        readiness_needs_the_rights_to_watch,
        the_health_port_does_not_wait_for_helm,
    ]
}

fn killing_the_leader_loses_nothing() {
    let flags = [
        "--enable-leader-election",
        "--leader-election-lease-duration=12s",
    ];
    let mut world = World::start("flux", &flags);
    let team = world.tenant();
    team.deploy_password("CANARY-1", &json!({}));
    let mut standby = Controller::new(
        world.cluster(),
        "flux",
        &[flags[0], flags[1], &world.stage.selector_flag()],
    );
    standby.start();
    team.push_password("CANARY-2");
    team.wait_for_password(SHOP, "CANARY-2");
    assert_eq!(standby.reconciliations(), 0);

    team.push_password("CANARY-3");
    world.controller.kill();
    team.wait_for_password(SHOP, "CANARY-3");
    team.push_password("CANARY-4");
    team.wait_for_password(SHOP, "CANARY-4");

    // A leader that is told to stop gives up the Lease, and exits with success.
    let lease = standby
        .log()
        .lines()
        .find_map(|line| {
            serde_json::from_str::<Json>(line).unwrap()["lease"]
                .as_str()
                .map(str::to_owned)
        })
        .unwrap();
    let process = standby.process.as_mut().unwrap();
    process.signal(Signal::TERM);
    assert!(process.wait().success());
    assert!(
        world
            .cluster()
            .get("Lease", RUNTIME_NAMESPACE, &lease)
            .unwrap()["spec"]["holderIdentity"]
            .is_null()
    );
}

fn only_the_shard_and_the_namespace_are_reconciled() {
    let mut world = World::new(
        ControlPlane::shared(),
        "flux",
        &["--watch-all-namespaces=false"],
    );
    let (team, outsider) = (world.tenant(), world.tenant());
    outsider.write_encrypted(SECRETS, &with_password("CANARY"));
    outsider.deploy(SHOP, &json!({}));
    let mut other_shard = team.release_manifest("other", &json!({}));
    other_shard["metadata"]["labels"][SHARD_LABEL] = "another".into();
    world.cluster().apply(&other_shard);
    world
        .controller
        .environment
        .push(("RUNTIME_NAMESPACE".into(), team.namespace.clone()));
    world.controller.start();
    team.deploy_password("CANARY", &json!({}));
    assert_eq!(world.controller.metric("releases"), 1);
    assert!(
        [outsider.release(SHOP), team.release("other")]
            .iter()
            .all(|release| release["status"]["conditions"].is_null())
    );
}

fn logs_and_notifications_have_their_formats() {
    let received = Arc::<Mutex<Vec<Json>>>::default();
    let sink = received.clone();
    let notifications = Server::start(axum::Router::new().fallback(
        move |axum::Json(event): axum::Json<Json>| async move { sink.lock().push(event) },
    ));
    let world = World::start("flux", &[&format!("--events-addr={}/", notifications.url)]);
    let team = world.tenant();
    team.deploy_password("CANARY", &json!({}));
    team.write(SECRETS, with_password("CANARY"));
    team.push();
    wait_until("two notifications", || received.lock().len() >= 2);

    let events = received.lock().clone();
    for (reason, severity) in [("Decrypted", "info"), ("DecryptionFailed", "error")] {
        let event = events
            .iter()
            .find(|event| event["reason"] == reason)
            .unwrap();
        assert_eq!(event["action"], "Reconciling");
        assert_eq!(
            (&event["severity"], &event["reportingController"]),
            (&json!(severity), &json!("flux-sops"))
        );
        assert_eq!(
            (
                &event["involvedObject"]["kind"],
                &event["involvedObject"]["name"]
            ),
            (&json!("HelmRelease"), &json!(SHOP))
        );
        assert!(
            event["timestamp"]
                .as_str()
                .unwrap()
                .parse::<jiff::Timestamp>()
                .is_ok()
        );
        assert_contains(
            event["metadata"]["helm.toolkit.fluxcd.io/revision"]
                .as_str()
                .unwrap(),
            &["1.0.0+"],
        );
        assert!(!event.to_string().contains("CANARY"));
    }
    let log: Vec<Json> = world
        .controller
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let failure = log
        .iter()
        .find(|line| line["reason"] == "DecryptionFailed")
        .unwrap();
    assert_eq!(
        (&failure["level"], &failure["span"]["object"]),
        (&json!("WARN"), &json!(SHOP))
    );
    assert!(
        world
            .controller
            .metric("reconcile_failures_total{reason=\"DecryptionFailed\"}")
            >= 1
    );
}

fn a_leader_that_is_cut_off_stops() {
    let mut world = World::new(
        ControlPlane::shared(),
        "flux",
        &[
            "--enable-leader-election",
            "--leader-election-lease-duration=12s",
        ],
    );
    let proxy = e2e::kubernetes::proxy::Proxy::insert_into(&world.controller.kubeconfig);
    world.controller.start();
    let (team, started) = (world.tenant(), std::time::Instant::now());
    wait_until("the first lease to be over", || {
        started.elapsed().as_secs() > 13
    });
    team.deploy_password("CANARY", &json!({}));
    drop(proxy);
    wait_until("the leader to give up", || {
        world.controller.log().contains("leadership was lost")
    });
    assert_eq!(
        world.controller.process.as_mut().unwrap().wait().code(),
        Some(1)
    );
}

fn a_standby_does_not_wait_for_a_lease_that_was_given_up() {
    let flags = [
        "--enable-leader-election",
        "--leader-election-lease-duration=1h",
    ];
    let world = World::start("flux", &flags);
    wait_until("a leader", || {
        world.controller.log().contains("controller started")
    });
    let mut standby = Controller::new(
        world.cluster(),
        "flux",
        &[flags[0], flags[1], &world.stage.selector_flag()],
    );
    standby.start();
    world
        .controller
        .process
        .as_ref()
        .unwrap()
        .signal(Signal::TERM);
    wait_until("the standby to lead", || {
        standby.log().contains("controller started")
    });
}

fn readiness_needs_the_rights_to_watch() {
    let flags = ["--enable-leader-election"];
    let mut world = World::new(ControlPlane::start(false), "flux", &flags);
    let manifests = world.stage.plane.chart_manifests("flux");
    let is_role = |object: &&Json| {
        object["kind"] == "ClusterRole" && object["rules"].to_string().contains("secrets")
    };
    let role = manifests.iter().find(is_role).unwrap();
    let weaker: Json = serde_json::from_str(
        &role
            .to_string()
            .replace("\"watch\",\"create\"", "\"create\""),
    )
    .unwrap();
    world.cluster().apply(&weaker);
    world.controller.spawn();
    wait_until("the report", || {
        world.controller.log().contains("may not watch secrets")
    });
    assert_eq!(world.controller.health("readyz"), Some(503));

    world.cluster().apply(role);
    wait_until("a leader", || {
        world.controller.log().contains("controller started")
    });
    assert_eq!(world.controller.health("readyz"), Some(200));
    Controller::new(
        world.cluster(),
        "flux",
        &[flags[0], &world.stage.selector_flag()],
    )
    .start();

    // A watch that is already open is not checked again, so the API server must end it.
    world.cluster().apply(&weaker);
    world.stage.plane.restart_api_server();
    wait_until("the next report", || {
        world
            .controller
            .log()
            .matches("may not watch secrets")
            .count()
            > 1
    });
    wait_until("the leader to be unready", || {
        world.controller.health("readyz") == Some(503)
    });
    world.cluster().apply(role);
    wait_until("the leader to be ready", || {
        world.controller.health("readyz") == Some(200)
    });
}

fn the_leak_scan_finds_a_canary_at_any_alignment() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    for prefix in ["", "a", "ab", "abc"] {
        assert!(
            e2e::world::holds_canary(&BASE64_STANDARD.encode(format!("{prefix}CANARY-1"))),
            "{prefix:?}"
        );
        assert!(
            !e2e::world::holds_canary(&BASE64_STANDARD.encode(format!("{prefix}CANOPY-1"))),
            "{prefix:?}"
        );
    }
    let mut world = World::start("flux", &[]);
    world.controller.kill();
    assert_contains(&world.controller.all_metrics(), &["flux_sops_releases"]);
}

fn the_health_port_does_not_wait_for_helm() {
    let stuck = scratch("helm").join("helm");
    write_file(&stuck, "#!/bin/sh\nexec sleep 600\n");
    std::fs::set_permissions(&stuck, PermissionsExt::from_mode(0o755)).unwrap();
    let flag = format!("--helm={}", stuck.display());
    let mut controller = Controller::new(&ControlPlane::shared().cluster, "helm", &[&flag]);
    controller.spawn();
    wait_until("the health port", || {
        controller.health("healthz") == Some(200)
    });
    assert_eq!(controller.health("readyz"), Some(503));
}
