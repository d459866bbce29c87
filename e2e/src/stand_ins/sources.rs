//! A stand-in for source-controller: serves artifacts, and writes a source's status as the real one
//! does.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use aws_lc_rs::digest;
use axum::Router;
use axum::body::Bytes;
use axum::http::{StatusCode, Uri};
use parking_lot::Mutex;

use crate::kubernetes::cluster::Cluster;
use crate::process::{command, files_under, run, scratch};
use crate::stand_ins::server::Server;
use crate::{Json, json};

pub struct Artifacts {
    files: Arc<Mutex<HashMap<String, Bytes>>>,
    /// While set, every download fails.
    pub is_failing: Arc<AtomicBool>,
    pub server: Server,
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

pub fn archive(files: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(
        Vec::new(),
        flate2::Compression::fast(),
    ));
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        archive
            .append_data(&mut header, name, content.as_slice())
            .unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

pub fn archive_folder(folder: &Path) -> Vec<u8> {
    archive(&files_under(folder))
}

/// Packages a chart with the real helm.
pub fn package_chart(folder: &Path, version: &str) -> Vec<u8> {
    let output = scratch("package");
    run(command("helm")
        .arg("package")
        .arg(folder)
        .args(["--version", version, "--destination"])
        .arg(&output));
    files_under(&output).remove(0).1
}

pub fn ready(is_ready: bool, message: &str) -> Json {
    json!([{
        "type": "Ready",
        "status": if is_ready { "True" } else { "False" },
        "reason": if is_ready { "Succeeded" } else { "Failed" },
        "message": message,
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }])
}

/// A HelmChart's conditions once this version is built.
pub fn built(version: &str) -> Json {
    let ready = ready(
        true,
        &format!("packaged 'shop' chart with version '{version}'"),
    )[0]
    .clone();
    let mut stored = ready.clone();
    stored["type"] = "ArtifactInStorage".into();
    json!([ready, stored])
}

/// The least spec that each kind's CRD takes. Nothing reads the addresses.
pub fn source_spec(kind: &str) -> Json {
    match kind {
        "GitRepository" | "HelmRepository" => {
            json!({"interval": "1h", "url": "http://127.0.0.1:1/unused"})
        }
        "OCIRepository" => json!({"interval": "1h", "url": "oci://127.0.0.1:1/unused"}),
        "Bucket" => json!({"interval": "1h", "bucketName": "unused", "endpoint": "127.0.0.1:1"}),
        "HelmChart" => {
            json!({"interval": "1h", "chart": "shop", "sourceRef": {"kind": "HelmRepository", "name": "unused"}})
        }
        _ => {
            json!({"sourceRef": {"apiVersion": "example.com/v1", "kind": "Generator", "name": "unused"}})
        }
    }
}

impl Default for Artifacts {
    fn default() -> Self {
        let (files, is_failing) = (
            Arc::<Mutex<HashMap<String, Bytes>>>::default(),
            Arc::<AtomicBool>::default(),
        );
        let (served, failing) = (files.clone(), is_failing.clone());
        let serve = move |uri: Uri| async move {
            match failing.load(Ordering::Relaxed) {
                true => Err(StatusCode::SERVICE_UNAVAILABLE),
                false => served
                    .lock()
                    .get(uri.path())
                    .cloned()
                    .ok_or(StatusCode::NOT_FOUND),
            }
        };
        Self {
            files,
            is_failing,
            server: Server::start(Router::new().fallback(serve)),
        }
    }
}

impl Artifacts {
    /// Serves a file, and returns the `status.artifact` that describes it.
    pub fn serve(&self, revision: &str, content: Vec<u8>) -> Json {
        let (digest, size) = (sha256(&content), content.len());
        let path = format!("/{digest}.tar.gz");
        self.files.lock().insert(path.clone(), content.into());
        json!({
            "url": format!("{}{path}", self.server.url),
            "path": path,
            "revision": revision,
            "digest": format!("sha256:{digest}"),
            "size": size,
            "lastUpdateTime": "2026-01-01T00:00:00Z",
        })
    }
}

/// Reports a source as ready with an artifact. `more` is merged into the status.
pub fn set_artifact(cluster: &Cluster, source: &Json, artifact: &Json, more: &Json) {
    let mut status = json!({"artifact": artifact, "conditions": ready(true, "stored artifact")});
    if source["kind"] != "ExternalArtifact" {
        status["observedGeneration"] = source["metadata"]["generation"].clone();
    }
    crate::merge(&mut status, more);
    cluster
        .request(
            "PATCH",
            &(crate::kubernetes::cluster::object_path(source) + "/status"),
            &json!({"status": status}),
        )
        .unwrap();
}
