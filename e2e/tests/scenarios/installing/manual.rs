//! The README and the tutorial, followed as they are written, beside Flux's real controllers.

use std::time::Duration;

use e2e::bootstrap::{Bootstrapped, FLUX_SYSTEM};
use e2e::docs::manual::{Steps, section};
use e2e::docs::transcript::{code_blocks, shell};
use e2e::kubernetes::cluster::secret_entry;
use e2e::process::{copy_folder, run, scratch};
use e2e::{Trial, flux, json, repository, skip_if, trials, wait_until};

pub fn trials() -> Vec<Trial> {
    let all = trials![
        the_readme_deploys_after_setup,
        the_readme_deploys_after_setup_where_mutation_is_served,
        the_readme_deploys_after_the_chart,
        the_readme_deploys_after_the_chart_where_mutation_is_served,
        reverting_setup_removes_it,
        the_tutorial_releases_and_rotates,
    ];
    skip_if(flux::missing(), all)
}

fn page(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap()
}

fn follow(fleet: &mut Bootstrapped, markdown: &str) {
    let steps = Steps::of(markdown);
    let mut bash = shell(&fleet.clone, &steps.script);
    bash.env("KUBECONFIG", &fleet.cluster().kubeconfig);
    bash.env("HOME", scratch("home"))
        .env("IMAGE", "registry.example.com/flux-sops");
    let reader = std::thread::spawn(move || steps.run(&mut bash));
    while !reader.is_finished() {
        fleet.run_our_deployment();
        std::thread::sleep(Duration::from_millis(200));
    }
    reader
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

fn released_password(fleet: &Bootstrapped, namespace: &str) -> String {
    secret_entry(
        &fleet.cluster().get("Secret", namespace, "shop-db").unwrap(),
        "password",
    )
    .unwrap()
}

fn follow_readme(mut fleet: Bootstrapped, installation: &str) {
    let readme = page("README.md");
    copy_folder(
        &repository("fixtures/fleet/charts/shop"),
        &fleet.clone.join("charts/shop"),
    );
    copy_folder(
        &repository("charts/flux-sops"),
        &fleet.clone.join("charts/flux-sops"),
    );
    let release = format!("```yaml\n{}```", code_blocks(&readme, "yaml")[0]);
    follow(
        &mut fleet,
        &[
            section(&readme, installation),
            &release,
            section(&readme, "A first release"),
        ]
        .concat(),
    );
    assert_eq!(released_password(&fleet, "default"), "correct-horse");
}

fn the_readme_deploys_after_setup() {
    follow_readme(Bootstrapped::start(false), "After flux bootstrap");
}

fn the_readme_deploys_after_setup_where_mutation_is_served() {
    follow_readme(Bootstrapped::start(true), "After flux bootstrap");
}

fn the_readme_deploys_after_the_chart() {
    follow_readme(Bootstrapped::start_installed(false), "After flux install");
}

fn the_readme_deploys_after_the_chart_where_mutation_is_served() {
    follow_readme(Bootstrapped::start_installed(true), "After flux install");
}

fn reverting_setup_removes_it() {
    let mut fleet = Bootstrapped::start(false);
    follow(
        &mut fleet,
        section(&page("README.md"), "After flux bootstrap"),
    );
    assert!(fleet.deployment().is_some());
    run(&mut shell(
        &fleet.clone,
        "git revert --no-edit HEAD && git push",
    ));
    let cluster = fleet.cluster();
    let request =
        json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": "revert"}}});
    cluster
        .patch("GitRepository", FLUX_SYSTEM, FLUX_SYSTEM, &request)
        .unwrap();
    wait_until("our Deployment to go", || fleet.deployment().is_none());
    fleet.wait_for_kustomization(FLUX_SYSTEM, "True");
    let crd = cluster.get(
        "CustomResourceDefinition",
        "",
        "helmreleases.helm.toolkit.fluxcd.io",
    );
    assert!(!crd.unwrap().to_string().contains("valuesFilesEncrypted"));
}

fn the_tutorial_releases_and_rotates() {
    let mut fleet = Bootstrapped::start(false);
    follow(&mut fleet, &page("docs/tutorial.md"));
    assert_eq!(released_password(&fleet, "shop"), "battery-staple");
    let secrets = fleet.cluster().list("Secret", "shop");
    assert_eq!(
        secrets
            .iter()
            .filter(|secret| secret["type"] == "helm.sh/release.v1")
            .count(),
        2
    );
}
