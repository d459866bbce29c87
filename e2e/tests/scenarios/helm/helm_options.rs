//! The fields that `helm` delivery honours, and those that it refuses.

use e2e::kubernetes::cluster::{condition, object_path};
use e2e::process::{Process, run};
use e2e::tenant::{SECRETS, SHOP, with_password};
use e2e::world::World;
use e2e::{Json, Trial, assert_contains, json, trials, wait_until};
use rustix::process::Signal;

use crate::helm::helm_delivery::BREAKS;

pub fn trials() -> Vec<Trial> {
    trials![
        values_are_layered_and_keep_their_types,
        other_fields_stall_by_name,
        a_target_namespace_and_a_dependency,
        tests_run_and_a_failed_install_is_remediated,
        remediation_is_as_in_flux,
        an_install_creates_crds_and_replaces_none,
        an_uninstall_that_another_left_is_unlocked,
        errors_of_helm_are_masked,
        new_ciphertext_of_the_same_values_causes_no_upgrade,
    ]
}

fn values_are_layered_and_keep_their_types() {
    let world = World::start("helm", &[]);
    let team = world.tenant();
    let strings = json!([
        "0123",
        "on",
        "1e3",
        "a,b={c}\\d",
        "-----BEGIN KEY-----\nCANARY\n-----END KEY-----\n"
    ]);
    team.write_encrypted(
        SECRETS,
        &format!(
            "{}strings: {strings}\ngreeting: null\nusers: [{{pw: CANARY}}]\nfrom: file\ninline: file\n",
            with_password("CANARY-1")
        ),
    );
    team.write_encrypted("charts/shop/prod.enc.yaml", &with_password("CANARY-2"));
    team.apply(
        "v1",
        "ConfigMap",
        "more",
        &json!({"data": {"values.yaml": "from: map\ninline: map\nflag: yes\n---\nfrom: ignored"}}),
    );
    team.set_secret("token", &json!({"token": "CANARY-token"}));
    team.deploy(
        SHOP,
        &json!({
            "valuesFilesEncrypted": ["secrets.enc.yaml", "prod.enc.yaml"],
            "valuesFrom": [
                {"kind": "ConfigMap", "name": "more"},
                {"kind": "Secret", "name": "token", "valuesKey": "token", "targetPath": "api.tokens[0]"},
                {"kind": "Secret", "name": "absent", "optional": true},
            ],
            "values": {"inline": "spec", "users": [{"name": "a"}]},
        }),
    );
    team.wait_for_password(SHOP, "CANARY-2");
    let expected = json!({
        "db": {"user": "shop", "password": "CANARY-2"}, "strings": strings, "users": [{"name": "a"}],
        "from": "map", "inline": "spec", "flag": true, "api": {"tokens": ["CANARY-token"]},
    });
    assert_eq!(
        team.installed_values(SHOP).unwrap(),
        expected,
        "null deletes the default greeting"
    );
    assert_contains(&team.wait_for_event("ValuesWarning"), &["inline, users"]);

    team.set_secret("token", &json!({"token": "CANARY-rotated"}));
    wait_until("the new token", || {
        team.installed_values(SHOP).unwrap()["api"]["tokens"][0] == "CANARY-rotated"
    });
    team.delete("ConfigMap", "more");
    assert_contains(
        &team.wait_for(SHOP, "Ready", "ValuesError"),
        &["ConfigMap more", "optional"],
    );
    assert_eq!(team.revisions(SHOP).len(), 2);
}

fn other_fields_stall_by_name() {
    let world = World::start("helm", &[]);
    let team = world.tenant();
    for (changes, named) in [
        (
            json!({"postRenderers": [{"kustomize": {"images": [{"name": "a"}]}}]}),
            "spec.postRenderers",
        ),
        (
            json!({"driftDetection": {"mode": "enabled"}}),
            "spec.driftDetection.mode",
        ),
        (
            json!({"upgrade": {"crds": "CreateReplace"}}),
            "spec.upgrade.crds",
        ),
        (
            json!({"kubeConfig": {"secretRef": {"name": "remote"}}}),
            "spec.kubeConfig",
        ),
        (
            json!({"dependsOn": [{"name": "a", "readyExpr": "true"}]}),
            "spec.dependsOn.readyExpr",
        ),
        (
            json!({"targetNamespace": "elsewhere"}),
            "storageNamespace: elsewhere",
        ),
    ] {
        team.apply_release(SHOP, &changes);
        assert_contains(
            &team.wait_for(SHOP, "Stalled", "UnsupportedField"),
            &[named],
        );
    }
    assert!(team.revisions(SHOP).is_empty());
}

