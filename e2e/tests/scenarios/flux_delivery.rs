//! `flux` delivery on a real API server, without helm-controller.

use e2e::cluster::{condition, secret_entry};
use e2e::process::run;
use e2e::tenant::{SECRETS, SHOP, Tenant, with_password};
use e2e::world::World;
use e2e::{Json, Trial, assert_contains, json, trials, wait_until};

pub fn trials() -> Vec<Trial> {
    trials![
        values_are_published_bound_and_left_alone,
        the_secret_is_restored,
        a_foreign_secret_is_left_alone,
        removing_the_field_cleans_up,
        losing_the_fields_holds_the_release,
        no_label_lifts_the_policies,
        deleting_the_release_removes_the_secret,
        values_past_one_mebibyte_are_refused,
        a_restart_finishes_an_interrupted_publication,
        the_ends_of_the_guarantee_are_reported,
    ]
}

const SECRET: &str = "shop-decrypted-values";

fn token(team: &Tenant) -> Json {
    let release = team.release(SHOP);
    let token = &release["spec"]["valuesBinding"]["token"];
    assert_eq!(token, &release["status"]["encryptedValues"]["token"]);
    assert_eq!(token, &team.get("Secret", SECRET).unwrap()["metadata"]["annotations"]["flux-sops/token"]);
    token.clone()
}

fn values_are_published_bound_and_left_alone() {
    let mut world = World::start("flux", &[]);
    let team = world.tenant();
    let changes = json!({"interval": "1s", "valuesFrom": [{"kind": "ConfigMap", "name": "more", "optional": true}]});
    let mut bystander = team.release_manifest("bystander", &json!({"valuesFilesEncrypted": null, "decryption": null}));
    bystander = world.cluster().apply(&bystander);
    team.deploy_password("CANARY-1", &changes);
    let (release, first_token) = (team.release(SHOP), token(&team));
    assert_eq!(release["spec"]["valuesFrom"][0], json!({"kind": "Secret", "name": SECRET}));
    assert_eq!(
        team.get("Secret", SECRET).unwrap()["metadata"]["ownerReferences"][0]["uid"],
        release["metadata"]["uid"]
    );
    assert_eq!(condition(&release, "Ready")["status"], "Unknown", "only helm-controller knows that it is ready");
    let table = run(world.cluster().command("kubectl").args(["get", "hr", "--namespace", &team.namespace]));
    assert_contains(&table, &["VALUESDECRYPTED", "decrypted 1 file for chart revision 1.0.0+"]);

    // Neither passes, nor a restart, nor a GitOps re-apply write anything.
    let versions = || {
        [team.release(SHOP), team.get("Secret", SECRET).unwrap()]
            .map(|object| object["metadata"]["resourceVersion"].clone())
    };
    let before = versions();
    world.controller.start();
    wait_until("three passes", || world.controller.reconciliations() >= 3);
    assert_eq!((versions(), world.controller.metric("artifact_downloads")), (before, 0));
    let reapplied = team.apply_release(SHOP, &changes);
    assert_eq!(
        (&reapplied["spec"], &reapplied["metadata"]["generation"]),
        (&release["spec"], &release["metadata"]["generation"])
    );

    // New ciphertext of the same values rebinds the chart, and leaves the Secret as it is.
    team.push_password("CANARY-1");
    wait_until("the new chart", || team.release(SHOP)["spec"]["valuesBinding"] != release["spec"]["valuesBinding"]);
    assert_eq!(token(&team), first_token);
    team.push_password("CANARY-2");
    team.wait_for_password(SHOP, "CANARY-2");
    assert_ne!(token(&team), first_token);
    assert_eq!(team.release("bystander"), bystander);
}

