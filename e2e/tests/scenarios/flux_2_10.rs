//! Flux 2.10's chart template of the kind OCIRepository. Its CRD and its controllers' writes are
//! stand-ins here; `layouts` has the real ones.

use std::sync::{Arc, LazyLock};

use e2e::flux::{serve_folder, upload};
use e2e::kubernetes::cluster;
use e2e::kubernetes::control_plane::{ControlPlane, RUNTIME_NAMESPACE};
use e2e::process::{flux_sops, output, scratch};
use e2e::repositories::git::commit_all;
use e2e::stand_ins::gate::attempt_with;
use e2e::stand_ins::replay::{self, ATTEMPT, Write};
use e2e::stand_ins::server::Server;
use e2e::stand_ins::sources::{package_chart, set_artifact, sha256};
use e2e::tenant::{SECRETS, SHOP, Tenant, with_password};
use e2e::world::World;
use e2e::{Json, Trial, assert_contains, eventually, json, merge, trials, wait_until};

pub fn trials() -> Vec<Trial> {
    trials![
        the_gate_opens_only_for_the_templates_artifact,
        no_order_of_writes_admits_a_mixed_commit,
        helm_delivery_keeps_the_repository,
        an_unknown_kind_fails_with_its_name,
        the_commands_read_the_template,
        a_newer_flux_and_mutual_tls_are_reported,
        a_refused_alert_is_logged,
    ]
}

/// Its HelmRelease CRD takes any chart template.
static PLANE: LazyLock<Arc<ControlPlane>> = LazyLock::new(|| {
    let plane = ControlPlane::start(true);
    let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/helmreleases.helm.toolkit.fluxcd.io";
    let mut crd = plane.cluster.request("GET", path, &Json::Null).unwrap();
    let spec = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    spec["properties"]["chart"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    plane.cluster.request("PUT", path, &crd).unwrap();
    let chart = json!({"kind": "OCIRepository", "spec": repository_spec("1.0.0")});
    let probe = json!({
        "apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": "probe"},
        "spec": {"interval": "1h", "chart": chart},
    });
    let dry_run = cluster::path("HelmRelease", RUNTIME_NAMESPACE, "") + "?dryRun=All";
    eventually("the new schema", || {
        plane.cluster.request("POST", &dry_run, &probe)
    });
    plane
});

fn start(delivery: &'static str) -> (World, Tenant) {
    let mut world = World::new(PLANE.clone(), delivery, &[]);
    world.controller.start();
    let team = world.tenant();
    (world, team)
}

fn repository_spec(tag: &str) -> Json {
    json!({"url": "oci://127.0.0.1:1/shop", "ref": {"tag": tag}})
}

fn with_template(kind: &str, mut spec: Json) -> Json {
    // These take the example's HelmChart template out.
    for field in ["chart", "reconcileStrategy", "sourceRef"] {
        spec[field] = Json::Null;
    }
    json!({"chart": {"kind": kind, "spec": spec}})
}

/// As source-controller, for a chart that holds this password. Returns the digest.
fn pull(team: &Tenant, repository: &Json, password: &str) -> String {
    let tag = repository["spec"]["ref"]["tag"].as_str().unwrap();
    let digest = format!("sha256:{}", sha256(tag.as_bytes()));
    team.write_encrypted(SECRETS, &with_password(password));
    let chart = package_chart(&team.folder.join("charts/shop"), tag);
    let artifact = team
        .stage
        .artifacts
        .serve(&format!("{tag}@{digest}"), chart);
    set_artifact(team.cluster(), repository, &artifact, &json!({}));
    digest
}

/// As helm-controller, which adds an interval and a selector.
fn follow(team: &Tenant, tag: &str) -> Json {
    let mut spec = repository_spec(tag);
    merge(
        &mut spec,
        &json!({"interval": "1h", "layerSelector": {"operation": "copy"}}),
    );
    team.apply(
        "source.toolkit.fluxcd.io/v1",
        "OCIRepository",
        &team.chart_name(SHOP),
        &json!({"spec": spec}),
    )
}

/// Whether helm-controller could release that chart with the present spec.
fn is_admitted(team: &Tenant, digest: &str) -> bool {
    let mut attempt = attempt_with(&team.release(SHOP), &json!("any"), "sha256:any");
    attempt["lastAttemptedRevisionDigest"] = digest.into();
    team.try_status(SHOP, &attempt).is_ok()
}

