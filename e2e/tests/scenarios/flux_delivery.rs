//! `flux` delivery on a real API server, without helm-controller.

use std::sync::Arc;

use e2e::binding::{annotation, is_open};
use e2e::kubernetes::cluster::{condition, path, secret_entry};
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::run;
use e2e::stand_ins::server::Server;
use e2e::tenant::{SECRETS, SHOP, Tenant, move_fields_to_annotation, with_password};
use e2e::world::World;
use e2e::{Json, Trial, assert_contains, json, trials, wait_until};
use parking_lot::Mutex;

pub fn trials() -> Vec<Trial> {
    trials![
        values_are_published_bound_and_left_alone,
        plain_files_are_merged_first_and_need_no_key,
        the_secret_is_restored,
        a_foreign_secret_is_left_alone,
        removing_the_field_cleans_up,
        losing_the_fields_holds_the_release,
        no_label_lifts_the_policies,
        the_annotation_works_on_flux_as_it_comes,
        a_missing_source_or_a_namespace_that_goes_sends_no_alert,
        deleting_the_release_removes_the_secret,
        values_past_one_mebibyte_are_refused,
        a_restart_finishes_an_interrupted_publication,
        the_ends_of_the_guarantee_are_reported,
    ]
}

const SECRET: &str = "shop-decrypted-values";

fn token(team: &Tenant) -> Json {
    annotation(&team.release(SHOP), "token").clone()
}

fn values_are_published_bound_and_left_alone() {
    let mut world = World::start("flux", &[]);
    let team = world.tenant();
    let changes = json!({"interval": "1s", "valuesFrom": [{"kind": "ConfigMap", "name": "more", "optional": true}]});
    let mut bystander = team.release_manifest(
        "bystander",
        &json!({"valuesFilesEncrypted": null, "decryption": null}),
    );
    bystander = world.cluster().apply(&bystander);
    team.deploy_password("CANARY-1", &changes);
    let (release, secret) = (team.release(SHOP), team.get("Secret", SECRET));
    assert_eq!(
        release["spec"]["valuesFrom"][0],
        json!({"kind": "Secret", "name": SECRET})
    );
    assert_eq!(
        team.get("Secret", SECRET).unwrap()["metadata"]["ownerReferences"][0]["uid"],
        release["metadata"]["uid"]
    );
    assert_eq!(
        condition(&release, "Ready")["status"],
        "Unknown",
        "only helm-controller knows that it is ready"
    );
    let table =
        run(world
            .cluster()
            .command("kubectl")
            .args(["get", "hr", "--namespace", &team.namespace]));
    assert_contains(
        &table,
        &[
            "VALUESDECRYPTED",
            "decrypted 1 file for chart revision 1.0.0+",
        ],
    );

    // Neither passes, nor a restart, nor a GitOps re-apply write anything.
    let versions = || {
        [team.release(SHOP), team.get("Secret", SECRET).unwrap()]
            .map(|object| object["metadata"]["resourceVersion"].clone())
    };
    let before = versions();
    world.controller.start();
    wait_until("three passes", || world.controller.reconciliations() >= 3);
    assert_eq!(
        (versions(), world.controller.metric("artifact_downloads")),
        (before, 0)
    );
    let reapplied = team.apply_release(SHOP, &changes);
    assert_eq!(
        (&reapplied["spec"], &reapplied["metadata"]["generation"]),
        (&release["spec"], &release["metadata"]["generation"])
    );

    // New ciphertext of the same values rebinds the chart, and leaves the Secret as it is.
    team.push_password("CANARY-1");
    wait_until("the new chart", || {
        token(&team) != *annotation(&release, "token")
    });
    assert_eq!(team.get("Secret", SECRET), secret);
    team.push_password("CANARY-2");
    team.wait_for_password(SHOP, "CANARY-2");
    assert_eq!(
        team.release(SHOP)["metadata"]["generation"],
        release["metadata"]["generation"]
    );
    assert_eq!(team.release("bystander"), bystander);
}