fn the_secret_is_restored() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    team.deploy_password("CANARY", &json!({}));
    let tamperings: [&dyn Fn(); 3] = [
        &|| drop(team.patch("Secret", SECRET, &json!({"stringData": {"values.yaml": "db: {password: edited}"}}))),
        &|| drop(team.patch("Secret", SECRET, &json!({"stringData": {"values.yaml": "{}"}, "immutable": true}))),
        &|| team.delete("Secret", SECRET),
    ];
    for tamper in tamperings {
        let old = token(&team);
        tamper();
        wait_until("a new binding", || team.release(SHOP)["spec"]["valuesBinding"]["token"] != old);
        team.wait_for_password(SHOP, "CANARY");
        assert_ne!(token(&team), old);
    }
}

fn a_foreign_secret_is_left_alone() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    team.set_secret(SECRET, &json!({"values.yaml": "theirs: true"}));
    let theirs = team.get("Secret", SECRET);
    team.write_encrypted(SECRETS, &with_password("CANARY"));
    team.deploy(SHOP, &json!({}));
    assert_contains(&team.wait_for(SHOP, "ValuesDecrypted", "SecretConflict"), &[SECRET, "not owned"]);
    team.wait_for_event("SecretConflict");
    assert!(team.release(SHOP)["spec"]["valuesBinding"].is_null());

    team.apply_release(SHOP, &json!({"valuesFilesEncrypted": null, "valuesFrom": []}));
    wait_until("the clean-up", || team.release(SHOP)["status"]["encryptedValues"].is_null());
    assert_eq!(team.get("Secret", SECRET), theirs);
    team.apply_release(SHOP, &json!({}));
    team.delete("Secret", SECRET);
    team.wait_for_password(SHOP, "CANARY");
}

fn removing_the_field_cleans_up() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    let theirs = json!([{"kind": "ConfigMap", "name": "more", "optional": true}]);
    team.deploy_password("CANARY", &json!({"valuesFrom": theirs}));
    team.apply_release(SHOP, &json!({"valuesFilesEncrypted": null, "decryption": null, "valuesFrom": theirs}));
    wait_until("the clean-up", || team.release(SHOP)["status"]["encryptedValues"].is_null());
    let release = team.release(SHOP);
    assert_eq!((&release["spec"]["valuesFrom"], &release["spec"]["valuesBinding"]), (&theirs, &Json::Null));
    assert!(condition(&release, "ValuesDecrypted").is_null() && team.get("Secret", SECRET).is_none());
}

fn losing_the_fields_holds_the_release() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    let entries = json!([{"kind": "Secret", "name": SECRET}]);
    team.deploy_password("CANARY", &json!({"valuesFrom": entries}));
    team.apply_release(SHOP, &json!({"valuesFilesEncrypted": null, "decryption": null, "valuesFrom": entries}));
    assert_contains(&team.wait_for(SHOP, "Ready", "InvalidField"), &["valuesFilesEncrypted", SECRET]);
    assert_eq!(team.release(SHOP)["spec"]["valuesFrom"], entries);
    assert_eq!(team.published_values(SHOP).unwrap()["db"]["password"], "CANARY");
    assert_contains(&attempt(&team).unwrap_err(), &["held:"]);

    team.apply_release(SHOP, &json!({"valuesFrom": entries}));
    team.wait_for_password(SHOP, "CANARY");
    attempt(&team).unwrap();
}

/// As helm-controller records an attempt with the chart that it would take now.
fn attempt(team: &Tenant) -> Result<Json, String> {
    let chart = team.get("HelmChart", &team.chart_name(SHOP)).unwrap();
    let status = json!({
        "lastAttemptedGeneration": team.release(SHOP)["metadata"]["generation"],
        "lastAttemptedRevision": chart["status"]["artifact"]["revision"],
    });
    team.cluster().patch("HelmRelease", &team.namespace, "shop/status", &json!({"status": status}))
}

