//! The Argo CD plugin: the commands of `plugin.yaml`, in the folder and environment that Argo CD
//! gives them.

use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::kubernetes::cluster::secret_entry;
use e2e::process::{
    command, copy_folder, flux_sops, run, run_failing, scratch, unique, write_file,
};
use e2e::tenant::{AgeKey, with_password};
use e2e::{Json, Trial, assert_contains, json, parse_yaml, repository, trials};

use crate::servers::stand_in::StandIn;
use crate::servers::vault::VAULT;
use crate::support::{variables, with};

pub fn trials() -> Vec<Trial> {
    trials![
        a_chart,
        a_charts_own_placeholders_and_ciphertext,
        only_a_definite_mark_is_claimed,
        manifests_come_from_a_path_or_a_pipe,
        a_kustomization,
        a_plain_folder,
        parameters_are_data,
        the_default_installation_discovers_nothing,
        each_installation_has_the_same_sidecars_on_openshift,
    ]
}

pub const MARKED: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {token: '<path:PATH#token>'}}";

pub fn config_map(name: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}")
}

fn plugins() -> [Json; 2] {
    ["plugin.yaml", "discovery/plugin.yaml"].map(|file| {
        let text = std::fs::read_to_string(repository("deploy/argocd").join(file)).unwrap();
        parse_yaml(&text).remove(0)
    })
}

/// An Application at `apps/shop` of a repository, and a sidecar with an age key and a Vault login.
pub struct Application {
    pub root: PathBuf,
    pub key: AgeKey,
    /// In Vault.
    path: String,
    pub settings: Json,
}

impl Application {
    pub fn new() -> Self {
        let path = format!("secret/data/{}", unique("argo"));
        VAULT.write(&path, &json!({"data": {"token": "CANARY-old"}}));
        VAULT.write(
            &path,
            &json!({"data": {"token": "CANARY-vault", "replicas": 3}}),
        );
        let settings = VAULT.app_role(&json!({"token_policies": [VAULT.policy(&[&path])]}));
        Self {
            root: scratch("sidecar").join("repository"),
            key: AgeKey::generate(),
            path,
            settings,
        }
    }

    pub fn with_chart() -> Self {
        let application = Self::new();
        copy_folder(
            &repository("fixtures/fleet/charts/shop"),
            &application.root.join("apps/shop"),
        );
        application.write(
            "../../envs/prod.enc.yaml",
            &application.key.encrypt(&with_password("CANARY-sops")),
        );
        application
    }

    /// `PATH` in the text stands for the secret in Vault.
    pub fn write(&self, name: &str, text: &str) {
        write_file(
            &self.root.join("apps/shop").join(name),
            text.replace(":PATH#", &format!(":{}#", self.path)),
        );
    }

    /// The sidecar's.
    pub fn environment(&self) -> Vec<(&str, &str)> {
        let mut environment = variables(&self.settings);
        environment.push(("SOPS_AGE_KEY", &self.key.identity));
        environment
    }

    fn command(&self, pointer: &str, parameters: &Json) -> Command {
        let words = plugins()
            .iter()
            .find_map(|plugin| plugin.pointer(pointer).cloned());
        let words: Vec<String> = serde_json::from_value(words.unwrap()).unwrap();
        assert_eq!(words[0], "flux-sops");
        let mut plugin = command(flux_sops());
        plugin
            .args(&words[1..])
            .current_dir(self.root.join("apps/shop"))
            .env("TMPDIR", self.root.parent().unwrap())
            .envs(self.environment());
        plugin
            .env("ARGOCD_APP_PARAMETERS", parameters.to_string())
            .envs([
                ("ARGOCD_APP_NAME", "teams_store"),
                ("ARGOCD_APP_NAMESPACE", "team-a"),
                ("ARGOCD_APP_SOURCE_PATH", "apps/shop"),
                ("KUBE_VERSION", "1.31+"),
                (
                    "KUBE_API_VERSIONS",
                    "v1,example.com/v1,example.com/v1/Widget",
                ),
            ]);
        plugin
    }

    pub fn is_discovered(&self, parameters: &Json) -> bool {
        !run(&mut self.command("/spec/discover/find/command", parameters)).is_empty()
    }

