//! `flux` delivery against a client that does nothing but the same API writes.

use std::collections::HashSet;

use e2e::cluster::{Cluster, condition, object_path, path};
use e2e::control_plane::ControlPlane;
use e2e::process::unique;
use e2e::sources::{package_chart, set_artifact};
use e2e::tenant::{SECRETS, SHOP, Tenant};
use e2e::world::World;
use e2e::{Json, RUNTIME, json, wait_until};
use futures::StreamExt;

use crate::measure::{milliseconds, peak_memory, percentile, plain_row, row, time_until, values_yaml};

/// The controller's default, which the bare client gets too.
const CONCURRENT: usize = 4;

pub fn chart_ref() -> Json {
    json!({"chart": null, "chartRef": {"kind": "HelmChart", "name": SHOP}})
}

pub fn package(team: &Tenant, version: &str) -> Vec<u8> {
    team.write_encrypted(SECRETS, &format!("db: {{password: '{version}'}}\n{}", values_yaml(50)));
    package_chart(&team.folder.join("charts/shop"), version)
}

fn in_parallel<T>(work: impl Iterator<Item = impl Future<Output = T>>) {
    RUNTIME.block_on(futures::stream::iter(work).buffer_unordered(CONCURRENT).count());
}

pub fn create_all(cluster: &Cluster, objects: impl Iterator<Item = Json>) {
    in_parallel(objects.map(|object| async move {
        cluster
            .send("POST", object_path(&object).rsplit_once('/').unwrap().0, "application/json", &object)
            .await
            .unwrap()
    }));
}

fn is_bound(release: &Json) -> bool {
    let decrypted = condition(release, "ValuesDecrypted");
    decrypted["status"] == "True" && decrypted["observedGeneration"] == release["metadata"]["generation"]
}

/// Milliseconds from the controller's start until this many releases are bound.
pub fn time_to_bind(world: &mut World, count: usize) -> f64 {
    let (cluster, mut bound) = (world.cluster().clone(), HashSet::new());
    time_until(
        &cluster,
        "HelmRelease",
        "",
        || world.controller.spawn(),
        |release| {
            bound.extend(is_bound(release).then(|| release["metadata"]["uid"].to_string()));
            bound.len() == count
        },
    )
}

/// What the controller wrote for one release, to be written again for others.
struct Writes {
    release: Json,
    secret: Json,
    event: Json,
}

impl Writes {
    fn of(team: &Tenant, name: &str) -> Self {
        team.wait_for_event("Decrypted");
        let secret = team.get("Secret", &format!("{name}-decrypted-values")).unwrap();
        Self { release: team.release(name), secret, event: team.cluster().list("Event", &team.namespace).remove(0) }
    }

    /// Token, Secret and binding; then, if `is_whole`, the final status and the Event.
    async fn repeat(&self, cluster: &Cluster, namespace: &str, name: &str, is_first: bool, is_whole: bool) {
        let (release, token) = (path("HelmRelease", namespace, name), unique("token"));
        let patch = async |url: &str, body: Json| {
            cluster.send("PATCH", url, "application/merge-patch+json", &body).await.unwrap()
        };
        let write = async |method: &str, url: String, like: &Json, name: &str| {
            let mut object = like.clone();
            object["metadata"] = json!({"name": name, "annotations": {"token": token}});
            object["involvedObject"] = json!({"kind": "HelmRelease", "name": name, "namespace": namespace});
            cluster.send(method, &url, "application/json", &object).await.unwrap()
        };
        let mut status =
            json!({"encryptedValues": {"token": token}, "conditions": self.release["status"]["conditions"]});
        patch(&format!("{release}/status"), json!({"status": status})).await;
        let secret = format!("{name}-decrypted-values");
        let (method, existing) = if is_first { ("POST", "") } else { ("PUT", &*secret) };
        write(method, path("Secret", namespace, existing), &self.secret, &secret).await;
        let mut binding = self.release["spec"]["valuesBinding"].clone();
        binding["token"] = token.as_str().into();
        patch(&release, json!({"spec": {"valuesBinding": binding}})).await;
        if is_whole {
            status["encryptedValues"] = self.release["status"]["encryptedValues"].clone();
            patch(&format!("{release}/status"), json!({"status": status})).await;
            write("POST", path("Event", namespace, ""), &self.event, &token).await;
        }
    }
}

/// Ten releases in each namespace, each with a chart artifact of its own.
fn populate(world: &World, namespaces: usize) -> Vec<Tenant> {
    let teams: Vec<Tenant> = (0..namespaces).map(|_| world.tenant()).collect();
    for team in &teams {
        team.write_encrypted(SECRETS, &values_yaml(50));
        let files = e2e::process::files_under(&team.folder.join("charts"));
        for index in 0..10 {
            let own = [("shop/release".to_owned(), vec![index])];
            team.publish(
                "HelmChart",
                &format!("ours-{index}"),
                "1.0.0",
                e2e::sources::archive(&[&files[..], &own].concat()),
            );
        }
    }
    teams
}

fn releases<'a>(teams: &'a [Tenant], prefix: &'a str) -> impl Iterator<Item = Json> + 'a {
    (0..10).flat_map(move |index| {
        let chart = json!({"chart": null, "chartRef": {"kind": "HelmChart", "name": format!("ours-{index}")}});
        teams.iter().map(move |team| team.release_manifest(&format!("{prefix}-{index}"), &chart))
    })
}