fn no_label_lifts_the_policies() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    team.deploy_password("CANARY", &json!({}));
    team.write(SECRETS, "not: encrypted");
    team.push();
    team.wait_for(SHOP, "Ready", "DecryptionFailed");
    team.patch("HelmRelease", SHOP, &json!({"metadata": {"labels": {"flux-sops/delivery": "helm"}}}));
    assert_contains(&attempt(&team).unwrap_err(), &["held:"]);
    let optional = json!({"spec": {"valuesFrom": [{"kind": "Secret", "name": SECRET, "optional": true}]}});
    let refusal = world.cluster().patch("HelmRelease", &team.namespace, SHOP, &optional).unwrap_err();
    assert_contains(&refusal, &["flux-sops-reference"]);
}

fn deleting_the_release_removes_the_secret() {
    let world = World::start("flux", &[]);
    let (team, _collector) = (world.tenant(), world.stage.plane.collect_garbage());
    team.deploy_password("CANARY", &json!({}));
    team.delete("HelmRelease", SHOP);
    wait_until("the Secret to go", || team.get("Secret", SECRET).is_none());
}

fn values_past_one_mebibyte_are_refused() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    let filling = |size: usize| format!("CANARY{}", "x".repeat(size - "db:\n  password: CANARY\n".len()));
    team.deploy_password(&filling(1 << 20), &json!({}));
    team.push_password(&filling((1 << 20) + 1));
    assert_contains(&team.wait_for(SHOP, "ValuesDecrypted", "ValuesError"), &["1048577 bytes", "1 MiB"]);
    assert_eq!(secret_entry(&team.get("Secret", SECRET).unwrap(), "values.yaml").unwrap().len(), 1 << 20);
}

fn a_restart_finishes_an_interrupted_publication() {
    let mut world = World::start("flux", &[]);
    let team = world.tenant();
    team.deploy_password("CANARY-0", &json!({}));
    for steps_done in [1, 2] {
        world.controller.kill();
        let password = format!("CANARY-{steps_done}");
        let interrupted = format!("interrupted-{steps_done}");
        team.push_password(&password);
        team.patch(
            "HelmRelease",
            "shop/status",
            &json!({"status": {"encryptedValues": {"token": interrupted, "observedInputs": null}}}),
        );
        if steps_done == 2 {
            let values = format!("db:\n  password: {password}\n");
            team.patch("Secret", SECRET, &json!({"metadata": {"annotations": {"flux-sops/token": interrupted}}, "stringData": {"values.yaml": values}}));
        }
        let chart = team.get("HelmChart", &team.chart_name(SHOP)).unwrap();
        world.controller.start();
        wait_until("the binding", || {
            team.release(SHOP)["spec"]["valuesBinding"]["chartRevision"] == chart["status"]["artifact"]["revision"]
        });
        team.wait_for_password(SHOP, &password);
        assert_eq!(token(&team), interrupted);
    }
}

fn the_ends_of_the_guarantee_are_reported() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    let publish = |password: &str| {
        team.write_encrypted(SECRETS, &with_password(password));
        team.publish(
            "HelmChart",
            SHOP,
            "1.0.0",
            e2e::sources::package_chart(&team.folder.join("charts/shop"), "1.0.0"),
        );
    };
    let chart = json!({"chart": null, "chartRef": {"kind": "HelmChart", "name": SHOP}});
    publish("CANARY-1");
    team.apply_release(SHOP, &chart);
    team.wait_for_password(SHOP, "CANARY-1");
    publish("CANARY-2");
    team.wait_for_message(SHOP, "ValuesDecrypted", "Decrypted", "content changed under revision 1.0.0");

    // What helm-controller leaves after an uninstall: an attempt, and no history.
    let generation = team.release(SHOP)["metadata"]["generation"].clone();
    let status = json!({"lastAttemptedGeneration": generation, "lastAttemptedRevision": "1.0.0"});
    team.patch("HelmRelease", "shop/status", &json!({"status": status}));
    team.delete("Secret", "sops-keys");
    team.wait_for_message(SHOP, "ValuesDecrypted", "KeysInvalid", "the release is down");
}
