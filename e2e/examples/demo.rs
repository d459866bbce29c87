//! `make demo`: an install and a rotation on a throwaway control plane. Whatever it starts ends
//! with it.

use e2e::json;
use e2e::kubernetes::cluster::secret_entry;
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::run;
use e2e::tenant::{SECRETS, SHOP, Tenant, with_password};
use e2e::world::World;

fn step(text: &str) {
    println!("\n==> {text}");
}

fn show(team: &Tenant, program: &str, arguments: &str) {
    println!("$ {program} {arguments}");
    print!(
        "{}",
        run(team
            .cluster()
            .command(program)
            .args(arguments.split(' '))
            .args(["--namespace", &team.namespace]))
    );
}

fn show_release(team: &Tenant) {
    show(team, "flux", "get helmreleases");
    show(team, "helm", "get values shop");
    let secret = team.get("Secret", "shop-db").unwrap();
    println!(
        "The chart's Secret holds the password {}",
        secret_entry(&secret, "password").unwrap()
    );
}

fn main() {
    step("Starting etcd, kube-apiserver and `flux-sops controller --delivery=helm` on loopback");
    println!("A small stand-in serves the chart in place of Flux's source-controller.");
    let mut world = World::new(ControlPlane::start_for_helm_delivery(), "helm", &[]);
    world.controller.start();
    let team = world.tenant_in("team-a");

    step(&format!("Encrypting {SECRETS} with sops and a new age key"));
    team.write_encrypted(SECRETS, &with_password("correct-horse"));
    team.read(SECRETS)
        .lines()
        .take(2)
        .for_each(|line| println!("{line}"));

    step("Applying the HelmRelease");
    let mut manifest = team.release_manifest(SHOP, &json!({"chart": {"metadata": null}}));
    e2e::merge(&mut manifest, &json!({"metadata": {"labels": null}}));
    print!("{}", serde_saphyr::to_string(&manifest).unwrap());
    team.deploy(SHOP, &json!({}));
    team.wait_for_password(SHOP, "correct-horse");
    show_release(&team);

    step("Committing a new password");
    team.push_password("battery-staple");
    team.wait_for_password(SHOP, "battery-staple");
    show_release(&team);
    show(&team, "helm", "history shop");

    step("Cleaning up");
}