fn a_target_namespace_and_a_dependency() {
    let world = World::start("helm", &["--requeue-dependency=200ms"]);
    let (team, target) = (world.tenant(), world.tenant());
    target.apply(
        "rbac.authorization.k8s.io/v1",
        "RoleBinding",
        "guest",
        &json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": "deployer", "namespace": team.namespace}],
        }),
    );
    team.write_encrypted(SECRETS, &with_password("CANARY"));
    team.deploy("web", &json!({"targetNamespace": target.namespace, "storageNamespace": target.namespace, "dependsOn": [{"name": SHOP}]}));
    team.wait_for("web", "Ready", "DependencyNotReady");
    // As in Flux, createNamespace does nothing without a target; this account may not create one.
    team.deploy(SHOP, &json!({"install": {"createNamespace": true}}));
    team.wait_for("web", "Ready", "InstallSucceeded");
    team.patch("HelmRelease", SHOP, &json!({"spec": {"suspend": true}}));
    team.push_password("CANARY-2");
    team.wait_for("web", "Ready", "UpgradeSucceeded");
    assert_eq!(
        target
            .installed_values(&format!("{}-web", target.namespace))
            .unwrap()["db"]["password"],
        "CANARY-2"
    );
}

fn tests_run_and_a_failed_install_is_remediated() {
    let world = World::start("helm", &[]);
    let team = world.tenant();
    let hook = |name: &str, key: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "annotations": {"helm.sh/hook": "test"}}, "data": {key: "x"}});
    team.write(
        "charts/shop/templates/tests.yaml",
        format!(
            "{}\n---\n{}",
            hook("passes", "key"),
            hook("fails", "not a key")
        ),
    );
    team.write("charts/shop/templates/broken.yaml", BREAKS);
    team.write_encrypted(SECRETS, &with_password("CANARY"));

    let remediation = json!({"remediation": {"retries": 1, "remediateLastFailure": true}});
    team.deploy(
        SHOP,
        &json!({"values": {"broken": true}, "install": remediation}),
    );
    team.wait_for(SHOP, "Stalled", "RetriesExceeded");
    team.wait_for(SHOP, "Remediated", "UninstallSucceeded");
    assert_eq!(
        (
            team.release(SHOP)["status"]["installFailures"].as_i64(),
            team.revisions(SHOP).len()
        ),
        (Some(2), 0)
    );

    team.apply_release(SHOP, &json!({"test": {"enable": true}}));
    team.wait_for(SHOP, "Ready", "TestFailed");
    team.wait_for(SHOP, "Stalled", "RetriesExceeded");
    team.apply_release(
        SHOP,
        &json!({"test": {"enable": true, "filters": [{"name": "fails", "exclude": true}]}}),
    );
    team.wait_for(SHOP, "Ready", "TestSucceeded");
    assert!(team.get("ConfigMap", "passes").is_some());

    team.apply_release(
        SHOP,
        &json!({"test": {"enable": true, "ignoreFailures": true}, "values": {"greeting": "new"}}),
    );
    team.wait_for(SHOP, "Ready", "UpgradeSucceeded");
    assert_eq!(
        condition(&team.release(SHOP), "TestSuccess")["status"],
        "False"
    );
    assert_eq!(team.revisions(SHOP).len(), 2);
}

fn an_install_creates_crds_and_replaces_none() {
    let world = World::start("helm", &[]);
    let team = world.tenant();
    let crd = |kind: &str, description: &str| {
        let group = format!("{}.example.com", team.namespace);
        let schema = json!({"openAPIV3Schema": {"type": "object", "description": description}});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{kind}s.{group}")},
            "spec": {
                "group": group, "scope": "Cluster", "names": {"kind": kind, "plural": format!("{kind}s")},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        })
    };
    world.cluster().apply(&crd("shared", "newer"));
    world.cluster().apply(&json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": team.namespace},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "deployer", "namespace": team.namespace}],
    }));
    let subchart = "charts/shop/charts/operator";
    team.write(
        &format!("{subchart}/Chart.yaml"),
        "{apiVersion: v2, name: operator, version: 1.0.0}",
    );
    for kind in ["shared", "own"] {
        team.write(
            &format!("{subchart}/crds/{kind}.yaml"),
            crd(kind, "older").to_string(),
        );
    }
    team.deploy_password("CANARY", &json!({}));
    for (kind, description) in [("shared", "newer"), ("own", "older")] {
        let expected = crd(kind, description);
        let found = world
            .cluster()
            .request("GET", &object_path(&expected), &Json::Null);
        assert_eq!(
            found.unwrap()["spec"]["versions"],
            expected["spec"]["versions"]
        );
    }
}

fn an_uninstall_that_another_left_is_unlocked() {
    let world = World::start("helm", &[]);
    let team = world.tenant();
    let helm = |words: &str| {
        let mut helm = world.cluster().command("helm");
        helm.current_dir(&team.folder)
            .args(words.split(' '))
            .args(["--namespace", &team.namespace]);
        helm
    };
    let hook = json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "hangs", "annotations": {"helm.sh/hook": "pre-delete"}},
        "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}}},
    });
    team.write("charts/shop/templates/hook.yaml", hook.to_string());
    run(&mut helm(
        "install shop charts/shop --set db.password=by-hand",
    ));
    let uninstall = Process::start(&mut helm("uninstall shop"), &team.folder.join("log"));
    wait_until("the hook", || {
        team.revision_states(SHOP) == ["uninstalling"]
    });
    uninstall.signal(Signal::KILL);

    team.deploy_password("CANARY", &json!({}));
    assert_contains(
        &team.wait_for_event("PendingRelease"),
        &["left uninstalling"],
    );
}

