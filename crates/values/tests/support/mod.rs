//! Keys, and the real sops and helm.

// Each test program uses a part of this.
#![allow(dead_code)]

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use document::{Map, Value};
use flux_sops_values::pipeline::{ValuesFile, merge_files};
use serde_json::{Value as Json, json};
use sops::keys::{Credentials, Keyring};
use tempfile::TempDir;

pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../fixtures")
        .join(path)
}

/// The keyring of a decryption Secret with this one file as its entry.
pub fn keyring_of(path: &Path) -> Keyring {
    let (name, content) = (
        path.file_name().unwrap().to_str().unwrap(),
        fs::read(path).unwrap(),
    );
    Credentials::from_secret([(name, &content[..])])
        .unwrap()
        .local_keyring()
}

pub fn keyring() -> Keyring {
    keyring_of(&fixture("cases/keys/test.agekey"))
}

pub async fn decrypt(
    name: &str,
    content: impl AsRef<[u8]>,
    keyring: &Keyring,
) -> Result<Map, flux_sops_values::Error> {
    merge_files(
        &[],
        &[ValuesFile {
            name: name.into(),
            content: content.as_ref().to_vec().into(),
        }],
        None,
        keyring,
    )
    .await
}

/// Standard output, or standard error if the program fails.
pub fn run(command: &mut Command, input: &[u8]) -> Result<Vec<u8>, String> {
    let child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = child
        .unwrap_or_else(|error| panic!("{:?} must be on PATH: {error}", command.get_program()));
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    if output.status.success() {
        Ok(output.stdout)
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

/// Helm 4 and Helm 3.
pub fn helms() -> Vec<OsString> {
    vec![
        "helm".into(),
        std::env::var_os("FLUX_SOPS_HELM3").expect("`make test` sets FLUX_SOPS_HELM3 to Helm 3"),
    ]
}

/// Values as Helm holds them, with every number a float.
pub fn as_helm_holds(values: Map) -> Json {
    floats(Value::Map(values).expose_json())
}

fn floats(json: Json) -> Json {
    match json {
        Json::Number(number) => number.as_f64().into(),
        Json::Array(items) => items.into_iter().map(floats).collect(),
        Json::Object(map) => map
            .into_iter()
            .map(|(key, value)| (key, floats(value)))
            .collect(),
        other => other,
    }
}

/// A folder with a chart that prints its values, to run sops and helm in.
pub struct Tools {
    pub folder: TempDir,
}

impl Tools {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let chart = folder.path().join("chart");
        fs::create_dir_all(chart.join("templates")).unwrap();
        fs::write(
            chart.join("Chart.yaml"),
            "{apiVersion: v2, name: print, version: 1.0.0}",
        )
        .unwrap();
        fs::write(
            chart.join("templates/values.yaml"),
            "values: {{ toJson .Values | b64enc }}",
        )
        .unwrap();
        Self { folder }
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.folder)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
            .env("HOME", self.folder.path())
            .env("SOPS_DISABLE_VERSION_CHECK", "1");
        command.env("SOPS_AGE_KEY_FILE", fixture("cases/keys/test.agekey"));
        command
    }

    /// `rule` is a creation rule of `.sops.yaml`. Its recipient defaults to the key of [`keyring`].
    pub fn encrypt(&self, name: &str, plain: &[u8], mut rule: Json) -> Result<Vec<u8>, String> {
        if rule.get("age").is_none() {
            let key = fs::read_to_string(fixture("cases/keys/test.agekey")).unwrap();
            rule["age"] = key
                .split_whitespace()
                .find(|word| word.starts_with("age1"))
                .unwrap()
                .into();
        }
        fs::write(
            self.folder.path().join(".sops.yaml"),
            json!({"creation_rules": [rule]}).to_string(),
        )
        .unwrap();
        self.sops("encrypt", name, plain)
    }

    pub fn sops(&self, verb: &str, name: &str, content: &[u8]) -> Result<Vec<u8>, String> {
        fs::write(self.folder.path().join(name), content).unwrap();
        run(self.command("sops").args([verb, name]), b"")
    }

    /// What a chart sees when helm is given `values` as a file, and `flags`.
    pub fn helm(
        &self,
        helm: impl AsRef<OsStr>,
        values: &[u8],
        flags: &[&str],
    ) -> Result<Json, String> {
        let output = run(
            self.command(helm)
                .args(["template", "./chart", "--values=-"])
                .args(flags),
            values,
        )?;
        let output = String::from_utf8(output).unwrap();
        let encoded = output
            .lines()
            .find_map(|line| line.strip_prefix("values: "))
            .unwrap();
        // `toJson` prints nothing for a value that it cannot write.
        serde_json::from_slice(&BASE64_STANDARD.decode(encoded).unwrap())
            .map(floats)
            .map_err(|error| error.to_string())
    }
}
