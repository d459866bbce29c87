//! `install` of a HelmRelease that has our fields in the annotation. The transcripts have the
//! commands that need no cluster.

use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::{flux_sops, run, run_failing};
use e2e::tenant::{SECRETS, SHOP, move_fields_to_annotation, with_password};
use e2e::world::World;
use e2e::{Json, Trial, assert_contains, json, trials};

pub fn trials() -> Vec<Trial> {
    trials![install_reads_the_annotation]
}

fn install_reads_the_annotation() {
    let world = World::new(ControlPlane::shared(), "helm", &[]);
    let team = world.tenant();
    team.write_encrypted(SECRETS, &with_password("CANARY"));
    let install = |release: &Json| {
        team.write("release.json", release.to_string());
        let mut cli = world.cluster().command(flux_sops());
        cli.current_dir(&team.folder)
            .env("SOPS_AGE_KEY", &team.key.identity);
        cli.args(["install", "-f", "release.json"]);
        cli
    };
    let mut release = team.release_manifest(SHOP, &json!({}));
    move_fields_to_annotation(&mut release);
    run(&mut install(&release));
    assert_eq!(
        team.installed_values(SHOP).unwrap()["db"]["password"],
        "CANARY"
    );

    release["metadata"]["annotations"]["flux-sops/values"] = "valuesFilesEncrypted: [a".into();
    assert_contains(
        &run_failing(&mut install(&release)),
        &["flux-sops/values", "not valid YAML"],
    );
    assert_eq!(team.revisions(SHOP).len(), 1);
}