    pub fn generate(&self, parameters: &Json) -> Command {
        self.command("/spec/generate/command", parameters)
    }
}

/// `run_failing` checks that nothing is printed.
#[track_caller]
pub fn assert_fails(command: &mut Command, parts: &[&str]) {
    let message = run_failing(command);
    assert_contains(&message, parts);
    assert!(!message.contains("CANARY"), "{message}");
}

fn a_chart() {
    let application = Application::with_chart();
    application.write(
        "plain.yaml",
        "greeting: <path:stays#text>\ndb: {user: admin, password: overridden}\n",
    );
    application.write("references.yaml", "token: <path:PATH#token>\n");
    let seen = "{{ .Release.Namespace }} {{ .Capabilities.KubeVersion.Minor }} {{ .Capabilities.APIVersions.Has \"example.com/v1/Widget\" }}";
    application.write(
        "templates/seen.yaml",
        &format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: seen}}\ndata:\n  seen: {seen}\n"
        ),
    );
    let parameters = json!([
        {"name": "valuesFiles", "array": ["plain.yaml"]},
        {"name": "valuesFilesEncrypted", "array": ["../../envs/prod.enc.yaml"]},
        {"name": "valuesReferences", "string": "references.yaml"},
    ]);
    assert!(!application.is_discovered(&parameters) && !application.is_discovered(&Json::Null));

    let objects = parse_yaml(&run(&mut application.generate(&parameters)));
    let expected = json!({"db": {"user": "admin", "password": "CANARY-sops"}, "greeting": "<path:stays#text>", "token": "CANARY-vault"});
    assert_eq!(
        serde_json::from_str::<Json>(&secret_entry(&objects[0], "values.json").unwrap()).unwrap(),
        expected
    );
    assert_eq!(
        (&objects[0]["metadata"]["name"], &objects[1]["data"]["seen"]),
        (&json!("store-db"), &json!("team-a 31 true"))
    );

    assert_fails(
        application.generate(&parameters).env_remove("SOPS_AGE_KEY"),
        &["prod.enc.yaml", "no key can decrypt"],
    );
    application.write(
        "templates/seen.yaml",
        "{{ fail (print .Values.token \" \" .Values.db.password) }}",
    );
    assert_fails(&mut application.generate(&parameters), &["*** ***"]);
    ["seen", "secret"]
        .iter()
        .for_each(|name| application.write(&format!("templates/{name}.yaml"), "# nothing\n"));
    assert_fails(&mut application.generate(&parameters), &["no manifests"]);
}

fn a_charts_own_placeholders_and_ciphertext() {
    let application = Application::with_chart();
    application.write(
        "values.yaml",
        "db: {user: shop, password: '<path:PATH#token>'}",
    );
    application.write(
        "templates/secret.yaml",
        "{apiVersion: v1, kind: Secret, metadata: {name: db}, data: {password: {{ .Values.db.password | b64enc }} }}",
    );
    let password = |parameters: &Json| {
        secret_entry(
            &parse_yaml(&run(&mut application.generate(parameters)))[0],
            "password",
        )
        .unwrap()
    };
    assert!(application.is_discovered(&Json::Null));
    assert_eq!(password(&Json::Null), "CANARY-vault");

    // A secret that looks like a placeholder stays as it is.
    for secret in [
        format!("CANARY<path:{}#token>", application.path),
        "CANARY<path:".into(),
    ] {
        application.write(
            "own.yaml",
            &application.key.encrypt(&with_password(&secret)),
        );
        assert_eq!(
            password(&json!([{"name": "valuesFilesEncrypted", "string": "own.yaml"}])),
            secret
        );
    }
    // Nor does one hide the chart's.
    application.write("own.yaml", &application.key.encrypt("mail: <p>Hello</p>"));
    assert_eq!(
        password(&json!([{"name": "valuesFilesEncrypted", "string": "own.yaml"}])),
        "CANARY-vault"
    );
    application.write(
        "values.yaml",
        &application.key.encrypt(&with_password("CANARY")),
    );
    assert_fails(&mut application.generate(&Json::Null), &["ENC[...]"]);
    let metadata = json!({"name": "db", "annotations": {"avp.kubernetes.io/ignore": "false"}});
    application.write(
        "templates/secret.yaml",
        &format!(
            "kind: ConfigMap\nmetadata: {metadata}\ndata:\n  a: {{{{ .Values.db.password }}}}"
        ),
    );
    assert_fails(&mut application.generate(&Json::Null), &["ENC[...]"]);
}

