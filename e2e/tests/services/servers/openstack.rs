//! The real Keystone and Barbican, from Debian's python3-keystone and python3-barbican.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::process::{Process, command, free_port, run, scratch};
use e2e::stand_ins::server::request;
use e2e::{Json, RUNTIME, eventually, json};

const ADMIN_PASSWORD: &str = "CANARY-admin";

pub struct OpenStack {
    /// With `/v3`.
    pub keystone: String,
    pub barbican: String,
    _processes: [Process; 2],
}

/// A user with a project of the same name.
pub struct User {
    pub id: String,
    pub token: String,
    /// `OS_*`, for a password login.
    pub settings: Json,
}

impl OpenStack {
    /// Barbican is in the catalogue for the region `north`.
    pub fn start() -> Self {
        // The Python that has the packages, which need not be the first on PATH.
        let manage = run(command("sh").args(["-c", "command -v keystone-manage"]));
        let python = Path::new(manage.trim()).with_file_name("python3");
        let ports = [(); 2].map(|()| free_port().to_string());
        let processes = ["keystone", "barbican"].map(|service| {
            let (home, mut server) = (scratch(service), command(&python));
            server
                .args(["-c", include_str!("openstack.py"), service])
                .args(&ports)
                .arg(ADMIN_PASSWORD);
            Process::start(
                server.env("HOME", &home).current_dir(&home),
                &home.join("log"),
            )
        });
        let urls = ports.map(|port| format!("http://127.0.0.1:{port}"));
        for (url, process) in urls.iter().zip(&processes) {
            eventually("OpenStack", || {
                request("GET", url, &[], None).ok_or_else(|| process.log())
            });
        }
        let cloud = Self {
            keystone: format!("{}/v3", urls[0]),
            barbican: urls[1].clone(),
            _processes: processes,
        };
        let service = cloud.create("service", &json!({"type": "key-manager"}));
        cloud.create(
            "endpoint",
            &json!({"service_id": service, "interface": "public", "region_id": "north", "url": cloud.barbican}),
        );
        cloud
    }

    fn log_in(&self, name: &str, password: &str) -> String {
        let named = json!({"name": name, "domain": {"id": "default"}});
        let user = crate::support::with(&named, &json!({"password": password}));
        let login = json!({"auth": {"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": named}}});
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let reply = RUNTIME.block_on(async {
            client
                .post(format!("{}/auth/tokens", self.keystone))
                .json(&login)
                .send()
                .await
        });
        reply.unwrap().error_for_status().unwrap().headers()["x-subject-token"]
            .to_str()
            .unwrap()
            .to_owned()
    }

    /// In Keystone, as its administrator. Returns the id.
    fn create(&self, kind: &str, fields: &Json) -> String {
        let token = self.log_in("admin", ADMIN_PASSWORD);
        let created = call(
            "POST",
            &format!("{}/{kind}s", self.keystone),
            &token,
            &json!({kind: fields}),
        );
        created[kind]["id"].as_str().unwrap().to_owned()
    }

    pub fn user(&self, name: &str) -> User {
        let (password, admin) = (
            format!("CANARY-{name}"),
            self.log_in("admin", ADMIN_PASSWORD),
        );
        let (project, id) = (
            self.create("project", &json!({"name": name})),
            self.create("user", &json!({"name": name, "password": password})),
        );
        let roles = call(
            "GET",
            &format!("{}/roles?name=creator", self.keystone),
            &admin,
            &Json::Null,
        );
        let role = roles["roles"][0]["id"].as_str().map_or_else(
            || self.create("role", &json!({"name": "creator"})),
            str::to_owned,
        );
        call(
            "PUT",
            &format!(
                "{}/projects/{project}/users/{id}/roles/{role}",
                self.keystone
            ),
            &admin,
            &Json::Null,
        );
        let settings = json!({
            "OS_AUTH_URL": self.keystone,
            "OS_USERNAME": name,
            "OS_PASSWORD": password,
            "OS_PROJECT_NAME": name,
            "OS_USER_DOMAIN_NAME": "Default",
        });
        User {
            id,
            token: self.log_in(name, &password),
            settings,
        }
    }

    /// `OS_*`, for a new application credential.
    pub fn application_credential(&self, user: &User) -> Json {
        let fields =
            json!({"application_credential": {"name": "flux", "secret": "CANARY-application"}});
        let created = call(
            "POST",
            &format!(
                "{}/users/{}/application_credentials",
                self.keystone, user.id
            ),
            &user.token,
            &fields,
        );
        json!({
            "OS_AUTH_URL": self.keystone,
            "OS_APPLICATION_CREDENTIAL_ID": created["application_credential"]["id"],
            "OS_APPLICATION_CREDENTIAL_SECRET": "CANARY-application",
        })
    }

    /// Stores text as text and anything else as bytes, and returns its reference.
    pub fn store(&self, user: &User, payload: &[u8]) -> String {
        let secret = match str::from_utf8(payload) {
            Ok(text) => json!({"payload": text, "payload_content_type": "text/plain"}),
            Err(_) => json!({
                "payload": BASE64_STANDARD.encode(payload),
                "payload_content_type": "application/octet-stream",
                "payload_content_encoding": "base64",
                "secret_type": "opaque",
            }),
        };
        call(
            "POST",
            &format!("{}/v1/secrets", self.barbican),
            &user.token,
            &secret,
        )["secret_ref"]
            .as_str()
            .unwrap()
            .to_owned()
    }
}

#[track_caller]
fn call(method: &str, url: &str, token: &str, body: &Json) -> Json {
    let (status, text) = request(
        method,
        url,
        &[("X-Auth-Token", token)],
        Some(body).filter(|body| !body.is_null()),
    )
    .unwrap();
    assert!(status < 300, "{url}: {text}");
    serde_json::from_str(&text).unwrap_or_default()
}
