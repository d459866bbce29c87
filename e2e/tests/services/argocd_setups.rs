//! What the plugin's commands make of each layout of an Application.

use std::process::Command;

use e2e::flux::{serve_folder, upload};
use e2e::kubernetes::cluster::secret_entry;
use e2e::process::{command, copy_folder, run, scratch, write_file};
use e2e::repositories::git::{commit_all, serve_git};
use e2e::stand_ins::sources::package_chart;
use e2e::tenant::{AgeKey, sops_encrypt};
use e2e::{Json, Trial, json, parse_yaml, repository, trials};

use crate::argocd::{Application, MARKED, assert_fails, config_map};

pub fn trials() -> Vec<Trial> {
    trials![
        a_charts_dependencies_are_fetched,
        helm_charts_need_the_administrators_consent,
        a_remote_base_is_resolved,
        a_kustomizations_encrypted_resources_are_decrypted,
        discovery_leaves_other_applications_alone,
        discovery_finds_a_placeholder_in_a_subchart,
        a_folder_has_the_files_that_argo_cd_would_take,
        subfolders_need_a_decision,
        jsonnet_is_refused,
        a_kustomization_goes_before_a_chart,
        leftover_helm_arguments_are_refused,
    ]
}

#[track_caller]
fn first_object(mut generate: Command) -> Json {
    parse_yaml(&run(&mut generate)).remove(0)
}

fn a_charts_dependencies_are_fetched() {
    let (application, packages) = (Application::new(), scratch("packages"));
    let registry = serve_folder(packages.clone());
    upload(
        &packages,
        &registry.url,
        "1.2.0",
        &package_chart(&repository("fixtures/fleet/charts/shop"), "1.2.0"),
    );
    let depend_on = |version: &str| {
        let dependency = json!({"name": "shop", "version": version, "repository": registry.url});
        let chart = json!({"apiVersion": "v2", "name": "umbrella", "version": "1.0.0", "dependencies": [dependency]});
        application.write("Chart.yaml", &chart.to_string());
    };
    application.write("values.yaml", "shop: {db: {password: '<path:PATH#token>'}}");
    depend_on("1.x");
    let secret = first_object(application.generate(&Json::Null));
    assert_eq!(secret_entry(&secret, "password").unwrap(), "CANARY-vault");
    depend_on("2.x");
    assert_fails(
        &mut application.generate(&Json::Null),
        &["cannot fetch the dependency shop"],
    );
}

fn helm_charts_need_the_administrators_consent() {
    let application = Application::new();
    application.write(
        "kustomization.yaml",
        "helmGlobals: {chartHome: .}\nhelmCharts: [{name: inner}]\n",
    );
    application.write(
        "inner/Chart.yaml",
        "{apiVersion: v2, name: inner, version: 1.0.0}",
    );
    application.write("inner/values.yaml", "# none");
    application.write("inner/templates/app.yaml", MARKED);
    assert_fails(
        &mut application.generate(&Json::Null),
        &["FLUX_SOPS_ENABLE_HELM=true"],
    );
    let mut allowed = application.generate(&Json::Null);
    allowed.env("FLUX_SOPS_ENABLE_HELM", "true");
    assert_eq!(first_object(allowed)["data"]["token"], "CANARY-vault");
}

fn a_remote_base_is_resolved() {
    let (application, base) = (Application::new(), scratch("base"));
    application.write("app.yaml", MARKED);
    copy_folder(&application.root.join("apps/shop"), &base);
    std::fs::remove_file(application.root.join("apps/shop/app.yaml")).unwrap();
    write_file(&base.join("kustomization.yaml"), "resources: [app.yaml]");
    commit_all(&base);
    let git = serve_git(base);
    application.write(
        "kustomization.yaml",
        &format!("resources: ['{}/team/base.git?ref=main']", git.url),
    );
    assert_eq!(
        first_object(application.generate(&Json::Null))["data"]["token"],
        "CANARY-vault"
    );
}

fn a_kustomizations_encrypted_resources_are_decrypted() {
    let application = Application::new();
    for name in ["one", "two"] {
        let secret = format!(
            "kind: Secret\napiVersion: v1\nstringData: {{z: CANARY-{name}, a: b}}\nmetadata: {{name: {name}}}"
        );
        let mut sops = command("sops");
        sops.args([
            "encrypt",
            "--encrypted-regex=^stringData$",
            "--age",
            &application.key.recipient,
        ]);
        application.write(&format!("{name}.yaml"), &sops_encrypt(&mut sops, &secret));
    }
    let kustomization = "namePrefix: prod-\nresources: [one.yaml, two.yaml]\n";
    application.write("kustomization.yaml", kustomization);
    let expected = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "prod-one"}, "stringData": {"a": "b", "z": "CANARY-one"}});
    assert_eq!(first_object(application.generate(&Json::Null)), expected);

    let patch = "patches: [{target: {name: two}, patch: '- {op: move, from: /stringData/z, path: /stringData/moved}'}]";
    application.write("kustomization.yaml", &format!("{kustomization}{patch}"));
    assert_fails(
        &mut application.generate(&Json::Null),
        &["prod-two", "renamed"],
    );
}

#[track_caller]
fn names(mut generate: Command) -> Vec<String> {
    let objects = parse_yaml(&run(&mut generate));
    objects
        .iter()
        .map(|object| object["metadata"]["name"].as_str().unwrap().to_owned())
        .collect()
}