fn only_a_definite_mark_is_claimed() {
    let application = Application::new();
    application.write(
        "app.yaml",
        "{kind: ConfigMap, metadata: {name: app}, data: {route: '/<path:filename>'}} # note",
    );
    assert!(!application.is_discovered(&Json::Null));
    application.write("kustomization.yaml", "resources: [app.yaml, missing.yaml]");
    assert!(!application.is_discovered(&Json::Null));
    application.write(
        "app.yaml",
        "{kind: ConfigMap, metadata: {name: app}, data: {token: '<path:PATH#token>'}}",
    );
    assert!(application.is_discovered(&Json::Null));
}

fn manifests_come_from_a_path_or_a_pipe() {
    let application = Application::with_chart();
    let manifest = format!(
        "{{kind: ConfigMap, metadata: {{name: app}}, data: {{token: '<path:{}#token>'}}}}",
        application.path
    );
    application.write("plain/app.yaml", &manifest);
    for path in [
        "-",
        "plain",
        "plain/app.yaml",
        application.root.join("apps/shop/plain").to_str().unwrap(),
    ] {
        let printed =
            e2e::process::run_with_input(application.generate(&Json::Null).arg(path), &manifest);
        assert_eq!(parse_yaml(&printed)[0]["data"]["token"], "CANARY-vault");
    }
    assert_fails(
        application.generate(&Json::Null).arg("-"),
        &["no manifests"],
    );
}

fn a_kustomization() {
    let application = Application::new();
    application.write("../../base/kustomization.yaml", "resources: [web.yaml]\n");
    application.write(
        "../../base/web.yaml",
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec:\n  replicas: <path:PATH#replicas>\n",
    );
    let generator = "secretGenerator: [{name: token, literals: ['token=<path:PATH#token>']}]";
    application.write(
        "kustomization.yaml",
        &format!("namePrefix: prod-\nresources: [../../base]\n{generator}\n"),
    );
    assert!(application.is_discovered(&Json::Null));
    let objects = parse_yaml(&run(&mut application.generate(&Json::Null)));
    assert_eq!(secret_entry(&objects[0], "token").unwrap(), "CANARY-vault");
    assert_eq!(
        (
            &objects[1]["metadata"]["name"],
            &objects[1]["spec"]["replicas"]
        ),
        (&json!("prod-web"), &json!(3))
    );

    application.write("kustomization.yaml", "resources: [missing.yaml]\n");
    assert_fails(
        &mut application.generate(&Json::Null),
        &["kustomize build failed", "missing.yaml"],
    );
}