fn errors_of_helm_are_masked() {
    let world = World::start("helm", &[]);
    let team = world.tenant();
    team.deploy_password("CANARY-1", &json!({}));
    let failure = |file: &str, content: &str, reason: &str, part: &str| {
        team.write(file, content);
        team.push_password("CANARY \"quoted\"\nsecond-line");
        let message = team.wait_for_message(SHOP, "Ready", reason, part);
        assert!(
            !message.contains("CANARY")
                && !message.contains("second-line")
                && !message.contains("Q0FOQV"),
            "{message}"
        );
        std::fs::remove_file(team.folder.join(file)).unwrap();
        message
    };
    let fails = r#"{{ fail (printf "raw %s encoded %s end" .Values.db.password (b64enc .Values.db.password)) }}"#;
    assert_contains(
        &failure(
            "charts/shop/templates/fails.yaml",
            fails,
            "UpgradeFailed",
            "fails.yaml",
        ),
        &["raw *** encoded *** end"],
    );
    let schema =
        json!({"properties": {"db": {"properties": {"password": {"pattern": "^[0-9]+$"}}}}});
    assert_contains(
        &failure(
            "charts/shop/values.schema.json",
            &schema.to_string(),
            "UpgradeFailed",
            "schema",
        ),
        &["***"],
    );
    failure(
        "charts/shop/values.schema.json",
        r#"{"$ref": "file:///etc/hostname"}"#,
        "ValuesError",
        "$ref",
    );
    assert_eq!(team.revision_states(SHOP), ["deployed"]);
}

fn new_ciphertext_of_the_same_values_causes_no_upgrade() {
    let world = World::start("helm", &[]);
    let team = world.tenant();
    team.write_encrypted(SECRETS, &with_password("CANARY-1"));
    let changes = json!({
        "chart": {"spec": {"reconcileStrategy": "ChartVersion"}},
        "valuesFilesSourceRef": {"kind": "GitRepository", "name": SHOP},
        "valuesFilesEncrypted": [SECRETS],
    });
    team.deploy_password("CANARY-1", &changes);
    let revision = || team.release(SHOP)["status"]["encryptedValues"]["revision"].clone();
    let before = revision();
    team.push_password("CANARY-1");
    wait_until("the new commit", || revision() != before);
    assert_eq!(team.revisions(SHOP).len(), 1);

    team.push_password("CANARY-2");
    team.wait_for_password(SHOP, "CANARY-2");
    assert_eq!(team.revisions(SHOP).len(), 2);
}

fn remediation_is_as_in_flux() {
    let world = World::start("helm", &[]);
    let team = world.tenant();
    let hook = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: test, annotations: {helm.sh/hook: test}}\ndata: {'{{ .Values.greeting }}': x}";
    team.write("charts/shop/templates/test.yaml", hook);
    team.write("charts/shop/templates/broken.yaml", BREAKS);
    let tested =
        |values, upgrade| json!({"test": {"enable": true}, "values": values, "upgrade": upgrade});
    team.deploy_password("CANARY", &tested(json!({}), json!({})));
    team.apply_release(SHOP, &tested(json!({"greeting": "not a key"}), json!({})));
    team.wait_for(SHOP, "Stalled", "RetriesExceeded");

    // The rollback passes over the revision that failed its test. `force` leaves the release
    // server-side.
    team.apply_release(
        SHOP,
        &tested(
            json!({"broken": true}),
            json!({"force": true, "remediation": {"remediateLastFailure": true}}),
        ),
    );
    team.wait_for(SHOP, "Remediated", "RollbackSucceeded");
    assert_eq!(team.installed_values(SHOP).unwrap()["greeting"], "hello");
    assert_eq!(team.revisions(SHOP)[2]["apply_method"], "ssa");

    // An upgrade that is remedied by an uninstall is followed by an install.
    team.write(
        "charts/shop/templates/broken.yaml",
        BREAKS.replace(".Values.broken", "and .Values.broken .Release.IsUpgrade"),
    );
    team.apply_release(
        SHOP,
        &json!({"upgrade": {"remediation": {"remediateLastFailure": true, "strategy": "uninstall"}}}),
    );
    team.write_encrypted(SECRETS, &(with_password("CANARY-2") + "broken: true\n"));
    team.push();
    team.wait_for_password(SHOP, "CANARY-2");
    assert_eq!(team.revision_states(SHOP), ["deployed"]);
}
