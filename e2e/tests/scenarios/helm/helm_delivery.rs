//! A release's life in `helm` delivery.

use std::os::unix::fs::PermissionsExt;

use e2e::kubernetes::cluster::{condition, path};
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::{run, scratch, write_file};
use e2e::tenant::{SECRETS, SHOP, with_password};
use e2e::world::World;
use e2e::{Trial, assert_contains, json, skip_if, trials, wait_until};

pub fn trials() -> Vec<Trial> {
    let no_helm_3 = std::env::var_os("FLUX_SOPS_HELM3")
        .is_none()
        .then(|| "set FLUX_SOPS_HELM3".to_owned());
    let mut all = trials![
        life_cycle_with_helm_4,
        two_tenants_have_their_own_keys,
        a_service_account_without_rights_installs_nothing,
        a_killed_helm_leaves_no_pending_release,
        helm_changes_nothing_before_the_attempt_is_recorded,
        helm_gets_values_on_standard_input_only,
        a_release_of_helm_controller_is_refused,
        a_renamed_release_replaces_the_old_one,
        what_someone_does_with_helm_is_undone,
        flux_delivery_can_take_over,
    ];
    all.extend(skip_if(no_helm_3, trials![life_cycle_with_helm_3]));
    all
}

/// The API server refuses this object, after helm has stored the revision.
pub const BREAKS: &str = "{{ if .Values.broken }}\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: broken}\ndata: {'not a key': x}\n{{ end }}\n";
/// No kubelet ever makes this ready, so helm waits.
pub const HANGS: &str = "{{ if .Values.hangs }}\napiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: hangs}\n\
    spec: {storageClassName: none, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}\n{{ end }}\n";

fn life_cycle_with_helm_4() {
    life_cycle(&[]);
}

fn life_cycle_with_helm_3() {
    life_cycle(&[&format!(
        "--helm={}",
        std::env::var("FLUX_SOPS_HELM3").unwrap()
    )]);
}

fn life_cycle(arguments: &[&str]) {
    let world = World::start("helm", arguments);
    let team = world.tenant();
    let flux = |words: &[&str]| {
        run(world
            .cluster()
            .command("flux")
            .args(words)
            .args(["--namespace", &team.namespace]))
    };
    team.write("charts/shop/templates/broken.yaml", BREAKS);

    team.deploy_password(
        "CANARY-1",
        &json!({"upgrade": {"remediation": {"retries": 1}}, "maxHistory": 10}),
    );
    assert_contains(
        &team.wait_for(SHOP, "Ready", "InstallSucceeded"),
        &["Helm install succeeded", "shop@1.0.0+"],
    );
    assert_contains(&flux(&["get", "hr"]), &["True", "Helm install succeeded"]);
    run(world.cluster().command("kubectl").args([
        "wait",
        "hr/shop",
        "--for=condition=Ready",
        "--namespace",
        &team.namespace,
    ]));
    team.wait_for_event("InstallSucceeded");

    team.push_password("CANARY-2");
    team.wait_for_password(SHOP, "CANARY-2");
    assert_eq!(team.revision_states(SHOP), ["superseded", "deployed"]);
    assert_eq!(team.release(SHOP)["status"]["history"][0]["version"], 2);

    // Nothing changed: no helm and no download, whoever asks.
    let work = || {
        (
            world.controller.metric("helm_runs"),
            world.controller.metric("artifact_downloads"),
        )
    };
    let before = work();
    flux(&["reconcile", "hr", SHOP]);
    team.reconcile(&world.controller, SHOP);
    assert_eq!(work(), before);

    team.write_encrypted(SECRETS, &(with_password("CANARY-3") + "broken: true\n"));
    team.push();
    team.wait_for(SHOP, "Stalled", "RetriesExceeded");
    team.wait_for(SHOP, "Remediated", "RollbackSucceeded");
    team.wait_for(SHOP, "Ready", "UpgradeFailed");
    assert_eq!(team.release(SHOP)["status"]["upgradeFailures"], 2);
    assert_eq!(
        team.installed_values(SHOP).unwrap()["db"]["password"],
        "CANARY-2"
    );
    assert_eq!(
        team.revisions(SHOP).len(),
        6,
        "two attempts and two rollbacks"
    );

    flux(&["suspend", "hr", SHOP]);
    team.reconcile(&world.controller, SHOP);
    team.push_password("CANARY-4");
    team.reconcile(&world.controller, SHOP);
    assert_eq!(team.revisions(SHOP).len(), 6);
    team.patch("HelmRelease", SHOP, &json!({"spec": {"suspend": false}}));
    team.wait_for_password(SHOP, "CANARY-4");
    assert!(condition(&team.release(SHOP), "Stalled").is_null());

    flux(&["reconcile", "hr", SHOP, "--force"]);
    wait_until("the forced upgrade", || {
        team.revision_states(SHOP).len() == 8
    });
    team.wait_for_password(SHOP, "CANARY-4");

    team.delete("HelmRelease", SHOP);
    wait_until("the HelmRelease to go", || {
        team.get("HelmRelease", SHOP).is_none()
    });
    assert!(team.revisions(SHOP).is_empty() && team.installed_values(SHOP).is_none());
    assert!(team.get("HelmChart", &team.chart_name(SHOP)).is_none());
}

