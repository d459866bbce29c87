//! Commits to a monorepo that has a file for each of 1000 releases.

use e2e::kubernetes::control_plane::ControlPlane;
use e2e::stand_ins::sources::{archive, set_artifact};
use e2e::tenant::{SHOP, Tenant};
use e2e::world::World;
use e2e::{Json, json};

use crate::binding::{
    WRITES, api_requests, create_all, files_from, package, settled_writes, time_to_bind,
};
use crate::measure::{medians, plain_row, row, time_until, values_yaml};

const RELEASES: usize = 1000;

/// The same files serve two sources: `shared` for all releases, and `alone` for one more.
struct Monorepo {
    owner: Tenant,
    files: Vec<(String, Vec<u8>)>,
    commits: usize,
}

impl Monorepo {
    fn next_artifact(&mut self) -> Json {
        self.commits += 1;
        let readme = [(
            "README.md".to_owned(),
            self.commits.to_string().into_bytes(),
        )];
        let revision = format!("main@sha1:{:040}", self.commits);
        self.owner
            .stage
            .artifacts
            .serve(&revision, archive(&[&self.files[..], &readme].concat()))
    }

    fn announce(&self, source: &Json, artifact: &Json) {
        set_artifact(self.owner.cluster(), source, artifact, &json!({}));
    }

    fn release(&self, team: &Tenant, name: &str, source: &str, index: usize) -> Json {
        team.release_manifest(
            name,
            &files_from(&self.owner.namespace, source, &[&self.files[index].0]),
        )
    }
}

pub fn run() {
    let mut world = World::new(ControlPlane::start(true), "flux", &[]);
    let cluster = &world.cluster().clone();
    let owner = world.tenant();
    owner.publish("HelmChart", SHOP, "1.0.0", package(&owner, "1.0.0"));
    let teams: Vec<Tenant> = (0..100).map(|_| world.tenant()).collect();
    teams
        .iter()
        .for_each(|team| team.set_secret("sops-keys", &json!({"age.agekey": owner.key.identity})));
    // Copies are further apart than gzip looks back, so they compress as distinct files do.
    let contents: Vec<String> = (0..20)
        .map(|_| owner.key.encrypt(&values_yaml(50)))
        .collect();
    let file = |index: usize| {
        (
            format!("apps/{index}/values.yaml"),
            contents[index % contents.len()].clone().into_bytes(),
        )
    };
    let mut monorepo = Monorepo {
        owner,
        files: (0..RELEASES).map(file).collect(),
        commits: 0,
    };
    let sources = ["shared", "alone"].map(|name| {
        monorepo.owner.publish(
            "GitRepository",
            name,
            "main@sha1:0",
            archive(&monorepo.files),
        );
        monorepo.owner.get("GitRepository", name).unwrap()
    });
    let place = |index: usize| (&teams[index % teams.len()], format!("shop-{index}"));
    create_all(
        cluster,
        (0..RELEASES)
            .map(|index| monorepo.release(place(index).0, &place(index).1, "shared", index)),
    );
    cluster.apply(&monorepo.release(&monorepo.owner, SHOP, "alone", 0));
    time_to_bind(&mut world, RELEASES + 1);

    let count = || {
        settled_writes(cluster);
        [
            (
                "downloads",
                world.controller.metric("artifact_downloads") as f64,
            ),
            (
                "requests for Secrets and Events",
                api_requests(
                    cluster,
                    &[&WRITES[..], &["GET"]].concat(),
                    &["secrets", "events"],
                ),
            ),
            (
                "writes to HelmReleases",
                api_requests(cluster, &WRITES, &["helmreleases"]),
            ),
        ]
    };
    let before = count();
    let artifact = monorepo.next_artifact();
    let passes = world.controller.reconciliations();
    monorepo.announce(&sources[0], &artifact);
    e2e::wait_until("a pass over each", || {
        world.controller.reconciliations() >= passes + RELEASES as u64
    });
    let mut work = "A commit that changes none of 1000 releases' files";
    for ((unit, before), (_, after)) in before.into_iter().zip(count()) {
        plain_row(std::mem::take(&mut work), unit, after - before);
    }

    let [among_all, alone] = medians(7, |side| {
        let index = if side == 0 {
            rand::random_range(1..RELEASES)
        } else {
            0
        };
        monorepo.files[index].1 = monorepo.owner.key.encrypt(&values_yaml(50)).into_bytes();
        let artifact = monorepo.next_artifact();
        let (team, name) = if side == 0 {
            place(index)
        } else {
            (&monorepo.owner, SHOP.to_owned())
        };
        let token = e2e::binding::annotation(&team.release(&name), "token").clone();
        let is_bound = |release: &Json| {
            release["metadata"]["name"] == name
                && *e2e::binding::annotation(release, "token") != token
        };
        let time = time_until(
            cluster,
            "HelmRelease",
            &team.namespace,
            || monorepo.announce(&sources[side], &artifact),
            is_bound,
        );
        if side == 1 {
            // The shared source must not see this as a second change.
            monorepo.files[0] = file(0);
        }
        settled_writes(cluster);
        time
    });
    row(
        "A commit that changes one of them, until it is bound",
        "ms",
        among_all,
        ("that release alone", alone),
    );
}
