//! The examples of docs/helmrelease.md, applied as they are written.

use e2e::docs::transcript::{code_blocks, shell};
use e2e::kubernetes::cluster::condition;
use e2e::process::run;
use e2e::stand_ins::sources::{package_chart, sha256};
use e2e::tenant::with_password;
use e2e::world::World;
use e2e::{Trial, merge, parse_yaml, repository, trials};

pub fn trials() -> Vec<Trial> {
    trials![the_fields_are_delivered, the_annotation_is_delivered]
}

fn the_fields_are_delivered() {
    assert_delivered(0);
}

fn the_annotation_is_delivered() {
    assert_delivered(1);
}

fn assert_delivered(example: usize) {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    let page = std::fs::read_to_string(repository("docs/helmrelease.md")).unwrap();
    let page = page.replace("team-a", &team.namespace);

    team.delete("Secret", "sops-keys");
    team.write("envs/prod.enc.yaml", with_password("CANARY"));
    let mut steps = shell(&team.folder, code_blocks(&page, "sh")[0]);
    run(steps.env("KUBECONFIG", &world.cluster().kubeconfig));
    team.commit_as("fleet");
    let chart = package_chart(&team.folder.join("charts/shop"), "1.0.0");
    let revision = format!("1.0.0@sha256:{}", sha256(&chart));
    team.publish("OCIRepository", "redis", &revision, chart);

    let mut release = parse_yaml(code_blocks(&page, "yaml")[example]).remove(0);
    merge(&mut release["metadata"]["labels"], &team.stage.labels());
    world.cluster().apply(&release);

    team.wait_for_password("redis", "CANARY");
    let decrypted = condition(&team.release("redis"), "ValuesDecrypted").to_string();
    assert!(decrypted.contains("decrypted 1 file"), "{decrypted}");
}
