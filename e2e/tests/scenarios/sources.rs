//! Every kind of source and every spelling of a path gives the same values.

use e2e::binding::is_open;
use e2e::stand_ins::gate::attempt_with;
use e2e::stand_ins::sources::{archive_folder, built, package_chart, ready, set_artifact, sha256};
use e2e::tenant::{SECRETS, SHOP, with_password};
use e2e::world::World;
use e2e::{Trial, assert_contains, json, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        every_kind_in_helm_delivery,
        every_kind_in_flux_delivery,
        a_chart_version_strategy_draws_a_warning,
        values_wait_for_the_chart_of_their_commit,
        values_wait_for_the_artifact_of_a_finished_build,
        the_version_in_chart_yaml_is_bound_whatever_the_revision,
        sources_of_other_namespaces_can_be_forbidden,
    ]
}

fn every_kind_in_helm_delivery() {
    every_kind("helm");
}

fn every_kind_in_flux_delivery() {
    every_kind("flux");
}

fn every_kind(delivery: &'static str) {
    let world = World::start(delivery, &[]);
    let team = world.tenant();
    team.write_encrypted(SECRETS, &with_password("CANARY-chart"));
    team.write_encrypted("envs/prod.enc.yaml", &with_password("CANARY-source"));
    let chart = package_chart(&team.folder.join("charts/shop"), "1.0.0");
    let digest = format!("sha256:{}", sha256(&chart));
    let mut expected = Vec::new();

    for (name, path) in [
        ("plain", "secrets.enc.yaml"),
        ("dotted", "./secrets.enc.yaml"),
        ("from-root", SECRETS),
    ] {
        team.deploy(name, &json!({"valuesFilesEncrypted": [path]}));
        expected.push((name.to_owned(), "CANARY-chart"));
    }
    for (kind, path) in [("Bucket", SECRETS), ("HelmRepository", "secrets.enc.yaml")] {
        let changes = json!({"chart": {"spec": {"sourceRef": {"kind": kind}}}, "valuesFilesEncrypted": [path]});
        team.deploy(&kind.to_lowercase(), &changes);
        expected.push((kind.to_lowercase(), "CANARY-chart"));
    }
    for (kind, revision) in [
        ("HelmChart", "1.0.0".into()),
        ("OCIRepository", format!("1.0.0@{digest}")),
        ("ExternalArtifact", digest.clone()),
    ] {
        team.publish(kind, "packaged", &revision, chart.clone());
        team.apply_release(
            &kind.to_lowercase(),
            &json!({"chart": null, "chartRef": {"kind": kind, "name": "packaged"}}),
        );
        expected.push((kind.to_lowercase(), "CANARY-chart"));
    }
    for kind in [
        "GitRepository",
        "Bucket",
        "OCIRepository",
        "ExternalArtifact",
    ] {
        let name = format!("files-{}", kind.to_lowercase());
        team.publish(kind, "files", &digest, archive_folder(&team.folder));
        team.apply_release(
            &name,
            &json!({
                "chart": null,
                "chartRef": {"kind": "HelmChart", "name": "packaged"},
                "valuesFilesSourceRef": {"kind": kind, "name": "files"},
                "valuesFilesEncrypted": ["envs/prod.enc.yaml"],
            }),
        );
        expected.push((name, "CANARY-source"));
    }
    for (name, password) in &expected {
        team.wait_for_password(name, password);
    }
    if delivery == "flux" {
        // The gate admits each kind's attempt in the form that helm-controller records it, and no
        // other.
        for (name, attempted_digest) in [
            ("helmchart", ""),
            ("ocirepository", &*digest),
            ("externalartifact", &*digest),
            ("files-bucket", ""),
        ] {
            let attempt = |revision: &str, digest: &str| {
                let mut status = attempt_with(&team.release(name), &json!(revision), "sha256:any");
                status["lastAttemptedRevisionDigest"] = digest.into();
                team.try_status(name, &status)
            };
            let other_digest = attempted_digest.replace("sha256:", "sha256:0");
            assert_contains(
                &attempt("1.0.1", &other_digest).unwrap_err(),
                &["this chart revision"],
            );
            attempt(
                if attempted_digest.is_empty() {
                    "1.0.0"
                } else {
                    "1.0.0+abc"
                },
                attempted_digest,
            )
            .unwrap();
        }
    }
}

fn a_chart_version_strategy_draws_a_warning() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    team.deploy_password(
        "CANARY",
        &json!({"chart": {"spec": {"reconcileStrategy": null}}}),
    );
    for text in [
        team.wait_for_event("ValuesWarning"),
        team.wait_for(SHOP, "ValuesDecrypted", "Decrypted"),
    ] {
        assert_contains(
            &text,
            &["reconcileStrategy: Revision", "valuesFilesSourceRef"],
        );
    }
}

