//! How `install` learns whether Helm has a release already.

use std::os::unix::fs::PermissionsExt;

use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::{flux_sops, run};
use e2e::tenant::{SECRETS, SHOP, with_password};
use e2e::world::World;
use e2e::{Trial, assert_contains, json, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        install_reads_no_wording_of_helm_4,
        install_reads_no_wording_of_helm_3
    ]
}

fn install_reads_no_wording_of_helm_4() {
    install_with_other_messages("helm");
}

fn install_reads_no_wording_of_helm_3() {
    install_with_other_messages(&std::env::var("FLUX_SOPS_HELM3").unwrap());
}

fn install_with_other_messages(helm: &str) {
    let world = World::new(ControlPlane::shared(), "helm", &[]);
    let team = world.tenant();
    let script = format!(
        "#!/usr/bin/env bash\nset -o pipefail\n{{ '{helm}' \"$@\" 2>&1 >&3 | tr a-z A-Z >&2; }} 3>&1\n"
    );
    team.write("reworded-helm", script);
    let reworded = team.folder.join("reworded-helm");
    std::fs::set_permissions(&reworded, std::fs::Permissions::from_mode(0o755)).unwrap();
    team.write_encrypted(SECRETS, &with_password("CANARY"));
    let install = |name: &str| {
        team.write(
            "release.json",
            team.release_manifest(name, &json!({})).to_string(),
        );
        let mut cli = world.cluster().command(flux_sops());
        cli.current_dir(&team.folder)
            .env("SOPS_AGE_KEY", &team.key.identity);
        run(cli
            .args(["install", "-f", "release.json", "--helm"])
            .arg(&reworded))
    };

    assert_contains(&install("shop-two"), &["/shop-two installed"]);
    assert_contains(&install(SHOP), &["/shop installed"]);
    assert_contains(&install(SHOP), &["/shop upgraded"]);
    run(world.cluster().command(helm).args([
        "uninstall",
        SHOP,
        "--keep-history",
        "--namespace",
        &team.namespace,
    ]));
    assert_contains(&install(SHOP), &["/shop installed"]);
    assert_eq!(team.revisions(SHOP).len(), 3);
}
