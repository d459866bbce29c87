//! The heaviest that tenants can bring within the limits, and what it costs a bystander.

use std::ops::Range;

use e2e::kubernetes::cluster::condition;
use e2e::stand_ins::server::Server;
use e2e::stand_ins::sources::{archive, set_artifact};
use e2e::tenant::{SHOP, Tenant};
use e2e::world::World;
use e2e::{Json, json, wait_until};

use crate::binding::{
    chart_ref, create_all, files_from, is_bound, new_world, package, settled_writes, time_to_bind,
};
use crate::measure::{peak_memory, percentile, plain_row, row, time_until, values_yaml};

type File = (String, Vec<u8>);

pub fn run() {
    heavy_files();
    large_monorepo();
    many_artifacts();
    slow_artifact();
    large_strangers();
}

/// Namespaces with the key of the first, which has the sources.
struct Teams(Vec<Tenant>);

impl Teams {
    fn new(world: &World, count: usize) -> Self {
        let teams: Vec<Tenant> = (0..count).map(|_| world.tenant()).collect();
        teams.iter().for_each(|team| {
            team.set_secret("sops-keys", &json!({"age.agekey": teams[0].key.identity}))
        });
        teams[0].publish("HelmChart", SHOP, "1.0.0", package(&teams[0], "1.0.0"));
        Self(teams)
    }

    fn owner(&self) -> &Tenant {
        &self.0[0]
    }

    /// `spec` gives a release's source and files.
    fn create_releases(&self, count: usize, spec: impl Fn(usize) -> (String, Vec<String>)) {
        let release = |index: usize| {
            let (source, files) = spec(index);
            let files: Vec<&str> = files.iter().map(String::as_str).collect();
            let changes = files_from(&self.owner().namespace, &source, &files);
            self.0[index % self.0.len()].release_manifest(&format!("load-{index}"), &changes)
        };
        create_all(self.owner().cluster(), (0..count).map(release));
    }

    fn wait_for_all(&self, what: &str, holds: impl Fn(&Json) -> bool) {
        for team in &self.0 {
            wait_until(what, || {
                team.cluster()
                    .list("HelmRelease", &team.namespace)
                    .iter()
                    .all(&holds)
            });
        }
    }

    /// Copies are further apart than gzip looks back, so they compress as distinct files do.
    fn files(&self, count: usize, values: usize) -> Vec<File> {
        let contents: Vec<String> = (0..20)
            .map(|_| self.owner().key.encrypt(&values_yaml(values)))
            .collect();
        (0..count)
            .map(|index| {
                (
                    format!("{index}.yaml"),
                    contents[index % contents.len()].clone().into(),
                )
            })
            .collect()
    }
}

/// A tenant with one ordinary release, and a source of its own.
struct Bystander {
    team: Tenant,
    /// Milliseconds for a change on an idle controller.
    alone: f64,
}

impl Bystander {
    fn new(world: &World) -> Self {
        let team = world.tenant();
        team.publish("HelmChart", SHOP, "1.0.0", package(&team, "1.0.0"));
        team.apply_release(SHOP, &chart_ref());
        team.wait_for_password(SHOP, "1.0.0");
        let alone = time_of_a_change(&team, 1..10);
        Self { team, alone }
    }

    fn time_under_load(&self) -> f64 {
        time_of_a_change(&self.team, 10..19)
    }

    fn report(&self, time: f64) {
        row(
            "  another tenant's change meanwhile",
            "ms",
            time,
            ("alone", self.alone),
        );
    }
}

/// The median over these chart versions.
fn time_of_a_change(team: &Tenant, versions: Range<usize>) -> f64 {
    let source = team.get("HelmChart", SHOP).unwrap();
    let time = |patch: usize| {
        let version = format!("1.0.{patch}");
        let artifact = team
            .stage
            .artifacts
            .serve(&version, package(team, &version));
        let announce = || set_artifact(team.cluster(), &source, &artifact, &json!({}));
        let is_done = |release: &Json| *e2e::binding::annotation(release, "bound-chart") == version;
        time_until(
            team.cluster(),
            "HelmRelease",
            &team.namespace,
            announce,
            is_done,
        )
    };
    percentile(&versions.map(time).collect::<Vec<_>>(), 50)
}

/// It does not compress.
fn filling(bytes: usize) -> File {
    let mut content = vec![0; bytes];
    rand::fill(&mut content[..]);
    ("filling".into(), content)
}

fn heavy_files() {
    // The MAC covers no null, so these can be added to a file that sops has written.
    let with_nulls = |team: &Tenant, index: usize, items: &str| {
        format!(
            "list{index}: [{items}]\n{}",
            team.key.encrypt(&values_yaml(1))
        )
    };
    let tiny_maps = "{a},".repeat(250_000);
    let deep = format!("{}{},", "{a: ".repeat(250), "}".repeat(250)).repeat(1440);
    let long = format!("{}\n", hex::encode(filling(6_200_000).1));
    heavy_load(
        "8 releases, each a file with 250000 tiny maps",
        8,
        1,
        |team, index| with_nulls(team, index, &tiny_maps),
    );
    heavy_load(
        "A release with three 1.8 MB files, nested 250 deep",
        1,
        3,
        |team, index| with_nulls(team, index, &deep),
    );
    heavy_load(
        "32 releases, each two files of 15.8 MiB",
        32,
        2,
        |team, index| team.key.encrypt(&format!("text{index}: t{long}")),
    );
}