fn two_tenants_have_their_own_keys() {
    let world = World::start("helm", &[]);
    let (a, b) = (world.tenant(), world.tenant());
    a.deploy_password("CANARY-a", &json!({}));
    b.deploy_password("CANARY-b", &json!({}));
    b.write(SECRETS, a.read(SECRETS));
    b.push();
    assert_contains(
        &b.wait_for(SHOP, "Ready", "DecryptionFailed"),
        &["no key can decrypt", &a.key.recipient],
    );
    assert_eq!(
        b.installed_values(SHOP).unwrap()["db"]["password"],
        "CANARY-b"
    );
}

fn a_service_account_without_rights_installs_nothing() {
    let world = World::start("helm", &["--default-service-account=nobody"]);
    let (team, other) = (world.tenant(), world.tenant());
    team.write_encrypted(SECRETS, &with_password("CANARY"));
    team.deploy(SHOP, &json!({"serviceAccountName": null}));
    assert_contains(
        &team.wait_for(SHOP, "Ready", "APIError"),
        &[":nobody", "forbidden"],
    );
    assert!(team.revisions(SHOP).is_empty());

    // The tenant's own account gets as far as helm, which must act as that account too.
    let intruder = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "intruder", "namespace": other.namespace}});
    team.write("charts/shop/templates/intruder.yaml", intruder.to_string());
    team.push();
    team.deploy(SHOP, &json!({}));
    assert_contains(
        &team.wait_for(SHOP, "Ready", "InstallFailed"),
        &[":deployer", "forbidden"],
    );
    assert!(other.get("Secret", "intruder").is_none());
}

fn a_killed_helm_leaves_no_pending_release() {
    let mut world = World::start("helm", &[]);
    let team = world.tenant();
    team.write("charts/shop/templates/hangs.yaml", HANGS);
    team.deploy_password("CANARY-1", &json!({}));
    team.write_encrypted(SECRETS, &(with_password("CANARY-2") + "hangs: true\n"));
    team.push();
    wait_until("helm to wait", || {
        team.get("PersistentVolumeClaim", "hangs").is_some()
    });
    world.controller.kill();
    assert_eq!(team.revision_states(SHOP), ["deployed", "pending-upgrade"]);

    team.push_password("CANARY-3");
    world.controller.start();
    team.wait_for_password(SHOP, "CANARY-3");
    assert_eq!(
        team.revision_states(SHOP),
        ["superseded", "failed", "deployed"]
    );
    team.wait_for_event("PendingRelease");
}

fn helm_changes_nothing_before_the_attempt_is_recorded() {
    let world = World::start("helm", &[]);
    let team = world.tenant();
    team.deploy_password("CANARY-1", &json!({}));
    // This webhook never answers, so the write fails only after helm could have finished.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let is_start = "object.kind == 'HelmRelease' && object.status.conditions.exists(c, c.message.startsWith('Running'))";
    let webhook = json!({
        "name": "silent.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 4,
        "clientConfig": {"url": format!("https://{}", silent.local_addr().unwrap())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team.namespace}},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["configmaps", "helmreleases/status"]}],
        "matchConditions": [{"name": "start", "expression": format!("request.name == 'probe' || {is_start}")}],
    });
    let kind = "ValidatingWebhookConfiguration";
    world.cluster().apply(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind,
        "metadata": {"name": team.namespace}, "webhooks": [webhook],
    }));
    let probe = team.object("v1", "ConfigMap", "probe", &json!({}));
    let dry_run = path("ConfigMap", &team.namespace, "") + "?dryRun=All";
    wait_until("the webhook", || {
        world.cluster().request("POST", &dry_run, &probe).is_err()
    });

    team.push_password("CANARY-2");
    team.wait_for_message(SHOP, "Ready", "APIError", "silent.example.com");
    assert_eq!(team.revision_states(SHOP), ["deployed"]);
    world.cluster().delete(kind, "", &team.namespace);
    team.wait_for_password(SHOP, "CANARY-2");
}