fn values_wait_for_the_chart_of_their_commit() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    let changes = json!({"valuesFilesSourceRef": {"kind": "GitRepository", "name": SHOP}, "valuesFilesEncrypted": [SECRETS]});
    team.deploy_password("CANARY-1", &changes);
    team.write_encrypted(SECRETS, &with_password("CANARY-2"));
    team.commit();
    team.wait_for_message(
        SHOP,
        "ValuesDecrypted",
        "SourceNotReady",
        "to be built from main@sha1:",
    );

    // source-controller notes the commit before it builds, and when the build fails.
    let (chart, commit) = (
        team.get("HelmChart", &team.chart_name(SHOP)).unwrap(),
        team.get("GitRepository", SHOP).unwrap(),
    );
    let observed =
        json!({"observedSourceArtifactRevision": commit["status"]["artifact"]["revision"]});
    set_artifact(
        world.cluster(),
        &chart,
        &chart["status"]["artifact"],
        &observed,
    );
    team.reconcile(&world.controller, SHOP);
    set_artifact(
        world.cluster(),
        &chart,
        &chart["status"]["artifact"],
        &json!({"conditions": ready(false, "the build failed")}),
    );
    team.wait_for_message(
        SHOP,
        "ValuesDecrypted",
        "SourceNotReady",
        "the build failed",
    );
    assert!(!is_open(&team.release(SHOP)));
    assert_eq!(
        team.published_values(SHOP).unwrap()["db"]["password"],
        "CANARY-1"
    );

    team.build(&chart);
    team.wait_for_password(SHOP, "CANARY-2");
}

fn sources_of_other_namespaces_can_be_forbidden() {
    let world = World::start("helm", &["--no-cross-namespace-refs"]);
    let (team, other) = (world.tenant(), world.tenant());
    let elsewhere = json!({"kind": "GitRepository", "name": SHOP, "namespace": other.namespace});
    for changes in [
        json!({"chart": {"spec": {"sourceRef": elsewhere}}}),
        json!({"valuesFilesSourceRef": elsewhere}),
    ] {
        team.apply_release(SHOP, &changes);
        assert_contains(
            &team.wait_for(SHOP, "Stalled", "AccessDenied"),
            &["--no-cross-namespace-refs"],
        );
    }
    assert!(
        world
            .cluster()
            .list("HelmChart", &other.namespace)
            .is_empty()
    );
}

/// source-controller writes a build's conditions, and then its artifact.
fn values_wait_for_the_artifact_of_a_finished_build() {
    let world = World::start("helm", &[]);
    let team = world.tenant();
    let write = |number| {
        team.write_pair(number, |password| {
            team.key.encrypt(&with_password(password))
        })
    };
    write(1);
    let source = json!({"kind": "GitRepository", "name": SHOP});
    let by_version = json!({"spec": {"reconcileStrategy": "ChartVersion"}});
    team.deploy_password(
        "CANARY-1",
        &json!({"chart": by_version, "valuesFilesSourceRef": source, "valuesFilesEncrypted": [SECRETS]}),
    );
    write(2);
    team.write(
        "charts/shop/Chart.yaml",
        team.read("charts/shop/Chart.yaml")
            .replace("1.0.0", "2.0.0"),
    );
    team.commit();
    let (chart, commit) = (
        team.get("HelmChart", &team.chart_name(SHOP)).unwrap(),
        team.get("GitRepository", SHOP).unwrap(),
    );
    let half = json!({"observedSourceArtifactRevision": commit["status"]["artifact"]["revision"], "conditions": built("2.0.0")});
    set_artifact(world.cluster(), &chart, &chart["status"]["artifact"], &half);
    (0..2).for_each(|_| team.reconcile(&world.controller, SHOP));
    team.build(&chart);
    team.wait_for_password(SHOP, "CANARY-2");
    assert_eq!(
        (team.revisions(SHOP).len(), team.mixed_pairs()),
        (2, vec![])
    );
}

fn the_version_in_chart_yaml_is_bound_whatever_the_revision() {
    let world = World::start("flux", &[]);
    for kind in ["HelmChart", "ExternalArtifact"] {
        let team = world.tenant();
        let publish = |revision: &str, version: &str, password: &str| {
            team.write_encrypted(SECRETS, &with_password(password));
            team.publish(
                kind,
                SHOP,
                revision,
                package_chart(&team.folder.join("charts/shop"), version),
            );
        };
        let attempt = |version: &str| team.try_attempt(SHOP, &json!(version));
        publish("1.2.3", "v1.2.3", "CANARY-1");
        team.apply_release(
            SHOP,
            &json!({"chart": null, "chartRef": {"kind": kind, "name": SHOP}}),
        );
        team.wait_for_password(SHOP, "CANARY-1");
        assert_contains(&attempt("1.2.3").unwrap_err(), &["this chart revision"]);
        attempt("v1.2.3").unwrap();

        // To the gate this is the same chart, so it could not keep these values from the last one.
        publish("build-42", "v1.2.3", "CANARY-2");
        let refusal = team.wait_for(SHOP, "ValuesDecrypted", "ArtifactFailed");
        assert_contains(&refusal, &["build-42", "v1.2.3", "add a digest"]);
        assert_eq!(
            team.published_values(SHOP).unwrap()["db"]["password"],
            "CANARY-1"
        );
        publish("build-43", "v1.2.4", "CANARY-2");
        team.wait_for_password(SHOP, "CANARY-2");
        attempt("v1.2.4").unwrap();
    }
}