fn a_plain_folder() {
    let application = Application::new();
    let manifest = |kind: &str, annotations: Json, data: Json| {
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "a", "annotations": annotations}, "data": data})
            .to_string()
    };
    application.write(
        "0.yaml",
        &manifest("ConfigMap", json!({}), json!({"html": "<b>"})),
    );
    assert!(!application.is_discovered(&Json::Null));
    let [path, version, ignore, remove] = ["path", "secret-version", "ignore", "remove-missing"]
        .map(|name| format!("avp.kubernetes.io/{name}"));
    let encoded =
        json!({"old": "<token | base64encode>", "inside": BASE64_STANDARD.encode("is <token>")});
    application.write(
        "1.yaml",
        &manifest(
            "Secret",
            json!({&path: application.path, version: "1"}),
            encoded,
        ),
    );
    application.write(
        "2.json",
        &manifest(
            "ConfigMap",
            json!({&path: application.path, remove: "true"}),
            json!({"count": "<replicas>", "gone": "<absent>"}),
        ),
    );
    application.write(
        "3.yaml",
        &manifest(
            "ConfigMap",
            json!({ignore: "true"}),
            json!({"kept": "<path:a#b>"}),
        ),
    );
    assert!(application.is_discovered(&Json::Null));

    let both = ["CANARY-sops", "CANARY-next"]
        .map(|text| manifest("ConfigMap", json!({}), json!({"from": text})));
    application.write("4.yaml", &application.key.encrypt(&both.join("\n---\n")));
    let data: Vec<Json> = parse_yaml(&run(&mut application.generate(&Json::Null)))
        .iter()
        .map(|object| object["data"].clone())
        .collect();
    let secret = json!({"old": BASE64_STANDARD.encode("CANARY-old"), "inside": BASE64_STANDARD.encode("is CANARY-old")});
    assert_eq!(
        data,
        [
            json!({"html": "<b>"}),
            secret,
            json!({"count": "3"}),
            json!({"kept": "<path:a#b>"}),
            json!({"from": "CANARY-sops"}),
            json!({"from": "CANARY-next"})
        ]
    );

    application.write(
        "5.yaml",
        &manifest(
            "ConfigMap",
            json!({}),
            json!({"last": "<path:PATH#absent>"}),
        ),
    );
    assert_fails(
        &mut application.generate(&Json::Null),
        &["5.yaml", "data.last", "absent"],
    );
    let own_token = json!({"token": "<path:auth/token/lookup-self#id>"});
    application.write(
        "5.yaml",
        &manifest(
            "ConfigMap",
            json!({"avp.kubernetes.io/kv-version": "1"}),
            own_token,
        ),
    );
    assert_fails(
        &mut application.generate(&Json::Null),
        &["the login's own token"],
    );
    let removing = json!({"avp.kubernetes.io/path": application.path, "avp.kubernetes.io/remove-missing": "true"});
    application.write(
        "5.yaml",
        &application.key.encrypt(&manifest(
            "ConfigMap",
            removing,
            json!({"pin": "x<CANARY>z"}),
        )),
    );
    assert_fails(
        &mut application.generate(&Json::Null),
        &["data.pin", "looks like a placeholder"],
    );
    let hidden = json!({"file": BASE64_STANDARD.encode(application.key.encrypt("a: b"))});
    application.write("5.yaml", &manifest("Secret", json!({}), hidden));
    assert_fails(
        &mut application.generate(&Json::Null),
        &["5.yaml", "no `sops` block"],
    );

    // A login that is answered with 404 is no missing key.
    let (login, removing) = (
        StandIn::bystander(),
        json!({"avp.kubernetes.io/remove-missing": "true"}),
    );
    let application = Application::new();
    application.write(
        "0.yaml",
        &manifest("Secret", removing, json!({"key": "<path:vault#key>"})),
    );
    let mut azure = application.generate(&Json::Null);
    azure.envs([
        ("AVP_TYPE", "azurekeyvault"),
        ("AZURE_AUTHORITY_HOST", &login.url),
        ("AZURE_KEYVAULT_ADDRESS", &login.url),
    ]);
    azure.envs(
        ["AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"].map(|name| (name, "a")),
    );
    assert_fails(&mut azure, &["login", "404"]);
}

fn parameters_are_data() {
    let (application, bystander) = (Application::with_chart(), StandIn::bystander());
    let outside = application.root.with_file_name("outside.yaml");
    write_file(&outside, with_password("CANARY-outside"));
    std::os::unix::fs::symlink(&outside, application.root.join("link.yaml")).unwrap();
    let generate =
        |name: &str, text: &str| application.generate(&json!([{"name": name, "string": text}]));
    for path in [
        "../../../outside.yaml",
        outside.to_str().unwrap(),
        "../../link.yaml",
        "$(touch ran); touch ran",
    ] {
        for name in ["valuesFiles", "valuesFilesEncrypted", "valuesReferences"] {
            assert_fails(&mut generate(name, path), &["outside the repository"]);
        }
    }
    assert_fails(
        &mut generate("releaseName", "--post-renderer=touch"),
        &["release name"],
    );
    assert_fails(
        &mut generate("VAULT_ADDR", &bystander.url),
        &["unknown parameter"],
    );
    assert_fails(
        &mut generate("valuesFiles", "../../envs/prod.enc.yaml"),
        &["list it in valuesFilesEncrypted"],
    );
    assert!(!application.root.join("apps/shop/ran").exists());

    application.write("references.yaml", &with_password("<path:PATH#token>"));
    let overriding = || {
        let mut command = generate("valuesReferences", "references.yaml");
        command
            .env("ARGOCD_ENV_VAULT_ADDR", &bystander.url)
            .env("ARGOCD_ENV_AVP_PATH_VALIDATION", ".*");
        command
    };
    assert_eq!(
        secret_entry(&parse_yaml(&run(&mut overriding()))[0], "password").unwrap(),
        "CANARY-vault"
    );
    assert_fails(
        overriding().env("AVP_PATH_VALIDATION", "^secret/data/other/"),
        &["AVP_PATH_VALIDATION"],
    );
    bystander.assert_untouched();
}