fn the_gate_opens_only_for_the_templates_artifact() {
    let (_world, team) = start("flux");
    let follow = |tag: &str| follow(&team, tag);
    let is_admitted = |digest: &str| is_admitted(&team, digest);
    let waits = |step: &str| team.wait_for_message(SHOP, "ValuesDecrypted", "SourceNotReady", step);

    team.apply_release(
        SHOP,
        &with_template("OCIRepository", repository_spec("1.0.0")),
    );
    waits("to be created");
    let old = pull(&team, &follow("1.0.0"), "CANARY-1");
    team.wait_for_password(SHOP, "CANARY-1");
    assert!(is_admitted(&old));

    team.apply_release(
        SHOP,
        &with_template("OCIRepository", repository_spec("2.0.0")),
    );
    waits("to follow the change");
    assert!(!is_admitted(&old));
    let lagging = follow("2.0.0");
    waits("to produce its artifact");
    assert!(!is_admitted(&old));
    let new = pull(&team, &lagging, "CANARY-2");
    team.wait_for_password(SHOP, "CANARY-2");
    assert!(is_admitted(&new) && !is_admitted(&old));
}

/// Each commit changes the tag, and a password in Git. The OCIRepository follows, and is pulled, after
/// any of the Kustomization's writes from the HelmRelease on.
fn no_order_of_writes_admits_a_mixed_commit() {
    let (world, team) = start("flux");
    team.apply_kustomization(&json!({"wait": true}));
    let applied = ATTEMPT
        .iter()
        .position(|write| *write == Write::Object)
        .unwrap();
    let orders = (applied..ATTEMPT.len())
        .flat_map(|followed| (followed..ATTEMPT.len()).map(move |pulled| (followed, pulled)));
    let mut pairs: Vec<(String, String)> = Vec::new();
    for (number, (followed, pulled)) in orders.enumerate() {
        let (tag, password) = (format!("{number}.0.0"), format!("CANARY-{number}"));
        team.write_encrypted("prod.enc.yaml", &with_password(&password));
        team.commit();
        let source = team.get("GitRepository", SHOP).unwrap();
        let revision = source["status"]["artifact"]["revision"].as_str().unwrap();
        let mut spec = with_template("OCIRepository", repository_spec(&tag));
        spec["valuesFilesSourceRef"] = json!({"kind": "GitRepository", "name": SHOP});
        spec["valuesFilesEncrypted"] = json!(["prod.enc.yaml"]);
        let release = team.release_manifest(SHOP, &spec);
        for (position, write) in ATTEMPT.into_iter().enumerate() {
            replay::write(&team, write, revision, &release);
            if (followed..=pulled).contains(&position) {
                let repository = follow(&team, &tag);
                if position == pulled {
                    pairs.push((pull(&team, &repository, "unused"), password.clone()));
                }
            }
            if team.get("HelmRelease", SHOP).is_none() {
                continue;
            }
            team.reconcile(&world.controller, SHOP);
            for (_, password) in pairs
                .iter()
                .filter(|(digest, _)| is_admitted(&team, digest))
            {
                assert_eq!(
                    team.published_values(SHOP).unwrap()["db"]["password"],
                    *password
                );
            }
        }
        team.wait_for_password(SHOP, &password);
        assert!(is_admitted(&team, &pairs[number].0));
    }
}

fn helm_delivery_keeps_the_repository() {
    let (_world, team) = start("helm");
    let name = team.chart_name(SHOP);
    for (tag, password) in [("1.0.0", "CANARY-1"), ("2.0.0", "CANARY-2")] {
        let mut changes = with_template("OCIRepository", repository_spec(tag));
        // A HelmRelease from before 2.10 has these defaults.
        let defaults = json!({"version": "*", "reconcileStrategy": "ChartVersion"});
        merge(&mut changes["chart"]["spec"], &defaults);
        team.apply_release(SHOP, &changes);
        let repository = eventually("the OCIRepository", || {
            let found = team.get("OCIRepository", &name);
            found
                .filter(|found| found["spec"]["ref"]["tag"] == tag)
                .ok_or_else(|| "none".into())
        });
        assert_eq!(repository["spec"]["layerSelector"]["operation"], "copy");
        pull(&team, &repository, password);
        team.wait_for_release(SHOP, password);
    }
    assert_eq!(team.revisions(SHOP).len(), 2);
    assert_eq!(
        team.release(SHOP)["status"]["helmChart"],
        format!("OCIRepository/{}/{name}", team.namespace)
    );

    team.deploy_password("CANARY-3", &json!({}));
    assert_eq!(team.get("OCIRepository", &name), None);
    // One of the user's own stays, though it has that name.
    team.publish("OCIRepository", &name, "1.0.0", Vec::new());
    team.apply_release(
        SHOP,
        &with_template("OCIRepository", repository_spec("3.0.0")),
    );
    team.wait_for_message(SHOP, "Ready", "SourceNotReady", "belongs to someone else");
    team.delete("HelmRelease", SHOP);
    wait_until("the release to go", || {
        team.get("HelmRelease", SHOP).is_none()
    });
    assert!(team.get("HelmChart", &name).is_none() && team.get("OCIRepository", &name).is_some());
}

