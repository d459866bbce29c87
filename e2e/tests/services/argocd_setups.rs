//! Whole Applications, in Argo CD's order of discovery and generation.

use std::process::Command;

use e2e::cluster::secret_entry;
use e2e::flux::{commit_all, serve_folder, serve_git, upload};
use e2e::process::{command, copy_folder, run, scratch, write_file};
use e2e::sources::package_chart;
use e2e::tenant::sops_encrypt;
use e2e::{Json, Trial, json, parse_yaml, repository, trials};

use crate::argocd::{Application, assert_fails};
use crate::servers::repo_server::RepoServer;
use crate::support::variables;

pub fn trials() -> Vec<Trial> {
    trials![
        a_named_plugin_needs_no_mark,
        a_charts_dependencies_are_fetched,
        helm_charts_need_the_administrators_consent,
        a_remote_base_is_resolved,
        a_kustomizations_encrypted_resources_are_decrypted,
        a_partial_copy_still_has_the_files_beside_the_chart,
    ]
}

const MARKED: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {token: '<path:PATH#token>'}}";

fn server(application: &Application) -> RepoServer<'_> {
    let mut sidecar = variables(&application.settings);
    sidecar.push(("SOPS_AGE_KEY", &application.key.identity));
    RepoServer { repository: &application.root, path: "apps/shop/", sent: "", sidecar }
}

#[track_caller]
fn first_object(generate: Option<Command>) -> Json {
    parse_yaml(&run(&mut generate.expect("no plugin claimed it"))).remove(0)
}

fn a_named_plugin_needs_no_mark() {
    let application = Application::new();
    application.write("app.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}}");
    assert!(server(&application).generate(&Json::Null).is_none());
    assert_eq!(first_object(server(&application).generate(&json!({"name": "flux-sops"})))["kind"], "ConfigMap");

    application.write("app.yaml", MARKED);
    for block in [Json::Null, json!({}), json!({"name": "flux-sops"})] {
        assert_eq!(first_object(server(&application).generate(&block))["data"]["token"], "CANARY-vault");
    }
}

fn a_charts_dependencies_are_fetched() {
    let (application, packages) = (Application::new(), scratch("packages"));
    let registry = serve_folder(packages.clone());
    upload(&packages, &registry.url, "1.2.0", &package_chart(&repository("fixtures/fleet/charts/shop"), "1.2.0"));
    let depend_on = |version: &str| {
        let dependency = json!({"name": "shop", "version": version, "repository": registry.url});
        let chart = json!({"apiVersion": "v2", "name": "umbrella", "version": "1.0.0", "dependencies": [dependency]});
        application.write("Chart.yaml", &chart.to_string());
    };
    application.write("values.yaml", "shop: {db: {password: '<path:PATH#token>'}}");
    depend_on("1.x");
    let secret = first_object(server(&application).generate(&Json::Null));
    assert_eq!(secret_entry(&secret, "password").unwrap(), "CANARY-vault");
    depend_on("2.x");
    assert_fails(&mut server(&application).generate(&Json::Null).unwrap(), &["cannot fetch the dependency shop"]);
}

fn helm_charts_need_the_administrators_consent() {
    let application = Application::new();
    application.write("kustomization.yaml", "helmGlobals: {chartHome: .}\nhelmCharts: [{name: inner}]\n");
    application.write("inner/Chart.yaml", "{apiVersion: v2, name: inner, version: 1.0.0}");
    application.write("inner/values.yaml", "# none");
    application.write("inner/templates/app.yaml", MARKED);
    let mut server = server(&application);
    assert_fails(&mut server.generate(&Json::Null).unwrap(), &["FLUX_SOPS_ENABLE_HELM=true"]);
    server.sidecar.push(("FLUX_SOPS_ENABLE_HELM", "true"));
    assert_eq!(first_object(server.generate(&Json::Null))["data"]["token"], "CANARY-vault");
}

fn a_remote_base_is_resolved() {
    let (application, base) = (Application::new(), scratch("base"));
    application.write("app.yaml", MARKED);
    copy_folder(&application.root.join("apps/shop"), &base);
    std::fs::remove_file(application.root.join("apps/shop/app.yaml")).unwrap();
    write_file(&base.join("kustomization.yaml"), "resources: [app.yaml]");
    commit_all(&base);
    let git = serve_git(base);
    application.write("kustomization.yaml", &format!("resources: ['{}/team/base.git?ref=main']", git.url));
    assert_eq!(first_object(server(&application).generate(&Json::Null))["data"]["token"], "CANARY-vault");
}

fn a_kustomizations_encrypted_resources_are_decrypted() {
    let application = Application::new();
    for name in ["one", "two"] {
        let secret =
            format!("kind: Secret\napiVersion: v1\nstringData: {{z: CANARY-{name}, a: b}}\nmetadata: {{name: {name}}}");
        let mut sops = command("sops");
        sops.args(["encrypt", "--encrypted-regex=^stringData$", "--age", &application.key.recipient]);
        application.write(&format!("{name}.yaml"), &sops_encrypt(&mut sops, &secret));
    }
    let kustomization = "namePrefix: prod-\nresources: [one.yaml, two.yaml]\n";
    application.write("kustomization.yaml", kustomization);
    let expected = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "prod-one"}, "stringData": {"a": "b", "z": "CANARY-one"}});
    assert_eq!(first_object(server(&application).generate(&Json::Null)), expected);

    let patch = "patches: [{target: {name: two}, patch: '- {op: move, from: /stringData/z, path: /stringData/moved}'}]";
    application.write("kustomization.yaml", &format!("{kustomization}{patch}"));
    assert_fails(&mut server(&application).generate(&Json::Null).unwrap(), &["prod-two", "renamed"]);
}

fn a_partial_copy_still_has_the_files_beside_the_chart() {
    let application = Application::with_chart();
    copy_folder(&application.root.join("envs"), &application.root.join("apps/envs"));
    let server = RepoServer { sent: "apps", ..server(&application) };
    let listing =
        |file: &str| json!({"name": "flux-sops", "parameters": [{"name": "valuesFilesEncrypted", "string": file}]});
    let secret = first_object(server.generate(&listing("../envs/prod.enc.yaml")));
    assert_eq!(secret_entry(&secret, "password").unwrap(), "CANARY-sops");
    assert_fails(&mut server.generate(&listing("../../envs/prod.enc.yaml")).unwrap(), &["outside the repository"]);
}