fn plain_files_are_merged_first_and_need_no_key() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    team.write(
        "charts/shop/plain.yaml",
        "db: {user: ann, password: weaker}\nsize: 1\n",
    );
    team.deploy_password(
        "CANARY-1",
        &json!({"valuesFilesPlain": ["plain.yaml"], "values": {"size": 2}}),
    );
    let both = json!({"db": {"user": "ann", "password": "CANARY-1"}, "size": 1});
    assert_eq!(team.published_values(SHOP), Some(both));

    let mut alone = json!({"valuesFilesPlain": ["plain.yaml"], "valuesFilesEncrypted": null, "decryption": null});
    team.deploy("alone", &alone);
    team.wait_for_password("alone", "weaker");
    team.write("charts/shop/plain.yaml", with_password("later"));
    team.push();
    team.wait_for_password("alone", "later");
    assert_eq!(team.warnings(), [""; 0]);

    alone["valuesFilesPlain"] = json!(["secrets.enc.yaml"]);
    team.apply_release("alone", &alone);
    team.wait_for_message(
        "alone",
        "ValuesDecrypted",
        "DecryptionFailed",
        "list it in valuesFilesEncrypted",
    );
    assert_eq!(
        team.published_values("alone").unwrap()["db"]["password"],
        "later"
    );
}

fn the_secret_is_restored() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    team.deploy_password("CANARY", &json!({}));
    let tamperings: [&dyn Fn(); 3] = [
        &|| {
            drop(team.patch(
                "Secret",
                SECRET,
                &json!({"stringData": {"values.yaml": "db: {password: edited}"}}),
            ))
        },
        &|| {
            drop(team.patch(
                "Secret",
                SECRET,
                &json!({"stringData": {"values.yaml": "{}"}, "immutable": true}),
            ))
        },
        &|| team.delete("Secret", SECRET),
    ];
    for tamper in tamperings {
        let old = token(&team);
        tamper();
        wait_until("a new binding", || {
            *e2e::binding::annotation(&team.release(SHOP), "token") != old
        });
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
    assert_contains(
        &team.wait_for(SHOP, "ValuesDecrypted", "SecretConflict"),
        &[SECRET, "not owned"],
    );
    team.wait_for_event("SecretConflict");
    assert!(!is_open(&team.release(SHOP)));

    team.apply_release(
        SHOP,
        &json!({"valuesFilesEncrypted": null, "valuesFrom": []}),
    );
    wait_until("the clean-up", || {
        condition(&team.release(SHOP), "ValuesDecrypted").is_null()
    });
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
    team.apply_release(
        SHOP,
        &json!({"valuesFilesEncrypted": null, "decryption": null, "valuesFrom": theirs}),
    );
    wait_until("the clean-up", || token(&team).is_null());
    let release = team.release(SHOP);
    assert_eq!(
        (
            &release["spec"]["valuesFrom"],
            &release["status"]["encryptedValues"]
        ),
        (&theirs, &Json::Null)
    );
    assert!(
        condition(&release, "ValuesDecrypted").is_null() && team.get("Secret", SECRET).is_none()
    );
}

fn losing_the_fields_holds_the_release() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    let entries = json!([{"kind": "Secret", "name": SECRET}]);
    team.deploy_password("CANARY", &json!({"valuesFrom": entries}));
    team.apply_release(
        SHOP,
        &json!({"valuesFilesEncrypted": null, "decryption": null, "valuesFrom": entries}),
    );
    assert_contains(
        &team.wait_for(SHOP, "Ready", "InvalidField"),
        &["valuesFilesEncrypted", SECRET],
    );
    assert_eq!(team.release(SHOP)["spec"]["valuesFrom"], entries);
    assert_eq!(
        team.published_values(SHOP).unwrap()["db"]["password"],
        "CANARY"
    );
    assert_contains(&attempt(&team).unwrap_err(), &["held:"]);

    team.apply_release(SHOP, &json!({"valuesFrom": entries}));
    team.wait_for_password(SHOP, "CANARY");
    attempt(&team).unwrap();
}