/// Milliseconds and MiB.
fn bind_all(world: &mut World, teams: &[Tenant], unrelated: usize) -> (f64, f64) {
    create_all(world.cluster(), releases(teams, "ours"));
    create_all(
        world.cluster(),
        (0..unrelated).flat_map(|index| {
            let (team, name) = (&teams[index % teams.len()], format!("unrelated-{index}"));
            let plain = json!({"valuesFilesEncrypted": null, "decryption": null, "values": {"text": values_yaml(20)}});
            [
                team.object("v1", "Secret", &name, &json!({"stringData": {"text": values_yaml(20)}})),
                team.release_manifest(&name, &plain),
            ]
        }),
    );
    (time_to_bind(world, teams.len() * 10), peak_memory(&world.controller))
}

pub fn cold_start() {
    let small = {
        let mut world = World::new(ControlPlane::start(true), "flux", &[]);
        let teams = populate(&world, 10);
        bind_all(&mut world, &teams, 0)
    };
    for unrelated in [0, 10_000] {
        let mut world = World::new(ControlPlane::start(true), "flux", &[]);
        let teams = populate(&world, 100);
        let (time, memory) = bind_all(&mut world, &teams, unrelated);
        let writes = Writes::of(&teams[0], "ours-0");
        if unrelated == 0 {
            unchanged_restart(&mut world);
        }
        world.controller.kill();

        let cluster = world.cluster();
        create_all(cluster, releases(&teams, "bare"));
        let names: Vec<_> = (0..10)
            .flat_map(|index| teams.iter().map(move |team| (&team.namespace, format!("bare-{index}"))))
            .collect();
        let mut left = names.len();
        let write =
            || in_parallel(names.iter().map(|(namespace, name)| writes.repeat(cluster, namespace, name, true, true)));
        // The same watch as above, so that both sides pay for it.
        let bare = std::thread::scope(|scope| {
            time_until(
                cluster,
                "HelmRelease",
                "",
                || drop(scope.spawn(write)),
                |release| {
                    left -= usize::from(release["status"]["encryptedValues"]["files"].is_array());
                    left == 0
                },
            )
        });
        let work = if unrelated == 0 {
            "1000 releases in 100 namespaces, cold start"
        } else {
            "The same, among 10000 other Secrets and 10000 other HelmReleases"
        };
        row(work, "s", time / 1e3, ("bare writes", bare / 1e3));
        plain_row("  peak memory", "MiB", memory);
        if unrelated == 0 {
            row("Ten times the releases", "s", time / 1e3, ("100 releases", small.0 / 1e3));
            row("  peak memory", "MiB", memory, ("100 releases", small.1));
        }
    }
}

/// Requests to our kinds that change something, as the API server counts them.
pub fn api_writes(cluster: &Cluster) -> f64 {
    let metrics = cluster.request("GET", "/metrics", &Json::Null).unwrap();
    let has_any = |line: &str, label: &str, names: &[&str]| {
        names.iter().any(|name| line.contains(&format!("{label}=\"{name}\"")))
    };
    let lines = metrics.as_str().unwrap().lines().filter(|line| {
        line.starts_with("apiserver_request_total")
            && has_any(line, "verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
            && has_any(line, "resource", &["helmreleases", "helmcharts", "secrets", "events"])
    });
    let writes = lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum();
    assert!(writes > 0.0);
    writes
}

fn unchanged_restart(world: &mut World) {
    wait_until("every Event", || {
        world.cluster().list("Event", "").iter().filter(|event| event["reason"] == "Decrypted").count() >= 1000
    });
    let before = api_writes(world.cluster());
    world.controller.start();
    wait_until("the reconciliation", || world.controller.reconciliations() >= 1000);
    let work = api_writes(world.cluster()) - before + world.controller.metric("artifact_downloads") as f64;
    plain_row("Reconciling them after a restart", "writes and downloads", work);
}

pub fn latency() {
    let mut world = World::new(ControlPlane::start(true), "flux", &[]);
    world.controller.start();
    let (team, cluster) = (world.tenant(), world.cluster());
    team.publish("HelmChart", SHOP, "1.0.0", package(&team, "1.0.0"));
    team.apply_release(SHOP, &chart_ref());
    team.wait_for_password(SHOP, "1.0.0");
    let (writes, source) = (Writes::of(&team, SHOP), team.get("HelmChart", SHOP).unwrap());
    let mut unwatched = team.release_manifest("bare", &chart_ref());
    unwatched["metadata"]["labels"] = json!({});
    cluster.apply(&unwatched);
    let bare_source = team.apply("source.toolkit.fluxcd.io/v1", "HelmChart", "bare", &json!({"spec": source["spec"]}));

    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    for round in 1..=100 {
        let version = format!("1.0.{round}");
        let artifact = team.stage.artifacts.serve(&version, package(&team, &version));
        let announce = || set_artifact(cluster, &source, &artifact, &json!({}));
        ours.push(time_until(cluster, "HelmRelease", &team.namespace, announce, |release| {
            release["spec"]["valuesBinding"]["chartRevision"] == version
        }));
        team.wait_for_password(SHOP, &version);
        bare.push(milliseconds(|| {
            set_artifact(cluster, &bare_source, &artifact, &json!({}));
            RUNTIME.block_on(writes.repeat(cluster, &team.namespace, "bare", round == 1, false));
        }));
    }
    row("New artifact to binding, p95 of 100", "ms", percentile(&ours, 95), ("bare writes", percentile(&bare, 95)));
}
