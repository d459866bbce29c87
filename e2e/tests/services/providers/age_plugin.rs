//! age plugins. A script speaks the plugin protocol, to the real sops and to us.

use std::os::unix::fs::PermissionsExt;

use e2e::process::{command, flux_sops, run_failing, scratch, write_file};
use e2e::tenant::with_password;
use e2e::{Trial, assert_contains, json, trials};

use crate::support::{Cli, Release, encrypt, saved, start_world};

pub fn trials() -> Vec<Trial> {
    trials![only_a_persons_command_runs_a_plugin]
}

const RECIPIENT: &str = "age1mirror1qqqqqqqqelkye2";
const IDENTITY: &str = "AGE-PLUGIN-MIRROR-1QQQQQQQQD8Z2LC";
/// Its stanza holds the file key as it is. It notes each run.
const PLUGIN: &str = r#"#!/bin/sh
echo "$1" >>"$0.runs"
while read -r line; do
  case $line in
    "-> wrap-file-key" | "-> recipient-stanza 0 mirror") read -r key ;;
    "-> done") read -r _; break ;;
  esac
done
case $1 in
  *recipient-v1) printf '%s\n' "-> recipient-stanza 0 mirror" "$key" ;;
  *) printf '%s\n' "-> file-key 0" "$key" ;;
esac
read -r _
read -r _
printf '%s\n' "-> done" ""
"#;

fn only_a_persons_command_runs_a_plugin() {
    let folder = scratch("plugin");
    let program = folder.join("age-plugin-mirror");
    write_file(&program, PLUGIN);
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let runs = || {
        std::fs::read_to_string(program.with_extension("runs"))
            .unwrap()
            .lines()
            .count()
    };
    let environment = [("PATH", &*path), ("SOPS_AGE_KEY", IDENTITY)];
    let file = encrypt(
        &["--age", RECIPIENT],
        &environment,
        &with_password("CANARY-plugin"),
    );

    Cli::values(&file, &[], &environment).gives("CANARY-plugin");
    Cli::values(&file, &["--key", &saved(IDENTITY)], &environment[..1]).gives("CANARY-plugin");
    Cli::values(&file, &[], &environment[1..]).fails(&["age-plugin-mirror is not on the PATH"]);
    assert_eq!(runs(), 3);

    let not_used = "an age plugin identity was not used";
    let manifest = encrypt(&["--age", RECIPIENT], &environment, "kind: Secret");
    let mut sidecar = command(flux_sops());
    sidecar
        .args(["argocd", "generate", &saved(&manifest)])
        .envs(environment);
    assert_contains(&run_failing(&mut sidecar), &[not_used]);
    let world = start_world("flux", &[], &environment);
    Release::with_keys(
        &world.tenant(),
        "shop",
        &file,
        &json!({"a.agekey": IDENTITY}),
    )
    .is_denied(&[not_used]);
    assert_eq!(runs(), 4, "only sops has run it again");
}