/// As helm-controller records an attempt with the chart that it would take now.
fn attempt(team: &Tenant) -> Result<Json, String> {
    let chart = team.get("HelmChart", &team.chart_name(SHOP)).unwrap();
    team.try_attempt(SHOP, &chart["status"]["artifact"]["revision"])
}

fn no_label_lifts_the_policies() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    team.deploy_password("CANARY", &json!({}));
    team.write(SECRETS, "not: encrypted");
    team.push();
    team.wait_for(SHOP, "Ready", "DecryptionFailed");
    team.patch(
        "HelmRelease",
        SHOP,
        &json!({"metadata": {"labels": {"flux-sops/delivery": "helm"}}}),
    );
    assert_contains(&attempt(&team).unwrap_err(), &["held:"]);
    let optional =
        json!({"spec": {"valuesFrom": [{"kind": "Secret", "name": SECRET, "optional": true}]}});
    let refusal = world
        .cluster()
        .patch("HelmRelease", &team.namespace, SHOP, &optional)
        .unwrap_err();
    assert_contains(&refusal, &["flux-sops-reference"]);
}

fn the_annotation_works_on_flux_as_it_comes() {
    for delivery in ["flux", "helm"] {
        let mut world = World::new(ControlPlane::shared_unpatched(), delivery, &[]);
        world.controller.start();
        assert_eq!(world.controller.metric("setup_problems"), 0);
        let team = world.tenant();
        team.write_encrypted(SECRETS, &with_password("CANARY-1"));
        team.write_encrypted("charts/shop/other.enc.yaml", &with_password("CANARY-2"));
        team.commit();
        let annotated = |changes: Json| {
            let mut release = team.release_manifest(SHOP, &changes);
            move_fields_to_annotation(&mut release);
            release
        };
        assert_contains(
            &world
                .cluster()
                .try_apply(&annotated(json!({})))
                .unwrap_err(),
            &["403", SECRET],
        );
        let mut release = annotated(json!({"valuesFrom": [{"kind": "Secret", "name": SECRET}]}));
        team.build(&team.helm_chart(&world.cluster().apply(&release)));
        team.wait_for_password(SHOP, "CANARY-1");
        team.reconcile(&world.controller, SHOP);
        let settled = team.release(SHOP);
        world.controller.start();
        wait_until("a pass", || world.controller.reconciliations() > 0);
        assert_eq!(team.release(SHOP), settled);

        let fields = annotation(&release, "values").as_str().unwrap().to_owned();
        let mut write = |fields: String| {
            release["metadata"]["annotations"]["flux-sops/values"] = fields.into();
            world.cluster().apply(&release);
        };
        write(fields.replace("secretRef", "secret"));
        team.wait_for_message(
            SHOP,
            "Ready",
            "InvalidField",
            "unknown field decryption.secret",
        );
        write(fields.replace("secrets.enc", "other.enc"));
        team.wait_for_password(SHOP, "CANARY-2");
    }
}