fn helm_gets_values_on_standard_input_only() {
    // Records what another process on the node could see while helm runs.
    let folder = scratch("spy");
    let (spy, seen) = (folder.join("helm"), folder.join("seen"));
    let script = format!(
        "#!/bin/sh\nlook() {{ echo \"$@\"; env; grep -r CANARY \"$TMPDIR\"; }} >>'{}' </dev/null\nlook \"$@\"\nhelm \"$@\" || exit\nlook\nexit 0\n",
        seen.display()
    );
    write_file(&spy, script);
    std::fs::set_permissions(&spy, std::fs::Permissions::from_mode(0o755)).unwrap();
    let world = World::start("helm", &[&format!("--helm={}", spy.display())]);
    let team = world.tenant();
    team.deploy_password("CANARY-1", &json!({}));
    team.push_password("CANARY-2");
    team.wait_for_password(SHOP, "CANARY-2");
    let seen = std::fs::read_to_string(seen).unwrap();
    assert_contains(
        &seen,
        &[
            "--values=-",
            "--take-ownership",
            "--wait-for-jobs",
            "--force-conflicts",
            "--reset-values",
            "--history-max=5",
        ],
    );
    assert!(!seen.contains("CANARY"), "{seen}");
}

fn a_release_of_helm_controller_is_refused() {
    let mut world = World::new(ControlPlane::shared(), "helm", &[]);
    let team = world.tenant();
    let mut release = team.release_manifest(SHOP, &json!({}));
    release["metadata"]["finalizers"] = json!(["finalizers.fluxcd.io"]);
    world.cluster().apply(&release);
    world.controller.start();
    assert_contains(
        &team.wait_for(SHOP, "ValuesDecrypted", "ControllerConflict"),
        &["helm-controller", "--watch-label-selector"],
    );
    assert!(
        condition(&team.release(SHOP), "Ready").is_null()
            && team.get("HelmChart", &team.chart_name(SHOP)).is_none()
    );
}

fn a_renamed_release_replaces_the_old_one() {
    let world = World::start("helm", &[]);
    let team = world.tenant();
    team.deploy_password("CANARY", &json!({}));

    // The old release stays until the new one can take its place.
    team.apply_release(
        SHOP,
        &json!({"releaseName": "store", "valuesFilesEncrypted": ["missing.yaml"]}),
    );
    team.wait_for(SHOP, "Ready", "FileNotFound");
    team.apply_release(
        SHOP,
        &json!({"releaseName": "store", "values": {"db": {"password": ""}}}),
    );
    team.wait_for_message(SHOP, "Ready", "InstallFailed", "the old release stays");
    assert_eq!(team.revision_states(SHOP), ["deployed"]);

    team.apply_release(SHOP, &json!({"releaseName": "store"}));
    team.wait_for_message(SHOP, "Ready", "InstallSucceeded", "/store.v1");
    assert!(team.revisions(SHOP).is_empty());
    assert_eq!(
        team.installed_values("store").unwrap()["db"]["password"],
        "CANARY"
    );
}

fn what_someone_does_with_helm_is_undone() {
    let world = World::start("helm", &[]);
    let team = world.tenant();
    let helm = |words: &str| {
        run(world
            .cluster()
            .command("helm")
            .current_dir(&team.folder)
            .args(words.split(' '))
            .args(["--namespace", &team.namespace]))
    };
    team.deploy_password("CANARY", &json!({}));

    // A pass that fails early must not make the next take this revision for one of ours that was
    // cut off.
    helm("upgrade shop charts/shop --set=db.password=by-hand");
    team.delete("Secret", "sops-keys");
    team.wait_for(SHOP, "Ready", "KeysInvalid");
    team.set_secret("sops-keys", &json!({"age.agekey": team.key.identity}));
    team.wait_for_password(SHOP, "CANARY");

    helm("uninstall shop --keep-history");
    wait_until("the new install", || {
        team.reconcile(&world.controller, SHOP);
        team.installed_values(SHOP).is_some()
    });
}

fn flux_delivery_can_take_over() {
    let mut world = World::start("helm", &[]);
    let team = world.tenant();
    team.deploy_password(
        "CANARY",
        &json!({"valuesFrom": [{"kind": "Secret", "name": "shop-decrypted-values"}]}),
    );
    world.controller =
        e2e::controller::Controller::new(world.cluster(), "flux", &[&world.stage.selector_flag()]);
    world.controller.start();
    wait_until("the values", || team.published_values(SHOP).is_some());
    team.delete("HelmRelease", SHOP);
    wait_until("the HelmRelease to go", || {
        team.get("HelmRelease", SHOP).is_none()
    });
}
