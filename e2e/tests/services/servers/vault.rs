//! A real Vault in development mode.

use std::ffi::OsStr;
use std::sync::{LazyLock, Once};

use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::kubernetes::control_plane::{ControlPlane, RUNTIME_NAMESPACE, VAULT_CONFIG_MAP};
use e2e::process::{Process, command, free_port, scratch, unique};
use e2e::stand_ins::server::request;
use e2e::tenant::{Tenant, with_password};
use e2e::{Json, eventually, json, parse_yaml};

use crate::support::encrypt;

pub const ROOT_TOKEN: &str = "CANARY-root";

/// With transit at `transit`, KV 1 at `kv`, KV 2 at `secret`, the database engine, AppRole and
/// userpass.
pub static VAULT: LazyLock<Vault> = LazyLock::new(|| {
    let (address, process) = start(&[]);
    let vault = Vault {
        url: format!("http://{address}"),
        _process: process,
    };
    for engine in ["transit", "kv", "database"] {
        vault.write(&format!("sys/mounts/{engine}"), &json!({"type": engine}));
    }
    for method in ["approle", "userpass"] {
        vault.write(&format!("sys/auth/{method}"), &json!({"type": method}));
    }
    vault
});

pub struct Vault {
    pub url: String,
    _process: Process,
}

/// Returns its host and port.
pub fn start(arguments: &[&OsStr]) -> (String, Process) {
    // Vault takes the next port too, for its cluster.
    let port = std::iter::repeat_with(|| (free_port(), free_port()))
        .find(|(port, next)| port + 1 == *next)
        .unwrap()
        .0;
    let (address, mut vault) = (format!("127.0.0.1:{port}"), command("vault"));
    vault.args([
        "server",
        "-dev",
        "-dev-no-store-token",
        "-dev-root-token-id",
        ROOT_TOKEN,
        "-dev-listen-address",
        &address,
    ]);
    let process = Process::start(vault.args(arguments), &scratch("vault").join("log"));
    eventually("Vault", || {
        if process.log().contains("Root Token:") {
            Ok(())
        } else {
            Err(process.log())
        }
    });
    (address, process)
}

impl Vault {
    pub fn request(&self, method: &str, path: &str, body: Option<&Json>) -> (u16, Json) {
        let (status, text) = request(
            method,
            &format!("{}/v1/{path}", self.url),
            &[("X-Vault-Token", ROOT_TOKEN)],
            body,
        )
        .unwrap();
        (status, serde_json::from_str(&text).unwrap_or_default())
    }

    #[track_caller]
    pub fn write(&self, path: &str, body: &Json) -> Json {
        let (status, reply) = self.request("POST", path, Some(body));
        assert!(status < 300, "{path}: {reply}");
        reply
    }

    /// A new policy that may read and update these paths.
    pub fn policy(&self, paths: &[&str]) -> String {
        let rules = paths
            .iter()
            .map(|path| format!("path \"{path}\" {{ capabilities = [\"read\", \"update\"] }}\n"));
        let name = unique("policy");
        self.write(
            &format!("sys/policies/acl/{name}"),
            &json!({"policy": rules.collect::<String>()}),
        );
        name
    }

    pub fn token(&self, policy: &str) -> String {
        let id = unique("CANARY-token");
        self.write(
            "auth/token/create",
            &json!({"id": id, "policies": [policy]}),
        );
        id
    }

    /// The `AVP_*` settings of a new AppRole. `role` sets its policies and lifetimes.
    pub fn app_role(&self, role: &Json) -> Json {
        let (name, secret) = (unique("role"), unique("CANARY-secret-id"));
        self.write(&format!("auth/approle/role/{name}"), role);
        self.write(
            &format!("auth/approle/role/{name}/role-id"),
            &json!({"role_id": name}),
        );
        self.write(
            &format!("auth/approle/role/{name}/custom-secret-id"),
            &json!({"secret_id": secret}),
        );
        json!({"AVP_TYPE": "vault", "VAULT_ADDR": self.url, "AVP_AUTH_TYPE": "approle", "AVP_ROLE_ID": name, "AVP_SECRET_ID": secret})
    }

    pub fn transit_key(&self) -> TransitKey {
        let name = unique("key");
        self.write(&format!("transit/keys/{name}"), &json!({}));
        let policy = self.policy(&[&format!("transit/decrypt/{name}")]);
        TransitKey {
            uri: format!("{}/v1/transit/keys/{name}", self.url),
            token: self.token(&policy),
            policy,
        }
    }

    /// Lets one of a tenant's service accounts log in, under the role name that Flux uses.
    pub fn trust(&self, tenant: &Tenant, account: &str, policy: &str) -> String {
        static KUBERNETES: Once = Once::new();
        KUBERNETES.call_once(|| self.enable_kubernetes_login());
        let role = format!("{}_{account}", tenant.namespace);
        self.write(
            &format!("auth/kubernetes/role/{role}"),
            &json!({
                "bound_service_account_names": [account],
                "bound_service_account_namespaces": [tenant.namespace],
                "audience": self.url,
                "token_policies": [policy],
            }),
        );
        role
    }

    /// Vault checks each token with the real API server. Also lists this Vault in the controllers'
    /// ConfigMap.
    fn enable_kubernetes_login(&self) {
        let cluster = &ControlPlane::shared().cluster;
        let metadata = |name: &str| json!({"name": name, "namespace": RUNTIME_NAMESPACE});
        cluster.apply(
            &json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata("vault")}),
        );
        cluster.apply(&json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": "flux-sops-e2e-vault"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "system:auth-delegator"},
            "subjects": [{"kind": "ServiceAccount", "name": "vault", "namespace": RUNTIME_NAMESPACE}],
        }));
        let config = parse_yaml(
            &std::fs::read_to_string(cluster.kubeconfig_for(RUNTIME_NAMESPACE, "vault")).unwrap(),
        )
        .remove(0);
        let server = &config["clusters"][0]["cluster"];
        let authority = match server["certificate-authority"].as_str() {
            Some(file) => std::fs::read(file).unwrap(),
            None => BASE64_STANDARD
                .decode(server["certificate-authority-data"].as_str().unwrap())
                .unwrap(),
        };
        self.write("sys/auth/kubernetes", &json!({"type": "kubernetes"}));
        self.write(
            "auth/kubernetes/config",
            &json!({
                "kubernetes_host": server["server"],
                "kubernetes_ca_cert": String::from_utf8(authority).unwrap(),
                "token_reviewer_jwt": config["users"][0]["user"]["token"],
                "disable_local_ca_jwt": true,
            }),
        );
        let instances = format!(
            "instances:\n  - address: {}\n    loginPath: auth/kubernetes/login\n",
            self.url
        );
        cluster.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(VAULT_CONFIG_MAP), "data": {"config.yaml": instances}}));
    }
}

pub struct TransitKey {
    /// As `sops --hc-vault-transit` takes it.
    pub uri: String,
    /// May decrypt with this key, and nothing else.
    pub policy: String,
    /// Has that policy.
    pub token: String,
}

impl TransitKey {
    pub fn encrypt(&self, password: &str) -> String {
        encrypt(
            &["--hc-vault-transit", &self.uri],
            &[("VAULT_TOKEN", ROOT_TOKEN)],
            &with_password(password),
        )
    }

    /// A decryption Secret's entries.
    pub fn entries(&self) -> Json {
        json!({"sops.vault-token": self.token})
    }
}
