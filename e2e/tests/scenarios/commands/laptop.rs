//! The laptop commands that need a cluster, and their agreement with the controller.

use e2e::docs::transcript::{checkout, code_blocks, shell};
use e2e::kubernetes::cluster::secret_entry;
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::{flux_sops, run, run_failing};
use e2e::repositories::fleet::FleetTenant;
use e2e::tenant::{SECRETS, SHOP, with_password};
use e2e::world::World;
use e2e::{Trial, assert_contains, json, repository, trials};

use crate::helm::helm_delivery::BREAKS;

pub fn trials() -> Vec<Trial> {
    trials![
        template_and_install_agree_with_the_controller,
        install_upgrades_and_fails_closed,
        the_readme_sets_up_a_cluster,
        scenarios_run_on_a_named_cluster_only
    ]
}

fn template_and_install_agree_with_the_controller() {
    let world = World::start("helm", &["--no-cross-namespace-refs"]);
    for member in FleetTenant::all(&world) {
        let (team, release) = (&member.tenant, member.apply("http://127.0.0.1:1/unused"));
        let name = release["metadata"]["name"].as_str().unwrap();
        team.commit_as("fleet");
        team.build(&team.helm_chart(&release));
        team.wait_for(name, "Ready", "InstallSucceeded");
        assert_eq!(member.installed(name), member.rendered());

        team.delete("HelmRelease", name);
        e2e::wait_until("the uninstall", || team.get("HelmRelease", name).is_none());
        run(member
            .cli("install")
            .env("KUBECONFIG", &world.cluster().kubeconfig));
        assert_eq!(member.installed(name), member.rendered());
    }
}

fn install_upgrades_and_fails_closed() {
    let world = World::new(ControlPlane::shared(), "helm", &[]);
    let team = world.tenant();
    let install = |values: &str, changes| {
        team.write_encrypted(SECRETS, values);
        team.write(
            "release.json",
            team.release_manifest(SHOP, &changes).to_string(),
        );
        let mut cli = world.cluster().command(flux_sops());
        cli.current_dir(&team.folder)
            .args(["install", "-f", "release.json"])
            .env("SOPS_AGE_KEY", &team.key.identity);
        cli
    };
    let password = || secret_entry(&team.get("Secret", "shop-db").unwrap(), "password").unwrap();
    // The words of this password are also those with which helm reports that there is no release.
    assert_contains(
        &run(&mut install(&with_password("CANARY not found"), json!({}))),
        &["/shop installed"],
    );
    assert_contains(
        &run(&mut install(&with_password("CANARY-2"), json!({}))),
        &["/shop upgraded"],
    );
    assert_eq!(password(), "CANARY-2");

    let next = with_password("CANARY-3");
    assert_contains(
        &run_failing(install(&next, json!({})).env_remove("SOPS_AGE_KEY")),
        &["no key can decrypt"],
    );
    assert_contains(
        &run_failing(install(&next, json!({})).arg("--kube-context=none")),
        &["--kube-context"],
    );
    let drift = json!({"driftDetection": {"mode": "enabled"}});
    assert_contains(
        &run_failing(&mut install(&next, drift)),
        &["spec.driftDetection", "--ignore-unsupported"],
    );
    team.write(
        "charts/shop/templates/fails.yaml",
        "{{ fail .Values.db.password }}",
    );
    let message = run_failing(&mut install(&next, json!({})));
    assert!(
        message.contains("***") && !message.contains("CANARY"),
        "{message}"
    );
    assert_eq!(team.revision_states(SHOP), ["superseded", "deployed"]);

    team.write("charts/shop/templates/fails.yaml", BREAKS);
    run_failing(&mut install(
        &(next + "broken: true\n"),
        json!({"upgrade": {"remediation": {"retries": 1}}}),
    ));
    assert_eq!(
        (&*password(), &*team.revision_states(SHOP).pop().unwrap()),
        ("CANARY-2", "deployed")
    );
}

fn the_readme_sets_up_a_cluster() {
    let (plane, readme) = (
        ControlPlane::start_bare(false),
        std::fs::read_to_string(repository("README.md")).unwrap(),
    );
    plane.install_flux_crds();
    plane.cluster.create_namespace("flux-system");
    let script = code_blocks(&readme, "sh")
        .into_iter()
        .find(|block| block.contains("flux-sops crd apply"))
        .unwrap();
    let mut bash = shell(&checkout(&["charts"]), script);
    run(bash
        .env("KUBECONFIG", &plane.cluster.kubeconfig)
        .env("IMAGE", "registry.example.com/flux-sops"));
    assert!(
        plane
            .cluster
            .get("ValidatingAdmissionPolicy", "", "flux-sops-gate")
            .is_some()
    );
    let explained = run(plane.cluster.command("kubectl").args([
        "get",
        "crd/helmreleases.helm.toolkit.fluxcd.io",
        "--output=yaml",
    ]));
    assert_contains(&explained, &["valuesFilesEncrypted"]);
}

/// As `make kind` runs them.
fn scenarios_run_on_a_named_cluster_only() {
    let plane = ControlPlane::start_bare(true);
    let scenario = |variables: &[(&str, &std::ffi::OsStr)]| {
        let mut scenarios = plane.cluster.command(std::env::current_exe().unwrap());
        scenarios
            .arg("flux_delivery::the_secret_is_restored")
            .env("FLUX_SOPS_BINARY", flux_sops());
        assert_contains(
            &run(scenarios.envs(variables.iter().copied())),
            &["1 passed"],
        );
        plane.cluster.list("HelmRelease", "").len()
    };
    assert_eq!(scenario(&[]), 0, "KUBECONFIG was used");
    let named = [
        ("FLUX_SOPS_KUBECONFIG", plane.cluster.kubeconfig.as_os_str()),
        ("FLUX_SOPS_CONTEXT", "local".as_ref()),
    ];
    assert_eq!(scenario(&named), 1);
}
