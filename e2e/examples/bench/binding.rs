//! `flux` delivery against a client that does nothing but the same API writes.

use std::collections::HashSet;

use e2e::controller::Controller;
use e2e::kubernetes::cluster::{Cluster, object_path, path};
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::unique;
use e2e::stage::SHARD_LABEL;
use e2e::stand_ins::sources::{package_chart, set_artifact};
use e2e::tenant::{SECRETS, SHOP, Tenant};
use e2e::world::World;
use e2e::{Json, RUNTIME, json, wait_until};
use futures::StreamExt;

use crate::measure::{
    milliseconds, peak_memory, percentile, plain_row, row, time_until, values_yaml,
};

/// The controller's default, which the bare client gets too.
const CONCURRENT: usize = 4;

pub fn chart_ref() -> Json {
    json!({"chart": null, "chartRef": {"kind": "HelmChart", "name": SHOP}})
}

/// For a release whose chart and files are in `namespace`.
pub fn files_from(namespace: &str, source: &str, files: &[&str]) -> Json {
    json!({
        "chart": null,
        "chartRef": {"kind": "HelmChart", "name": SHOP, "namespace": namespace},
        "valuesFilesSourceRef": {"kind": "GitRepository", "name": source, "namespace": namespace},
        "valuesFilesEncrypted": files,
    })
}

pub fn package(team: &Tenant, version: &str) -> Vec<u8> {
    team.write_encrypted(
        SECRETS,
        &format!("db: {{password: '{version}'}}\n{}", values_yaml(50)),
    );
    package_chart(&team.folder.join("charts/shop"), version)
}

fn in_parallel<T>(work: impl Iterator<Item = impl Future<Output = T>>) {
    RUNTIME.block_on(
        futures::stream::iter(work)
            .buffer_unordered(CONCURRENT)
            .count(),
    );
}

pub fn create_all(cluster: &Cluster, objects: impl Iterator<Item = Json>) {
    in_parallel(objects.map(|object| async move {
        cluster
            .send(
                "POST",
                object_path(&object).rsplit_once('/').unwrap().0,
                "application/json",
                &object,
            )
            .await
            .unwrap()
    }));
}

pub fn is_bound(release: &Json) -> bool {
    e2e::binding::is_open(release)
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
        let secret = team
            .get("Secret", &format!("{name}-decrypted-values"))
            .unwrap();
        Self {
            release: team.release(name),
            secret,
            event: team.cluster().list("Event", &team.namespace).remove(0),
        }
    }

    /// Closes the gate unless `is_first`, and writes the Secret, the status and the binding. Then,
    /// if `is_whole`, the Event.
    async fn repeat(
        &self,
        cluster: &Cluster,
        namespace: &str,
        name: &str,
        is_first: bool,
        is_whole: bool,
    ) {
        let (release, token) = (path("HelmRelease", namespace, name), unique("token"));
        let patch = async |url: &str, body: Json| {
            cluster
                .send(
                    "PATCH",
                    &format!("{url}?fieldManager=flux-sops"),
                    "application/merge-patch+json",
                    &body,
                )
                .await
                .unwrap()
        };
        let write = async |method: &str, url: String, like: &Json, name: &str| {
            let mut object = like.clone();
            object["metadata"] = json!({"name": name, "annotations": {"token": token}});
            object["involvedObject"] =
                json!({"kind": "HelmRelease", "name": name, "namespace": namespace});
            cluster
                .send(method, &url, "application/json", &object)
                .await
                .unwrap()
        };
        if !is_first {
            patch(
                &release,
                json!({"metadata": {"annotations": {"flux-sops/bound-chart": null}}}),
            )
            .await;
        }
        let secret = format!("{name}-decrypted-values");
        let (method, existing) = if is_first {
            ("POST", "")
        } else {
            ("PUT", &*secret)
        };
        write(
            method,
            path("Secret", namespace, existing),
            &self.secret,
            &secret,
        )
        .await;
        let mut status = self.release["status"].clone();
        status["conditions"][0]["message"] = token.as_str().into();
        patch(&format!("{release}/status"), json!({"status": status})).await;
        let mut annotations = self.release["metadata"]["annotations"].clone();
        annotations["flux-sops/token"] = token.as_str().into();
        patch(&release, json!({"metadata": {"annotations": annotations}})).await;
        if is_whole {
            write("POST", path("Event", namespace, ""), &self.event, &token).await;
        }
    }
}

/// Namespaces, each with as many releases. Each release has a chart artifact of its own.
struct Fleet {
    teams: Vec<Tenant>,
    per_namespace: usize,
}

