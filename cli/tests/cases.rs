//! Every case in `fixtures/cases`, through `flux-sops values -o json`.

use std::path::{Path, PathBuf};

use e2e::process::{command, flux_sops, output};
use e2e::{Json, json, repository};

fn entries(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let found = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut paths: Vec<PathBuf> = found
        .filter(|path| is_wanted(path.file_name().unwrap().to_str().unwrap()))
        .collect();
    paths.sort();
    paths
}

/// Helm holds every number as a float.
fn as_helm_holds(value: Json) -> Json {
    match value {
        Json::Number(number) => json!(number.as_f64()),
        Json::Array(items) => items.into_iter().map(as_helm_holds).collect(),
        Json::Object(fields) => fields
            .into_iter()
            .map(|(name, value)| (name, as_helm_holds(value)))
            .collect(),
        other => other,
    }
}

fn check(case: &Path, keys: &[PathBuf]) -> Result<(), String> {
    let mut values = command(flux_sops());
    values
        .args(["values", "-o", "json"])
        .args(entries(case, |name| name.contains(".enc.")));
    keys.iter().for_each(|key| _ = values.arg("--key").arg(key));
    let result = output(&mut values, "");
    let (printed, message) = (
        String::from_utf8_lossy(&result.stdout),
        String::from_utf8_lossy(&result.stderr),
    );
    let parse = |text: &str| serde_json::from_str(text).map(as_helm_holds).ok();
    let is_right = match std::fs::read_to_string(case.join("expected-error.txt")) {
        Ok(cause) => {
            result.status.code() == Some(1) && printed.is_empty() && message.contains(cause.trim())
        }
        Err(_) => {
            let expected =
                parse(&std::fs::read_to_string(case.join("expected.json")).unwrap()).unwrap();
            result.status.success() && parse(&printed) == Some(expected)
        }
    };
    is_right
        .then_some(())
        .ok_or_else(|| format!("{}: {printed}{message}", case.display()))
}

fn needs_pgp(case: &Path) -> bool {
    e2e::process::files_under(case)
        .iter()
        .any(|(_, content)| String::from_utf8_lossy(content).contains("BEGIN PGP MESSAGE"))
}

fn assert_cases(with_pgp: bool, at_least: usize) {
    let folder = repository("fixtures/cases");
    let is_key = |name: &str| name.ends_with("key") || name.ends_with(".asc");
    let keys = [
        entries(&folder.join("keys"), is_key),
        entries(&folder.join("keys/extra"), is_key),
    ]
    .concat();
    let mut cases = entries(&folder, |name| name != "keys" && !name.contains('.'));
    cases.retain(|case| needs_pgp(case) == with_pgp);
    let failures: Vec<String> = cases
        .iter()
        .filter_map(|case| check(case, &keys).err())
        .collect();
    assert!(
        cases.len() >= at_least && failures.is_empty(),
        "{}",
        failures.join("\n")
    );
}

#[test]
fn every_case_without_pgp_gives_its_values_or_its_error() {
    assert_cases(false, 50);
}

#[test]
#[cfg_attr(
    not(any(feature = "pgp", feature = "pgp-openssl")),
    ignore = "this build has no PGP"
)]
fn every_case_with_pgp_gives_its_values_or_its_error() {
    assert_cases(true, 4);
}
