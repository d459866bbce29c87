//! The laptop commands on a whole repository.

use std::path::{Path, PathBuf};

use e2e::json;
use e2e::process::{command, flux_sops, output, run, scratch, write_file};
use e2e::repositories::git::commit_all;
use e2e::tenant::AgeKey;

use crate::measure::{medians, milliseconds, row, values_yaml};

/// Ten releases to a Kustomization, and twenty other files for each release.
fn generate(releases: usize) -> PathBuf {
    let (folder, file) = (
        scratch("repository"),
        AgeKey::generate().encrypt(&values_yaml(20)),
    );
    let source =
        json!({"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"});
    let object = |version: &str, kind: &str, name: &str, spec| {
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": "flux-system"}, "spec": spec}).to_string()
    };
    for number in 0..releases {
        let (name, team) = (format!("app-{number}"), format!("team-{}", number / 10));
        let spec = json!({
            "interval": "1h",
            "chart": {"spec": {"chart": "charts/shop", "sourceRef": source}},
            "valuesFilesSourceRef": source,
            "valuesFilesEncrypted": [format!("secrets/{name}.yaml")],
            "decryption": {"provider": "sops"},
        });
        write_file(
            &folder.join(format!("{team}/{name}.yaml")),
            object("helm.toolkit.fluxcd.io/v2", "HelmRelease", &name, spec),
        );
        let spec = json!({"path": team, "sourceRef": source});
        write_file(
            &folder.join(format!("cluster/{team}.yaml")),
            object(
                "kustomize.toolkit.fluxcd.io/v1",
                "Kustomization",
                &team,
                spec,
            ),
        );
        write_file(&folder.join(format!("secrets/{name}.yaml")), &file);
        (0..20).for_each(|other| {
            write_file(&folder.join(format!("other/{name}/{other}.yaml")), "a: b\n")
        });
    }
    write_file(
        &folder.join("charts/shop/Chart.yaml"),
        "{apiVersion: v2, name: shop, version: 1.0.0}",
    );
    commit_all(&folder);
    folder
}

/// Of the command and all that it starts.
fn cpu_milliseconds(folder: &Path, words: &str) -> f64 {
    let script = format!("TIMEFORMAT='%U %S'; time flux-sops {words} >/dev/null 2>&1");
    let result = output(&mut e2e::docs::transcript::shell(folder, &script), "");
    assert!(result.status.success(), "{words} failed");
    String::from_utf8_lossy(&result.stderr)
        .split_whitespace()
        .map(|seconds| seconds.parse::<f64>().unwrap() * 1000.0)
        .sum()
}

pub fn growth() {
    let folders = [generate(500), generate(50)];
    for (name, words) in [
        ("check", "check --cluster cluster"),
        ("diff", "diff --cluster cluster --base HEAD"),
    ] {
        let [large, small] = medians(3, |side| cpu_milliseconds(&folders[side], words));
        row(
            &format!("`{name}`, ten times the releases and files"),
            "ms of CPU",
            large,
            ("50 releases", small),
        );
    }
}

pub fn against_flux_local() {
    let Some(cluster) = std::env::var_os("FLUX_SOPS_BENCH_CLUSTER") else {
        return println!(
            "| `check --cluster` | skipped: it needs FLUX_SOPS_BENCH_CLUSTER and flux-local | | |"
        );
    };
    let [ours, theirs] = medians(3, |side| {
        let mut program = if side == 0 {
            command(flux_sops())
        } else {
            command("flux-local")
        };
        program.args(if side == 0 {
            &["check", "--offline", "--cluster"][..]
        } else {
            &["get", "hr", "--all-namespaces", "--path"]
        });
        milliseconds(|| drop(run(program.arg(&cluster).current_dir(&cluster))))
    });
    row(
        "`check --cluster` on a real repository",
        "ms",
        ours,
        ("`flux-local get hr`", theirs),
    );
}
