//! From a change to a deployed release, against the ways to get there without flux-sops.

use std::time::Duration;

use e2e::flux;
use e2e::kubernetes::cluster::condition;
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::{command, run, scratch, write_file};
use e2e::stand_ins::sources::set_artifact;
use e2e::tenant::{SHOP, with_password};
use e2e::world::World;
use e2e::{Json, json, wait_until};

use crate::binding::{api_writes, chart_ref, package};
use crate::measure::{medians, milliseconds, plain_row, row, time_until, values_yaml};

/// After a reconciliation, helm-controller may wait a second for its cache, and a commit that comes
/// sooner would be timed with that wait. Two of these and the other side's round outlast it.
const REST: Duration = Duration::from_millis(400);

pub fn against_bare_helm() {
    let mut world = World::new(ControlPlane::start_for_helm_delivery(), "helm", &[]);
    world.controller.start();
    let (team, cluster, folder) = (world.tenant(), world.cluster().clone(), scratch("helm"));
    team.publish("HelmChart", SHOP, "1.0.0", package(&team, "1.0.0"));
    team.apply_release(SHOP, &chart_ref());
    team.wait_for_password(SHOP, "1.0.0");
    let (source, mut round) = (team.get("HelmChart", SHOP).unwrap(), 0);
    let kubeconfig = cluster.kubeconfig_for(&team.namespace, "deployer");
    let [ours, bare] = medians(31, |side| {
        round += 1;
        let version = format!("1.0.{round}");
        let chart = package(&team, &version);
        if side == 0 {
            let artifact = team.stage.artifacts.serve(&version, chart);
            let announce = || set_artifact(&cluster, &source, &artifact, &json!({}));
            let is_ready = |release: &Json| {
                condition(release, "Ready")["status"] == "True"
                    && release["status"]["history"][0]["chartVersion"] == version
            };
            return time_until(&cluster, "HelmRelease", &team.namespace, announce, is_ready);
        }
        write_file(&folder.join("chart.tgz"), chart);
        write_file(
            &folder.join("values.yaml"),
            with_password(&version) + &values_yaml(50),
        );
        // With Flux's defaults, which the controller passes too.
        let words = "upgrade --install bare chart.tgz --values=values.yaml --reset-values --take-ownership --wait --wait-for-jobs --history-max=5";
        let mut helm = command("helm");
        helm.env("KUBECONFIG", &kubeconfig)
            .current_dir(&folder)
            .args(words.split(' '))
            .args(["--namespace", &team.namespace]);
        milliseconds(|| drop(run(&mut helm)))
    });
    row(
        "`helm` delivery, new artifact to Ready",
        "ms",
        ours,
        ("`helm upgrade --install`", bare),
    );

    let before = api_writes(&cluster);
    world.controller.start();
    wait_until("the reconciliation", || {
        world.controller.reconciliations() > 0
    });
    let own = world.controller.metric("helm_runs") + world.controller.metric("artifact_downloads");
    plain_row(
        "Reconciling it after a restart",
        "writes, downloads and helm runs",
        api_writes(&cluster) - before + own as f64,
    );
}

pub fn against_secret_generator() {
    if flux::missing().is_some() {
        return println!(
            "| Commit to deployed release | skipped: it needs Flux's three controllers | | |"
        );
    }
    let mut world = World::new(ControlPlane::start(true), "flux", &[]);
    let _flux = [
        flux::start_source_controller(&world.stage),
        flux::start_helm_controller(&world.stage),
        flux::start_kustomize_controller(&world.stage),
    ];
    world.controller.start();
    let teams = [world.tenant(), world.tenant()];
    let [ours, theirs] = &teams;
    let write = |side: usize, password: &str| {
        teams[side].write_encrypted(
            "app/values.yaml",
            &(with_password(password) + &values_yaml(50)),
        )
    };
    let changes = json!({
        "chart": {"spec": {"reconcileStrategy": null}},
        "valuesFilesSourceRef": {"kind": "GitRepository", "name": SHOP}, "valuesFilesEncrypted": ["app/values.yaml"],
    });
    ours.write(
        "app/release.json",
        ours.release_manifest(SHOP, &changes).to_string(),
    );
    ours.write("app/kustomization.yaml", "resources: [release.json]");

    // The recipe in Flux's guide: a generated Secret, whose changing name the HelmRelease follows.
    let changes = json!({
        "chart": {"spec": {"reconcileStrategy": null}},
        "valuesFilesEncrypted": null, "decryption": null, "valuesFrom": [{"kind": "Secret", "name": "values"}],
    });
    theirs.write(
        "app/release.json",
        theirs.release_manifest(SHOP, &changes).to_string(),
    );
    theirs.write(
        "app/names.yaml",
        "nameReference: [{kind: Secret, version: v1, fieldSpecs: [{path: spec/valuesFrom/name, kind: HelmRelease}]}]",
    );
    let generator = "secretGenerator: [{name: values, files: [values.yaml]}]";
    theirs.write(
        "app/kustomization.yaml",
        format!(
            "namespace: {}\nresources: [release.json]\nconfigurations: [names.yaml]\n{generator}",
            theirs.namespace
        ),
    );
    [0, 1].into_iter().for_each(|side| write(side, "first"));
    let _git = teams.each_ref().map(|team| team.serve_repository());
    ours.apply_kustomization(&json!({"path": "app"}));
    theirs.apply_kustomization(
        &json!({"path": "app", "decryption": {"provider": "sops", "secretRef": {"name": "sops-keys"}}}),
    );
    teams
        .iter()
        .for_each(|team| wait_until("the install", || team.installed_values(SHOP).is_some()));

    // Single rounds vary by far more than the difference that is measured.
    let [with_us, with_generator] = medians(151, |side| {
        let (team, password) = (&teams[side], e2e::process::unique("password"));
        let next = team.revisions(SHOP).last().unwrap()["version"]
            .as_u64()
            .unwrap()
            + 1;
        write(side, &password);
        e2e::repositories::git::commit_all(&team.folder);
        std::thread::sleep(REST);
        let is_deployed = |secret: &Json| {
            let labels = &secret["metadata"]["labels"];
            labels["status"] == "deployed" && labels["version"] == next.to_string().as_str()
        };
        let time = time_until(
            team.cluster(),
            "Secret",
            &team.namespace,
            || team.notify("GitRepository", SHOP),
            is_deployed,
        );
        team.wait_for_release(SHOP, &password);
        time
    });
    row(
        "Commit to deployed release, with Flux's controllers",
        "ms",
        with_us,
        ("Kustomization and secretGenerator", with_generator),
    );
}