impl Fleet {
    fn new(world: &World, namespaces: usize, per_namespace: usize) -> Self {
        let first = world.tenant();
        first.write_encrypted(SECRETS, &values_yaml(50));
        let files = e2e::process::files_under(&first.folder.join("charts"));
        let keys = json!({"age.agekey": first.key.identity});
        let mut teams = vec![first];
        teams.resize_with(namespaces, || world.tenant());
        for team in &teams {
            team.set_secret("sops-keys", &keys);
            for index in 0..per_namespace {
                let own = [(
                    "shop/release".to_owned(),
                    format!("{}/{index}", team.namespace).into_bytes(),
                )];
                let archive = e2e::stand_ins::sources::archive(&[&files[..], &own].concat());
                team.publish("HelmChart", &format!("ours-{index}"), "1.0.0", archive);
            }
        }
        Self {
            teams,
            per_namespace,
        }
    }

    fn len(&self) -> usize {
        self.teams.len() * self.per_namespace
    }

    fn releases<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = Json> + 'a {
        (0..self.per_namespace).flat_map(move |index| {
            let chart = json!({"chart": null, "chartRef": {"kind": "HelmChart", "name": format!("ours-{index}")}});
            self.teams.iter().map(move |team| team.release_manifest(&format!("{prefix}-{index}"), &chart))
        })
    }

    /// Milliseconds and MiB.
    fn bind(&self, world: &mut World) -> (f64, f64) {
        create_all(world.cluster(), self.releases("ours"));
        (
            time_to_bind(world, self.len()),
            peak_memory(&world.controller),
        )
    }

    /// Milliseconds for the writes that [`Self::bind`] has made, on as many other releases.
    fn write_bare(&self, world: &mut World) -> f64 {
        let writes = Writes::of(&self.teams[0], "ours-0");
        world.controller.kill();
        let cluster = world.cluster();
        create_all(cluster, self.releases("bare"));
        let names = (0..self.per_namespace).flat_map(|index| {
            self.teams
                .iter()
                .map(move |team| (&team.namespace, format!("bare-{index}")))
        });
        let names: Vec<_> = names.collect();
        let mut left = names.len();
        let write = || {
            in_parallel(
                names
                    .iter()
                    .map(|(namespace, name)| writes.repeat(cluster, namespace, name, true, true)),
            )
        };
        // The same watch as in `bind`, so that both sides pay for it.
        std::thread::scope(|scope| {
            let is_last = |release: &Json| {
                left -= usize::from(e2e::binding::annotation(release, "record").is_string());
                left == 0
            };
            time_until(
                cluster,
                "HelmRelease",
                "",
                || drop(scope.spawn(write)),
                is_last,
            )
        })
    }
}

pub fn new_world() -> World {
    World::new(ControlPlane::start(true), "flux", &[])
}

/// `FLUX_SOPS_RELEASES` makes it smaller.
pub fn cold_start() {
    let mut world = new_world();
    let namespaces = e2e::setting("FLUX_SOPS_RELEASES", 10_000) as usize / 20;
    let fleet = Fleet::new(&world, namespaces, 20);
    let (time, memory) = fleet.bind(&mut world);
    let restart = unchanged_restart(&mut world, fleet.len());
    let work = format!(
        "{} releases in {namespaces} namespaces, cold start",
        fleet.len()
    );
    row(
        &work,
        "s",
        time / 1e3,
        ("bare writes", fleet.write_bare(&mut world) / 1e3),
    );
    plain_row("  peak memory", "MiB", memory);
    plain_row(
        "Reconciling them after a restart",
        "writes and downloads",
        restart,
    );
}

pub fn among_strangers() {
    let mut world = new_world();
    let fleet = Fleet::new(&world, 100, 10);
    let plain = json!({"valuesFilesEncrypted": null, "decryption": null, "values": {"text": values_yaml(20)}});
    let strangers = (0..10_000).flat_map(|index| {
        let (team, name) = (
            &fleet.teams[index % fleet.teams.len()],
            format!("unrelated-{index}"),
        );
        let secret = team.object(
            "v1",
            "Secret",
            &name,
            &json!({"stringData": {"text": values_yaml(20)}}),
        );
        [secret, team.release_manifest(&name, &plain)]
    });
    create_all(world.cluster(), strangers);
    let (time, memory) = fleet.bind(&mut world);
    let work = "1000 releases among 10000 other Secrets and 10000 other HelmReleases, cold start";
    row(
        work,
        "s",
        time / 1e3,
        ("bare writes", fleet.write_bare(&mut world) / 1e3),
    );
    plain_row("  peak memory", "MiB", memory);
}

