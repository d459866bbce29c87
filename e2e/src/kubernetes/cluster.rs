//! A cluster's API, as its administrator, in plain JSON.

use std::path::{Path, PathBuf};
use std::process::Command;

use axum::http::Request;
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::process::{command, scratch, write_file};
use crate::{Json, RUNTIME, json, parse_yaml};

#[derive(Clone)]
pub struct Cluster {
    pub client: kube::Client,
    /// Holds one context.
    pub kubeconfig: PathBuf,
}

/// The URL of an object, or with an empty name of its collection.
pub fn path(kind: &str, namespace: &str, name: &str) -> String {
    let version = match kind {
        "HelmRelease" => "helm.toolkit.fluxcd.io/v2",
        "GitRepository" | "Bucket" | "OCIRepository" | "ExternalArtifact" | "HelmChart"
        | "HelmRepository" => "source.toolkit.fluxcd.io/v1",
        "Kustomization" => "kustomize.toolkit.fluxcd.io/v1",
        "SopsSecret" => "isindir.github.com/v1alpha3",
        "ClusterRole" => "rbac.authorization.k8s.io/v1",
        "Lease" => "coordination.k8s.io/v1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        _ if kind.starts_with("Validating") => "admissionregistration.k8s.io/v1",
        _ => "v1",
    };
    versioned_path(version, kind, namespace, name)
}

fn versioned_path(version: &str, kind: &str, namespace: &str, name: &str) -> String {
    let kind = kind.to_lowercase();
    let plural = kind
        .strip_suffix('y')
        .map_or(format!("{kind}s"), |stem| format!("{stem}ies"));
    let scope = if namespace.is_empty() {
        String::new()
    } else {
        format!("/namespaces/{namespace}")
    };
    format!(
        "/{}/{version}{scope}/{plural}/{name}",
        if version == "v1" { "api" } else { "apis" }
    )
    .trim_end_matches('/')
    .into()
}

pub fn object_path(object: &Json) -> String {
    let text = |pointer: &str| {
        object
            .pointer(pointer)
            .and_then(Json::as_str)
            .unwrap_or_default()
    };
    versioned_path(
        text("/apiVersion"),
        text("/kind"),
        text("/metadata/namespace"),
        text("/metadata/name"),
    )
}

pub fn condition<'a>(object: &'a Json, type_: &str) -> &'a Json {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions
        .find(|condition| condition["type"] == type_)
        .unwrap_or(&Json::Null)
}

pub fn secret_entry(secret: &Json, key: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok()
}

impl Cluster {
    pub fn connect(kubeconfig: &Path) -> Self {
        let client = RUNTIME.block_on(async {
            let file = Kubeconfig::read_from(kubeconfig).unwrap();
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                .await
                .unwrap()
                .try_into()
                .unwrap()
        });
        Self {
            client,
            kubeconfig: kubeconfig.to_owned(),
        }
    }

    /// A program that talks to this cluster.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = command(program);
        command.env("KUBECONFIG", &self.kubeconfig);
        command
    }

    /// The error is the status code and message.
    pub async fn send(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: &Json,
    ) -> Result<Json, String> {
        let body = if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into_bytes()
        };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", content_type)
            .body(body)
            .unwrap();
        match self.client.request_text(request).await {
            Ok(text) => Ok(serde_json::from_str(&text).unwrap_or(Json::String(text))),
            Err(kube::Error::Api(status)) => Err(format!("{} {}", status.code, status.message)),
            Err(error) => Err(error.to_string()),
        }
    }

    pub fn request(&self, method: &str, path: &str, body: &Json) -> Result<Json, String> {
        let content_type = if method == "PATCH" {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        RUNTIME.block_on(self.send(method, path, content_type, body))
    }

    /// Server-side apply, as kustomize-controller does it.
    pub fn try_apply(&self, object: &Json) -> Result<Json, String> {
        let path = format!(
            "{}?fieldManager=gitops&force=true&fieldValidation=Strict",
            object_path(object)
        );
        RUNTIME.block_on(self.send("PATCH", &path, "application/apply-patch+yaml", object))
    }

    #[track_caller]
    pub fn apply(&self, object: &Json) -> Json {
        self.try_apply(object).unwrap()
    }

    #[track_caller]
    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<Json> {
        match self.request("GET", &path(kind, namespace, name), &Json::Null) {
            Err(error) if error.starts_with("404") => None,
            outcome => Some(outcome.unwrap()),
        }
    }

    pub fn list(&self, kind: &str, namespace: &str) -> Vec<Json> {
        self.get(kind, namespace, "")
            .and_then(|list| list["items"].as_array().cloned())
            .unwrap_or_default()
    }

    /// A merge patch. `name` may end in `/status`.
    pub fn patch(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
        patch: &Json,
    ) -> Result<Json, String> {
        self.request("PATCH", &path(kind, namespace, name), patch)
    }

    #[track_caller]
    pub fn delete(&self, kind: &str, namespace: &str, name: &str) {
        self.request("DELETE", &path(kind, namespace, name), &Json::Null)
            .unwrap();
    }

    pub fn create_namespace(&self, name: &str) {
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    }

    /// A kubeconfig that acts as a service account.
    pub fn kubeconfig_for(&self, namespace: &str, account: &str) -> PathBuf {
        let request = json!({"spec": {"expirationSeconds": 4 * 3600}});
        let issued = self
            .request(
                "POST",
                &path("ServiceAccount", namespace, &format!("{account}/token")),
                &request,
            )
            .unwrap();
        let mut config = parse_yaml(&std::fs::read_to_string(&self.kubeconfig).unwrap()).remove(0);
        config["users"][0]["user"] = json!({"token": issued["status"]["token"]});
        let file = scratch("kubeconfig").join("config");
        write_file(&file, config.to_string());
        file
    }
}
