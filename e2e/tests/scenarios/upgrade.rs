//! From an earlier release's installation to this one, with releases live under Flux's real controllers.

use std::path::PathBuf;
use std::sync::Arc;

use e2e::cluster::condition;
use e2e::control_plane::ControlPlane;
use e2e::gitops::{Chart, Content, GitOps};
use e2e::process::{flux_sops, run};
use e2e::tenant::SHOP;
use e2e::world::World;
use e2e::{Trial, flux, json, skip_if, trials};

const EARLIER: [&str; 2] = ["FLUX_SOPS_EARLIER_BINARY", "FLUX_SOPS_EARLIER_CHART"];

pub fn trials() -> Vec<Trial> {
    let is_given = EARLIER.iter().all(|name| std::env::var_os(name).is_some());
    let missing = flux::missing().or((!is_given).then(|| format!("set {}", EARLIER.join(", "))));
    skip_if(missing, trials![makes_no_helm_revision_and_holds_nothing])
}

fn makes_no_helm_revision_and_holds_nothing() {
    let [binary, chart] = EARLIER.map(|name| PathBuf::from(std::env::var_os(name).unwrap()));
    let plane = Arc::new(ControlPlane::start_bare(true));
    plane.install_with(
        &binary,
        ["flux", "helm"].iter().flat_map(|delivery| plane.manifests_of(&chart, delivery, &[])).collect(),
    );
    let settings = [("flux", Chart::Registry), ("flux", Chart::GitRevision), ("helm", Chart::Oci)];
    let mut shops = settings.map(|(delivery, chart)| {
        let mut world = World::new(plane.clone(), delivery, &[]);
        world.controller.binary = binary.clone();
        let mut shop = GitOps::in_world(world, chart);
        shop.is_ours_first = true;
        shop.install(&json!({"wait": true}));
        shop
    });
    let assert_untouched = |shops: &[GitOps]| {
        for shop in shops {
            shop.must("flux reconcile helmrelease shop --timeout=1m");
            assert_eq!(shop.released(), [Content::all(0)]);
            assert_eq!(condition(&shop.team.release(SHOP), "ValuesDecrypted")["status"], "True");
        }
    };

    run(plane.cluster.command(flux_sops()).args(["crd", "apply"]));
    assert_untouched(&shops);
    for manifest in ["flux", "helm"].iter().flat_map(|delivery| plane.chart_manifests(delivery)) {
        plane.cluster.apply(&manifest);
    }
    assert_untouched(&shops);
    for shop in &mut shops {
        shop.world.controller.binary = flux_sops();
        shop.world.controller.start();
        e2e::wait_until("the new status", || {
            shop.team.release(SHOP)["status"]["encryptedValues"]["kustomization"].is_string()
        });
    }
    assert_untouched(&shops);
    for shop in &mut shops {
        let next = Content::all(1);
        shop.release_commit(next);
        assert_eq!(shop.released(), [Content::all(0), next]);
        assert_eq!(shop.team.warnings(), [""; 0]);
    }
}