/// Two controllers, each for the releases with its label.
pub fn shards() {
    let world = new_world();
    let fleet = Fleet::new(&world, 40, 10);
    let labelled = fleet
        .releases("ours")
        .enumerate()
        .map(|(index, mut release)| {
            release["metadata"]["labels"][SHARD_LABEL] = ["even", "odd"][index % 2].into();
            release
        });
    create_all(world.cluster(), labelled);
    let controllers = ["even", "odd"].map(|shard| {
        let selector = format!("--watch-label-selector={SHARD_LABEL}={shard}");
        Controller::new(
            world.cluster(),
            "flux",
            &[&selector, "--enable-leader-election"],
        )
    });
    let [mut even, mut odd] = controllers;
    let mut bound = HashSet::new();
    let is_last = |release: &Json| {
        bound.extend(is_bound(release).then(|| release["metadata"]["uid"].to_string()));
        bound.len() == fleet.len()
    };
    time_until(
        world.cluster(),
        "HelmRelease",
        "",
        || {
            [&mut even, &mut odd]
                .into_iter()
                .for_each(Controller::spawn)
        },
        is_last,
    );
    let [even, odd] = [even, odd].map(|controller| controller.metric("artifact_downloads") as f64);
    row(
        &format!("{} releases in two label shards, the first", fleet.len()),
        "downloads",
        even,
        ("the second", odd),
    );
}

/// Requests with these verbs to these resources, as the API server counts them.
pub fn api_requests(cluster: &Cluster, verbs: &[&str], resources: &[&str]) -> f64 {
    let metrics = cluster.request("GET", "/metrics", &Json::Null).unwrap();
    let has_any = |line: &str, label: &str, names: &[&str]| {
        names
            .iter()
            .any(|name| line.contains(&format!("{label}=\"{name}\"")))
    };
    let lines = metrics.as_str().unwrap().lines().filter(|line| {
        line.starts_with("apiserver_request_total")
            && has_any(line, "verb", verbs)
            && has_any(line, "resource", resources)
    });
    let requests = lines
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum();
    assert!(requests > 0.0);
    requests
}

pub const WRITES: [&str; 5] = ["POST", "PUT", "PATCH", "APPLY", "DELETE"];

/// Requests to our kinds that change something.
pub fn api_writes(cluster: &Cluster) -> f64 {
    api_requests(
        cluster,
        &WRITES,
        &["helmreleases", "helmcharts", "secrets", "events"],
    )
}

/// Waits until no write has come for a second, and returns their number.
pub fn settled_writes(cluster: &Cluster) -> f64 {
    let mut last = 0.0;
    loop {
        let writes = api_writes(cluster);
        if writes == last {
            return writes;
        }
        last = writes;
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
}

/// Returns the writes and downloads.
fn unchanged_restart(world: &mut World, count: usize) -> f64 {
    let before = settled_writes(world.cluster());
    world.controller.start();
    wait_until("the reconciliation", || {
        world.controller.reconciliations() >= count as u64
    });
    api_writes(world.cluster()) - before + world.controller.metric("artifact_downloads") as f64
}

pub fn latency() {
    let mut world = World::new(ControlPlane::start(true), "flux", &[]);
    world.controller.start();
    let (team, cluster) = (world.tenant(), world.cluster());
    team.publish("HelmChart", SHOP, "1.0.0", package(&team, "1.0.0"));
    team.apply_release(SHOP, &chart_ref());
    team.wait_for_password(SHOP, "1.0.0");
    let (writes, source) = (
        Writes::of(&team, SHOP),
        team.get("HelmChart", SHOP).unwrap(),
    );
    let mut unwatched = team.release_manifest("bare", &chart_ref());
    unwatched["metadata"]["labels"] = json!({});
    cluster.apply(&unwatched);
    let bare_source = team.apply(
        "source.toolkit.fluxcd.io/v1",
        "HelmChart",
        "bare",
        &json!({"spec": source["spec"]}),
    );

    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    for round in 1..=100 {
        let version = format!("1.0.{round}");
        let artifact = team
            .stage
            .artifacts
            .serve(&version, package(&team, &version));
        let announce = || set_artifact(cluster, &source, &artifact, &json!({}));
        ours.push(time_until(
            cluster,
            "HelmRelease",
            &team.namespace,
            announce,
            |release| *e2e::binding::annotation(release, "bound-chart") == version,
        ));
        team.wait_for_password(SHOP, &version);
        bare.push(milliseconds(|| {
            set_artifact(cluster, &bare_source, &artifact, &json!({}));
            RUNTIME.block_on(writes.repeat(cluster, &team.namespace, "bare", round == 1, false));
        }));
    }
    row(
        "New artifact to binding, p95 of 100",
        "ms",
        percentile(&ours, 95),
        ("bare writes", percentile(&bare, 95)),
    );
}
