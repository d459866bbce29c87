//! What artifacts cost: sharing one, and streaming a large one.

use e2e::json;
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::stand_ins::sources::archive;
use e2e::tenant::{SHOP, with_password};
use e2e::world::World;

use crate::binding::{chart_ref, create_all, package, time_to_bind};
use crate::measure::{peak_memory, plain_row};

pub fn run() {
    let mut world = World::new(ControlPlane::start(true), "flux", &[]);
    let team = world.tenant();
    team.publish("HelmChart", SHOP, "1.0.0", package(&team, "1.0.0"));
    create_all(
        world.cluster(),
        (0..100).map(|index| team.release_manifest(&format!("shop-{index}"), &chart_ref())),
    );
    time_to_bind(&mut world, 100);
    plain_row(
        "100 releases that share an artifact",
        "download",
        world.controller.metric("artifact_downloads") as f64,
    );

    // Random bytes do not compress, so the download is as large as the content.
    let (mut filling, secrets) = (
        vec![0; 500 << 20],
        team.key.encrypt(&with_password("large")),
    );
    rand::fill(&mut filling[..]);
    team.publish(
        "GitRepository",
        "large",
        "main",
        archive(&[
            ("filling".into(), filling),
            ("secrets.enc.yaml".into(), secrets.into()),
        ]),
    );
    let (before, mut changes) = (peak_memory(&world.controller), chart_ref());
    changes["valuesFilesSourceRef"] = json!({"kind": "GitRepository", "name": "large"});
    team.apply_release("large", &changes);
    team.wait_for_password("large", "large");
    plain_row(
        "A 500 MiB artifact with one small file",
        "MiB more",
        peak_memory(&world.controller) - before,
    );
}