fn an_unknown_kind_fails_with_its_name() {
    let (_world, team) = start("flux");
    for (name, changes) in [
        ("template", with_template("Future", json!({}))),
        (
            "source",
            json!({"chart": {"spec": {"sourceRef": {"kind": "Future"}}}}),
        ),
    ] {
        team.apply_release(name, &changes);
        team.wait_for_message(name, "Ready", "InvalidField", "kind \"Future\"");
    }
}

fn the_commands_read_the_template() {
    let (world, packages) = (World::new(PLANE.clone(), "flux", &[]), scratch("packages"));
    let (team, registry) = (world.tenant(), serve_folder(packages.clone()));
    for (version, password) in [("1.0.0", "CANARY-1"), ("2.0.0", "CANARY-2")] {
        team.write_encrypted(SECRETS, &with_password(password));
        upload(
            &packages,
            &registry.url,
            version,
            &package_chart(&team.folder.join("charts/shop"), version),
        );
    }
    let save = |changes: Json| {
        let mut spec = json!({"url": format!("{}/shop", registry.url.replace("http", "oci")), "insecure": true});
        merge(&mut spec, &changes);
        let release = team.release_manifest(SHOP, &with_template("OCIRepository", spec));
        team.write("release.yaml", release.to_string());
    };
    let cli = |words: &str| {
        let mut cli = world.cluster().command(flux_sops());
        cli.args(words.split(' ')).args(["-f", "release.yaml"]);
        let result = output(
            cli.current_dir(&team.folder)
                .env("SOPS_AGE_KEY", &team.key.identity),
            "",
        );
        let printed = String::from_utf8([result.stdout, result.stderr].concat()).unwrap();
        (result.status.success(), printed)
    };
    let prints = |words: &str, succeeds: bool, part: &str| {
        let (has_succeeded, printed) = cli(words);
        assert!(
            has_succeeded == succeeds && printed.contains(part),
            "{words}: {printed}"
        );
    };
    team.write("key", &team.key.identity);
    save(json!({"ref": {"tag": "1.0.0"}}));
    commit_all(&team.folder);
    prints("check --key key", true, "MAC verified in 1 file(s)");
    prints("template", true, "shop-1.0.0_");
    save(json!({"ref": {"semver": "2.x"}}));
    prints("diff --base HEAD", true, "/shop 2.x");
    prints("install", true, "installed");
    assert_eq!(
        team.installed_values(SHOP).unwrap()["db"]["password"],
        "CANARY-2"
    );
    save(json!({"verify": {"provider": "cosign"}}));
    prints("install", false, "`verify`");
    save(json!({"version": "1.0.0"}));
    for command in ["check", "template"] {
        prints(command, false, "version does not apply");
    }
    save(json!({"url": "https://registry.example.com/shop"}));
    prints("check", false, "spec.chart.spec.url");
}

fn a_newer_flux_and_mutual_tls_are_reported() {
    let labels = json!({"app.kubernetes.io/part-of": "flux"});
    for (name, image, arguments) in [
        ("helm-controller", "helm-controller:v1.8.0", json!([])),
        (
            "source-controller",
            "source-controller:v1.10.0",
            json!(["--authorized-artifact-client-spiffe-id=spiffe://a/b"]),
        ),
        (
            "notification-controller",
            "notification-controller:v1.10.0",
            json!(["--authorized-notifier-spiffe-id=spiffe://a/b"]),
        ),
    ] {
        let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "manager", "image": image, "args": arguments}]}});
        PLANE.cluster.apply(&json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name, "namespace": RUNTIME_NAMESPACE, "labels": labels},
            "spec": {"selector": {"matchLabels": labels}, "template": pod},
        }));
    }
    let causes = [
        "v1.8.0 is newer than any",
        "mutual TLS, so it can fetch no",
        "mutual TLS, so it can send no",
    ];
    assert_contains(&start("helm").0.controller.log(), &causes);
    let doctor = output(PLANE.cluster.command(flux_sops()).arg("doctor"), "");
    assert_contains(&String::from_utf8_lossy(&doctor.stdout), &causes);
}

/// A server that wants TLS answers plain HTTP with 400.
fn a_refused_alert_is_logged() {
    let refusing = Server::start(axum::Router::new().fallback(axum::http::StatusCode::BAD_REQUEST));
    let world = World::start("flux", &[&format!("--events-addr={}/", refusing.url)]);
    world.tenant().deploy_password("CANARY", &json!({}));
    wait_until("the warning", || {
        world.controller.log().contains("cannot deliver an event")
    });
}