/// The repo-server's pod with these components, and the ConfigMaps that they generate.
fn installed(components: &str) -> (Json, Vec<Json>) {
    let folder = scratch("argocd");
    copy_folder(&repository("deploy/argocd"), &folder.join("flux-sops"));
    let pod = json!({"containers": [{"name": "argocd-repo-server"}], "volumes": [{"name": "var-files"}, {"name": "plugins"}]});
    let server = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "argocd-repo-server"}, "spec": {"template": {"spec": pod}}});
    write_file(&folder.join("server.json"), server.to_string());
    write_file(
        &folder.join("kustomization.yaml"),
        format!("resources: [server.json]\ncomponents: [{components}]\n"),
    );
    let mut built = parse_yaml(&run(command("kustomize").arg("build").arg(&folder)));
    let server = built.pop().unwrap();
    (server["spec"]["template"]["spec"].clone(), built)
}

#[track_caller]
fn by_name<'a>(items: &'a [Json], name: &Json) -> &'a Json {
    let found = items
        .iter()
        .find(|item| item["name"] == *name || item["metadata"]["name"] == *name);
    found.unwrap_or_else(|| panic!("nothing is named {name}"))
}

fn the_default_installation_discovers_nothing() {
    let (pod, config_maps) = installed("flux-sops");
    let plugins = Json::from(config_maps).to_string();
    assert!(
        plugins.contains("ConfigManagementPlugin") && !plugins.contains("discover:"),
        "{plugins}"
    );
    assert_eq!(pod["containers"].as_array().unwrap().len(), 2);
}

fn each_installation_has_the_same_sidecars_on_openshift() {
    for (components, patch) in [
        ("flux-sops", "deploy/argocd/openshift.yaml"),
        (
            "flux-sops, flux-sops/discovery",
            "deploy/argocd/discovery/openshift.yaml",
        ),
    ] {
        let (pod, config_maps) = installed(components);
        let containers = pod["containers"].as_array().unwrap();
        let openshift = parse_yaml(&std::fs::read_to_string(repository(patch)).unwrap()).remove(0);
        let openshift = &openshift["spec"]["repo"];
        let sidecars = openshift["sidecarContainers"].as_array().unwrap();
        assert_eq!(sidecars.len(), containers.len() - 1);
        for on_openshift in sidecars {
            let sidecar = by_name(containers, &on_openshift["name"]);
            let differences =
                json!({"image": on_openshift["image"], "securityContext": {"runAsUser": null}});
            assert_eq!(with(sidecar, &differences), *on_openshift);
            for mount in sidecar["volumeMounts"].as_array().unwrap() {
                let volume = by_name(pod["volumes"].as_array().unwrap(), &mount["name"]);
                let is_ours = mount["name"].as_str().unwrap().starts_with("flux-sops");
                let is_in_patch = openshift["volumes"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|own| own["name"] == mount["name"]);
                assert_eq!(is_in_patch, is_ours, "{mount}");
                if let Some(file) = mount["subPath"].as_str() {
                    let config_map = by_name(&config_maps, &volume["configMap"]["name"]);
                    let plugin = parse_yaml(config_map["data"][file].as_str().unwrap()).remove(0);
                    assert_eq!(plugin["metadata"]["name"], sidecar["name"]);
                }
            }
        }
    }
}