fn a_missing_source_or_a_namespace_that_goes_sends_no_alert() {
    let received = Arc::<Mutex<Vec<Json>>>::default();
    let sink = received.clone();
    let record = move |axum::Json(event): axum::Json<Json>| async move {
        sink.lock().push(event["severity"].clone())
    };
    let notifications = Server::start(axum::Router::new().fallback(record));
    let world = World::start("flux", &[&format!("--events-addr={}/", notifications.url)]);
    let team = world.tenant();
    let files = json!({"valuesFilesSourceRef": {"kind": "GitRepository", "name": SHOP}, "valuesFilesEncrypted": [SECRETS]});
    let chart = team.helm_chart(&team.apply_release(SHOP, &files));
    let mut starting = e2e::stand_ins::sources::ready(false, "no artifact available");
    starting[0]["reason"] = "NoSourceArtifact".into();
    team.patch(
        "HelmChart",
        &format!("{}/status", team.chart_name(SHOP)),
        &json!({"status": {"conditions": starting}}),
    );
    team.wait_for(SHOP, "Ready", "SourceNotReady");
    team.reconcile(&world.controller, SHOP);
    team.write_encrypted(SECRETS, &with_password("CANARY"));
    team.commit();
    team.reconcile(&world.controller, SHOP);
    team.build(&chart);
    team.wait_for_password(SHOP, "CANARY");
    // It would be dropped too, if the namespace went first.
    wait_until("the first notification", || !received.lock().is_empty());

    world.cluster().delete("Namespace", "", &team.namespace);
    let probe = team.object("v1", "ConfigMap", "probe", &json!({}));
    wait_until("the namespace to refuse objects", || {
        world
            .cluster()
            .request(
                "POST",
                &(path("ConfigMap", &team.namespace, "") + "?dryRun=All"),
                &probe,
            )
            .is_err()
    });
    team.delete("Secret", "sops-keys");
    team.wait_for(SHOP, "Ready", "KeysInvalid");
    // Its Event is the last to be sent.
    world.tenant().deploy_password("CANARY", &json!({}));
    wait_until("both notifications", || received.lock().len() >= 2);
    assert_eq!(*received.lock(), ["info", "info"]);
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
    let filling = |size: usize| {
        format!(
            "CANARY{}",
            "x".repeat(size - "db:\n  password: CANARY\n".len())
        )
    };
    team.deploy_password(&filling(1 << 20), &json!({}));
    team.push_password(&filling((1 << 20) + 1));
    assert_contains(
        &team.wait_for(SHOP, "ValuesDecrypted", "ValuesError"),
        &["1048577 bytes", "1 MiB"],
    );
    assert_eq!(
        secret_entry(&team.get("Secret", SECRET).unwrap(), "values.yaml")
            .unwrap()
            .len(),
        1 << 20
    );
}

fn a_restart_finishes_an_interrupted_publication() {
    let mut world = World::start("flux", &[]);
    let team = world.tenant();
    team.deploy_password("CANARY-0", &json!({}));
    for steps_done in [1, 2] {
        world.controller.kill();
        let password = format!("CANARY-{steps_done}");
        team.patch(
            "HelmRelease",
            SHOP,
            &json!({"metadata": {"annotations": {"flux-sops/bound-chart": null}}}),
        );
        if steps_done == 2 {
            team.patch(
                "Secret",
                SECRET,
                &json!({"stringData": {"values.yaml": "db: {password: of-a-lost-commit}"}}),
            );
        }
        team.push_password(&password);
        world.controller.start();
        team.wait_for_password(SHOP, &password);
        attempt(&team).unwrap();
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
            e2e::stand_ins::sources::package_chart(&team.folder.join("charts/shop"), "1.0.0"),
        );
    };
    let chart = json!({"chart": null, "chartRef": {"kind": "HelmChart", "name": SHOP}});
    publish("CANARY-1");
    team.apply_release(SHOP, &chart);
    team.wait_for_password(SHOP, "CANARY-1");
    publish("CANARY-2");
    team.wait_for_message(
        SHOP,
        "ValuesDecrypted",
        "Decrypted",
        "content changed under revision 1.0.0",
    );

    // What helm-controller leaves after an uninstall: an attempt, and no history.
    let generation = team.release(SHOP)["metadata"]["generation"].clone();
    let status = json!({"lastAttemptedGeneration": generation, "lastAttemptedRevision": "1.0.0"});
    team.force_status(SHOP, &status);
    team.delete("Secret", "sops-keys");
    team.wait_for_message(
        SHOP,
        "ValuesDecrypted",
        "KeysInvalid",
        "the release is down",
    );
}