fn discovery_leaves_other_applications_alone() {
    let encrypted = AgeKey::generate().encrypt(&config_map("sealed"));
    let commented = format!(
        "# {MARKED}\n# avp.kubernetes.io/path: a\n{}",
        config_map("plain")
    );
    let skipped = format!("# +argocd:skip-file-rendering\n{MARKED}");
    let chart = (
        "Chart.yaml",
        "{apiVersion: v2, name: other, version: 1.0.0}",
    );
    let others: [&[(&str, &str)]; 6] = [
        &[("sealed.yaml", &encrypted)],
        &[("plain.yaml", &commented)],
        &[("skipped.yaml", &skipped)],
        &[
            ("plain.yaml", &config_map("plain")),
            ("examples/app.yaml", MARKED),
        ],
        &[
            chart,
            ("values.yaml", &commented),
            ("README.md", MARKED),
            ("templates/NOTES.txt", MARKED),
        ],
        &[chart, ("values.yaml", &encrypted)],
    ];
    for files in others {
        let application = Application::new();
        files
            .iter()
            .for_each(|(name, text)| application.write(name, text));
        assert!(!application.is_discovered(&Json::Null), "{files:?}");
    }

    let application = Application::new();
    application.write("app.yaml", MARKED);
    assert!(!application.is_discovered(&json!([{"name": "for-another-plugin", "string": "a"}])));
}

fn discovery_finds_a_placeholder_in_a_subchart() {
    let inner = Application::with_chart();
    inner.write(
        "values.yaml",
        "db: {user: shop, password: '<path:secret/data/shop#token>'}",
    );
    let folder = inner.root.join("apps/shop");
    let archive = package_chart(&folder, "1.2.0");
    let packages = scratch("packages");
    let registry = serve_folder(packages.clone());
    upload(&packages, &registry.url, "1.2.0", &archive);

    for place in ["unpacked", "packed", "beside", "remote"] {
        let umbrella = Application::new();
        let own = umbrella.root.join("apps/shop");
        let mut dependency = json!({"name": "shop", "version": "1.x"});
        match place {
            "unpacked" => copy_folder(&folder, &own.join("charts/shop")),
            "packed" => write_file(&own.join("charts/shop-1.2.0.tgz"), &archive),
            "beside" => {
                copy_folder(&folder, &umbrella.root.join("apps/inner"));
                dependency["repository"] = json!("file://../inner");
            }
            _ => dependency["repository"] = json!(registry.url),
        }
        let chart = json!({"apiVersion": "v2", "name": "umbrella", "version": "1.0.0", "dependencies": [dependency]});
        umbrella.write("Chart.yaml", &chart.to_string());
        assert!(umbrella.is_discovered(&Json::Null), "{place}");
    }
}

fn a_folder_has_the_files_that_argo_cd_would_take() {
    let application = Application::new();
    application.write("app.yaml", MARKED);
    application.write(".hidden.yaml", &config_map("hidden"));
    application.write(
        "skipped.yaml",
        &format!("# +argocd:skip-file-rendering\n{}", config_map("skipped")),
    );
    application.write("notes.txt", &config_map("notes"));
    application.write("settings/values.yaml", "no: manifest");
    assert_eq!(names(application.generate(&Json::Null)), ["hidden", "app"]);
}

fn subfolders_need_a_decision() {
    let application = Application::new();
    application.write("app.yaml", MARKED);
    application.write("more/inner.yaml", &config_map("inner"));
    assert_fails(
        &mut application.generate(&Json::Null),
        &["more/inner.yaml", "recurse"],
    );
    let recursing =
        |text: &str| application.generate(&json!([{"name": "recurse", "string": text}]));
    assert_eq!(names(recursing("true")), ["app", "inner"]);
    assert_eq!(names(recursing("false")), ["app"]);
    assert_fails(&mut recursing("yes"), &["true or false"]);
}

fn jsonnet_is_refused() {
    let application = Application::new();
    application.write("app.yaml", MARKED);
    application.write(
        "more.jsonnet",
        "{apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: 'a' + 'b'}}",
    );
    let message = ["more.jsonnet", "does not evaluate jsonnet"];
    assert_fails(&mut application.generate(&Json::Null), &message);
    assert_fails(application.generate(&Json::Null).arg("."), &message);
}

fn a_kustomization_goes_before_a_chart() {
    let application = Application::with_chart();
    application.write("app.yaml", MARKED);
    application.write("kustomization.yaml", "resources: [app.yaml]");
    assert_eq!(names(application.generate(&Json::Null)), ["app"]);
    let for_the_chart =
        json!([{"name": "valuesFilesEncrypted", "string": "../../envs/prod.enc.yaml"}]);
    assert_eq!(names(application.generate(&for_the_chart)), ["store-db"]);
}

fn leftover_helm_arguments_are_refused() {
    let application = Application::with_chart();
    let parameters =
        json!([{"name": "valuesFilesEncrypted", "string": "../../envs/prod.enc.yaml"}]);
    let generate = || application.generate(&parameters);
    for name in ["HELM_ARGS", "helm_args", "HELM_VALUES", "AVP_SECRET"] {
        assert_fails(
            generate().env(format!("ARGOCD_ENV_{name}"), "--set=a=CANARY"),
            &[name, "remove it"],
        );
    }
    assert_fails(
        generate().env("HELM_ARGS", "-f prod.yaml"),
        &["HELM_ARGS", "valuesFiles"],
    );
    run(generate().env("ARGOCD_ENV_HELM_ARGS", ""));
}