fn heavy_load(
    work: &str,
    releases: usize,
    files_each: usize,
    content: impl Fn(&Tenant, usize) -> String,
) {
    let mut world = new_world();
    world.controller.start();
    let bystander = Bystander::new(&world);
    let teams = Teams::new(&world, releases.min(8));
    let files: Vec<File> = (0..files_each)
        .map(|index| {
            (
                format!("{index}.yaml"),
                content(teams.owner(), index).into(),
            )
        })
        .collect();
    teams
        .owner()
        .publish("GitRepository", SHOP, "main@sha1:0", archive(&files));
    teams.create_releases(releases, |_| {
        (
            SHOP.into(),
            files.iter().map(|(name, _)| name.clone()).collect(),
        )
    });
    let time = bystander.time_under_load();
    // No Secret holds that much, which shows only once the files are decrypted.
    teams.wait_for_all("the refusals", |release| {
        condition(release, "ValuesDecrypted")["reason"] == "ValuesError"
    });
    plain_row(work, "MiB", peak_memory(&world.controller));
    bystander.report(time);
}

fn large_monorepo() {
    const COMMITS: usize = 8;
    let mut world = new_world();
    let teams = Teams::new(&world, 25);
    let mut files = teams.files(250, 130);
    files.push(filling(17_000_000));
    let mut commit = |number: usize| {
        files[number].1 = teams.owner().key.encrypt(&values_yaml(130)).into();
        let revision = format!("main@sha1:{number:040}");
        teams
            .owner()
            .publish("GitRepository", SHOP, &revision, archive(&files));
    };
    commit(0);
    teams.create_releases(250, |index| (SHOP.into(), vec![format!("{index}.yaml")]));
    time_to_bind(&mut world, 250);
    let before = world.controller.metric("artifact_downloads");
    for number in 1..=COMMITS {
        let passes = world.controller.reconciliations();
        commit(number);
        e2e::wait_until("a pass over each", || {
            world.controller.reconciliations() >= passes + 250
        });
    }
    let downloads = (world.controller.metric("artifact_downloads") - before) as f64;
    let work = "250 releases on a 21 MB artifact with 6 MiB of SOPS files";
    row(
        work,
        "downloads",
        downloads,
        ("one for each commit", COMMITS as f64),
    );
}

fn many_artifacts() {
    const ARTIFACTS: usize = 150;
    let mut world = new_world();
    let teams = Teams::new(&world, 100);
    let files = teams.files(20, 50);
    for index in 0..ARTIFACTS {
        let content = archive(&[&files[..], &[filling(16)]].concat());
        teams.owner().publish(
            "GitRepository",
            &format!("source-{index}"),
            "main@sha1:0",
            content,
        );
    }
    let count = ARTIFACTS * files.len();
    let spec = |index: usize| {
        (
            format!("source-{}", index % ARTIFACTS),
            vec![format!("{}.yaml", index / ARTIFACTS)],
        )
    };
    teams.create_releases(count, spec);
    time_to_bind(&mut world, count);
    let downloads = world.controller.metric("artifact_downloads") as f64;
    let work = format!("{count} releases on {ARTIFACTS} artifacts and one chart, cold start");
    row(
        &work,
        "downloads",
        downloads,
        ("one for each", (ARTIFACTS + 1) as f64),
    );
}

fn slow_artifact() {
    let mut world = new_world();
    world.controller.start();
    let bystander = Bystander::new(&world);
    let teams = Teams::new(&world, 100);
    let (owner, content) = (
        teams.owner(),
        archive(&[teams.files(1, 50), vec![filling(6_000_000)]].concat()),
    );
    owner.publish("GitRepository", SHOP, "main@sha1:0", content.clone());
    let server = Server::slow(content.clone());
    let mut artifact = owner.stage.artifacts.serve("main@sha1:0", content);
    artifact["url"] = server.url.clone().into();
    set_artifact(
        world.cluster(),
        &owner.get("GitRepository", SHOP).unwrap(),
        &artifact,
        &json!({}),
    );

    let before = world.controller.metric("artifact_downloads");
    teams.create_releases(200, |_| (SHOP.into(), vec!["0.yaml".into()]));
    settled_writes(world.cluster());
    let before_bystander = world.controller.metric("artifact_downloads");
    let time = bystander.time_under_load();
    let of_bystander = world.controller.metric("artifact_downloads") - before_bystander;
    assert!(
        !is_bound(&owner.release("load-0")),
        "the download has ended too early"
    );
    teams.wait_for_all("the download", is_bound);
    let downloads = (world.controller.metric("artifact_downloads") - before - of_bystander) as f64;
    let work =
        "200 releases in 100 namespaces, on one chart and a 6 MB artifact that comes at 200 KB/s";
    row(work, "downloads", downloads, ("one for each", 2.0));
    bystander.report(time);
}

fn large_strangers() {
    let mut world = new_world();
    let team = world.tenant();
    let plain = json!({"valuesFilesEncrypted": null, "decryption": null, "values": {"text": "x".repeat(500_000)}});
    create_all(
        world.cluster(),
        (0..250).map(|index| team.release_manifest(&format!("other-{index}"), &plain)),
    );
    world.controller.start();
    wait_until("the first list", || {
        world.controller.log().contains("controller started")
    });
    plain_row(
        "A start among 250 other HelmReleases of 500 KB",
        "MiB",
        peak_memory(&world.controller),
    );
}
