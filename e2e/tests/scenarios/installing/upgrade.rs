//! From an earlier release's installation to this one, with releases live under Flux's real
//! controllers.

use std::path::PathBuf;
use std::sync::Arc;

use e2e::binding::annotation;
use e2e::docs::manual::{Steps, section};
use e2e::kubernetes::cluster::condition;
use e2e::kubernetes::control_plane::{ControlPlane, RUNTIME_NAMESPACE, flux_crds};
use e2e::process::{command, flux_sops, run};
use e2e::repositories::gitops::{Chart, Content, GitOps};
use e2e::tenant::SHOP;
use e2e::world::World;
use e2e::{Trial, flux, json, repository, skip_if, trials};

const EARLIER: [&str; 2] = ["FLUX_SOPS_EARLIER_BINARY", "FLUX_SOPS_EARLIER_CHART"];

pub fn trials() -> Vec<Trial> {
    let is_given = EARLIER.iter().all(|name| std::env::var_os(name).is_some());
    let missing = flux::missing().or((!is_given).then(|| format!("set {}", EARLIER.join(", "))));
    skip_if(
        missing,
        trials![
            makes_no_helm_revision_and_holds_nothing,
            setup_takes_over_from_the_chart
        ],
    )
}

fn makes_no_helm_revision_and_holds_nothing() {
    let [binary, chart] = EARLIER.map(|name| PathBuf::from(std::env::var_os(name).unwrap()));
    let plane = Arc::new(ControlPlane::start_bare(true));
    plane.install_with(
        &binary,
        ["flux", "helm"]
            .iter()
            .flat_map(|delivery| plane.manifests_of(&chart, delivery, &[]))
            .collect(),
    );
    let settings = [
        ("flux", Chart::Registry),
        ("flux", Chart::GitRevision),
        ("helm", Chart::Oci),
    ];
    let mut shops = settings.map(|(delivery, chart)| {
        let mut world = World::new(plane.clone(), delivery, &[]);
        world.controller.binary = binary.clone();
        let mut shop = GitOps::in_world(world, chart);
        shop.is_ours_first = true;
        // The earlier gate passes over `helm` delivery by this label.
        let labels = json!({"flux-sops/delivery": delivery});
        shop.install(&json!({"wait": true, "commonMetadata": {"labels": labels}}));
        shop
    });
    let assert_untouched = |shops: &[GitOps]| {
        for shop in shops {
            shop.must("flux reconcile helmrelease shop --timeout=1m");
            assert_eq!(shop.released(), [Content::all(0)]);
            assert_eq!(
                condition(&shop.team.release(SHOP), "ValuesDecrypted")["status"],
                "True"
            );
        }
    };

    run(plane.cluster.command(flux_sops()).args(["crd", "apply"]));
    assert_untouched(&shops);
    for manifest in ["flux", "helm"]
        .iter()
        .flat_map(|delivery| plane.chart_manifests(delivery))
    {
        plane.cluster.apply(&manifest);
    }
    // One Kustomization is behind its source, so only the old status tells which files are right.
    shops[0].must("flux suspend kustomization apps");
    let unapplied = shops[0].push(Content::all(1));
    let source = || shops[0].team.get("GitRepository", SHOP).unwrap()["status"].to_string();
    e2e::wait_until("the artifact", || source().contains(&unapplied));
    for shop in &mut shops {
        shop.world.controller.binary = flux_sops();
        shop.world.controller.start();
        wait_until_migrated(shop);
    }
    assert_untouched(&shops);
    shops[0].must("flux resume kustomization apps");
    for shop in &mut shops {
        let next = Content::all(1);
        shop.release_commit(next);
        assert_eq!(shop.released(), [Content::all(0), next]);
        assert_eq!(shop.team.warnings(), [""; 0]);
    }
}

/// The earlier release had its CRD patch in Git, and its chart installed by helm.
fn setup_takes_over_from_the_chart() {
    let [binary, chart] = EARLIER.map(|name| PathBuf::from(std::env::var_os(name).unwrap()));
    let plane = Arc::new(ControlPlane::start_bare(false));
    let cluster = &plane.cluster.clone();
    plane.install_flux_crds();
    run(cluster.command(&binary).args(["crd", "apply"]));
    // The harness wants an account of its own to exist.
    cluster.create_namespace(RUNTIME_NAMESPACE);
    let metadata = json!({"name": "flux", "namespace": RUNTIME_NAMESPACE});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
    let mut world = World::unsharded(plane, "flux");
    let system = world.tenant_in("flux-system");
    run(cluster
        .command("helm")
        .args(["install", "flux-sops", "--namespace=flux-system"])
        .arg(chart));
    world.controller.binary = binary.clone();
    world.controller.kubeconfig = cluster.kubeconfig_for("flux-system", "flux-sops");
    let mut shop = GitOps::in_world(world, Chart::Registry);
    system.write(
        "apps/gotk-components.yaml",
        flux_crds()
            .iter()
            .map(|crd| format!("---\n{crd}\n"))
            .collect::<String>(),
    );
    system.write(
        "apps/flux-sops/kustomization.yaml",
        run(command(&binary).args(["crd", "patch", "-o", "kustomize"])),
    );
    system.write(
        "apps/kustomization.yaml",
        "resources:\n- gotk-components.yaml\ncomponents: [flux-sops]\n",
    );
    let _git = system.serve_repository();
    system.apply_kustomization(&json!({}));
    system.wait_for_kustomization(&system.git_push(), "ReconciliationSucceeded", "");
    shop.is_ours_first = true;
    shop.install(&json!({"wait": true}));

    run(command(flux_sops())
        .args(["setup", "apps", "--image=example.com/flux-sops:2"])
        .current_dir(&system.folder));
    let kubectl = |words: &str| {
        run(cluster
            .command("kubectl")
            .args(words.split(' '))
            .arg("--namespace=flux-system"))
    };
    let page = std::fs::read_to_string(repository("docs/install.md")).unwrap();
    let steps = Steps::of(section(&page, "Upgrade"));
    steps.run(cluster.command("bash").args(["-ec", &steps.script]));
    system.wait_for_kustomization(&system.git_push(), "ReconciliationSucceeded", "");
    assert_eq!(
        kubectl("get deployments --output=jsonpath={..image}"),
        "example.com/flux-sops:2"
    );
    shop.world.controller.binary = flux_sops();
    shop.world.controller.start();
    wait_until_migrated(&shop);
    shop.must("flux reconcile helmrelease shop --timeout=1m");
    assert_eq!(shop.released(), [Content::all(0)]);
    shop.release_commit(Content::all(1));
    assert_eq!(shop.released(), [0, 1].map(Content::all));
}

fn wait_until_migrated(shop: &GitOps) {
    e2e::wait_until("the record", || {
        annotation(&shop.team.release(SHOP), "record").is_string()
    });
    shop.team.reconcile(&shop.world.controller, SHOP);
    assert!(shop.team.release(SHOP)["spec"]["valuesBinding"].is_null());
}
