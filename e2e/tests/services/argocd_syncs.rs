//! Applications that real Argo CD syncs through the plugin.

use e2e::docs::manual::section;
use e2e::docs::transcript::code_blocks;
use e2e::flux::{serve_folder, upload};
use e2e::kubernetes::cluster::secret_entry;
use e2e::process::{copy_folder, scratch};
use e2e::stand_ins::sources::package_chart;
use e2e::tenant::with_password;
use e2e::{CANARY, Json, Trial, assert_contains, json, parse_yaml, repository, skip_if, trials};

use crate::argocd::{Application, MARKED, config_map};
use crate::servers::argo_cd::ArgoCd;
use crate::servers::stand_in::StandIn;
use crate::support::with;

pub fn trials() -> Vec<Trial> {
    let all = trials![
        without_a_secret_the_objects_are_argo_cds_own,
        nothing_changes_while_the_plugin_or_vault_is_down,
        a_published_chart_gets_the_repositorys_values,
        only_the_discovery_sidecar_claims_an_application,
    ];
    let reason = cfg!(not(target_os = "linux")).then(|| "Argo CD needs a network namespace".into());
    skip_if(reason, all)
}

const PLUGIN: &str = "flux-sops";

fn source(fields: Json) -> Json {
    json!({"spec": {"source": fields}})
}

fn through_plugin(parameters: Json) -> Json {
    source(json!({"plugin": {"name": PLUGIN, "parameters": parameters}}))
}

fn password(argo: &ArgoCd) -> String {
    let objects = argo.live_objects();
    objects
        .iter()
        .find_map(|object| secret_entry(object, "password"))
        .unwrap()
}

/// Scalars and structures that YAML libraries read in different ways.
const TRICKY: &str = r#"apiVersion: v1
kind: Service
metadata:
  name: web
  labels: &labels {app: web, octal: "0123", answer: "yes", day: "2026-01-01", float: "1e3"}
spec:
  clusterIP: None
  publishNotReadyAddresses: yes
  selector: {<<: *labels, tier: front}
  ports: [{port: 0x50, targetPort: 017}]
---
# Only a comment.
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: texts}
    data:
      route: /<b>/<int:id>
      empty: ""
      kept: |+
        two lines

      folded: >-
        grüße
        🙂
"#;
const LABEL_TWICE: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: twice\n  labels:\n    team: first\n    team: last\n";
const TEMPLATE: &str = r#"apiVersion: v1
kind: ConfigMap
metadata: {name: seen}
data:
  release: {{ .Release.Name }} {{ .Release.Namespace }} {{ .Release.Service }}
  cluster: {{ .Capabilities.KubeVersion.Minor }} {{ .Capabilities.APIVersions.Has "argoproj.io/v1alpha1/Application" }}
  values: {{ toJson .Values | quote }}
  big: {{ .Values.big | quote }}
"#;

fn without_a_secret_the_objects_are_argo_cds_own() {
    let argo = ArgoCd::start(&[]);
    let _sidecar = argo.start_sidecar(PLUGIN, &[]);
    let (hidden, inner) = (config_map("hidden"), config_map("inner"));
    let skipped = format!("# +argocd:skip-file-rendering\n{}", config_map("skipped"));
    let folder = [
        ("tricky.yaml", TRICKY),
        ("twice.yml", LABEL_TWICE),
        (".hidden.yaml", &hidden),
        ("skipped.yaml", &skipped),
        ("notes.txt", &inner),
        ("more/inner.yaml", &inner),
    ];
    let kustomization = [
        ("tricky.yaml", &*TRICKY.replace("yes\n", "true\n")),
        (
            "kustomization.yaml",
            "{resources: [tricky.yaml], namePrefix: prod-, secretGenerator: [{name: made, literals: [a=b]}]}",
        ),
    ];
    let chart = [
        ("Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}"),
        ("values.yaml", "{dropped: 1, nested: {kept: 1}}"),
        (
            "prod.yaml",
            "{dropped: null, nested: {added: yes}, big: 12345678, text: '0123'}",
        ),
        ("templates/tricky.yaml", TRICKY),
        ("templates/twice.yaml", LABEL_TWICE),
        ("templates/seen.yaml", TEMPLATE),
    ];
    for (files, own_settings, parameters, count) in [
        (
            &folder[..],
            json!({"directory": {"recurse": true}}),
            json!([{"name": "recurse", "string": "true"}]),
            5,
        ),
        (&kustomization, json!({}), json!([]), 3),
        (
            &chart,
            json!({"helm": {"valueFiles": ["prod.yaml"]}}),
            json!([{"name": "valuesFiles", "array": ["prod.yaml"]}]),
            4,
        ),
    ] {
        let application = Application::new();
        files
            .iter()
            .for_each(|(name, text)| application.write(name, text));
        argo.sync(&application.root, &source(own_settings)).unwrap();
        let own = argo.live_objects();
        assert_eq!(own.len(), count, "{own:?}");
        argo.sync(&application.root, &through_plugin(parameters))
            .unwrap();
        // Down to each resourceVersion.
        assert_eq!(argo.live_objects(), own);
    }
}

fn nothing_changes_while_the_plugin_or_vault_is_down() {
    let (argo, application) = (ArgoCd::start(&[]), Application::new());
    application.write("app.yaml", MARKED);
    application.write("plain.yaml", &config_map("plain"));
    let sync = |changes: Json| {
        argo.sync(
            &application.root,
            &with(&through_plugin(json!([])), &changes),
        )
    };
    let sidecar = argo.start_sidecar(PLUGIN, &application.environment());
    sync(json!({})).unwrap();
    let deployed = argo.live_objects();
    assert_eq!(
        (deployed.len(), &deployed[0]["data"]["token"]),
        (2, &json!("CANARY-vault"))
    );

    // A sync that went through would prune this.
    std::fs::remove_file(application.root.join("apps/shop/plain.yaml")).unwrap();
    let fails = |changes: Json, cause: &str| {
        let message = sync(changes).unwrap_err();
        assert_contains(&message, &[cause]);
        assert!(!message.contains(CANARY), "{message}");
        assert_eq!(argo.live_objects(), deployed);
    };
    let leftover = json!({"plugin": {"env": [{"name": "HELM_ARGS", "value": "--set=a=b"}]}});
    fails(source(leftover), "HELM_ARGS is set");
    argo.stop_sidecar(sidecar);
    fails(json!({}), "cmp-server");
    let no_vault = [
        application.environment(),
        vec![("VAULT_ADDR", "http://127.0.0.1:1")],
    ]
    .concat();
    let sidecar = argo.start_sidecar(PLUGIN, &no_vault);
    fails(json!({}), "cannot reach http://127.0.0.1:1");

    argo.stop_sidecar(sidecar);
    let _sidecar = argo.start_sidecar(PLUGIN, &application.environment());
    sync(json!({})).unwrap();
    assert_eq!(argo.live_objects(), deployed[..1]);
}

fn a_published_chart_gets_the_repositorys_values() {
    let argo = ArgoCd::start(&["--plugin-use-manifest-generate-paths"]);
    let (application, packages, bystander) = (
        Application::new(),
        scratch("packages"),
        StandIn::bystander(),
    );
    let charts = serve_folder(packages.clone());
    let archive = package_chart(&repository("fixtures/fleet/charts/shop"), "1.2.0");
    upload(&packages, &charts.url, "1.2.0", &archive);
    application.write("README.md", "Git keeps no empty folder.");
    application.write(
        "../envs/prod.enc.yaml",
        &application.key.encrypt(&with_password("CANARY-published")),
    );
    // Argo CD sends the plugin only the folder `apps`.
    copy_folder(
        &application.root.join("apps/envs"),
        &application.root.join("envs"),
    );
    let allowed = format!("oci://registry.example.com/charts, {}/", charts.url);
    let environment = [
        application.environment(),
        vec![("FLUX_SOPS_CHART_REPOSITORIES", &*allowed)],
    ]
    .concat();
    let _sidecar = argo.start_sidecar(PLUGIN, &environment);
    let sync = |repository: &str, name: &str, version: &str, file: &str| {
        let parameters = json!([
            {"name": "chartRepository", "string": repository},
            {"name": "chartName", "string": name},
            {"name": "chartVersion", "string": version},
            {"name": "valuesFilesEncrypted", "array": [file]},
        ]);
        let paths = json!({"metadata": {"annotations": {"argocd.argoproj.io/manifest-generate-paths": ".;../envs"}}});
        argo.sync(
            &application.root,
            &with(&through_plugin(parameters), &paths),
        )
    };
    let file = "../envs/prod.enc.yaml";
    sync(&charts.url, "shop", "1.x", file).unwrap();
    assert_eq!(password(&argo), "CANARY-published");

    for (outcome, cause) in [
        (
            sync(&charts.url, "shop", "2.x", file),
            "cannot fetch the chart shop",
        ),
        (
            sync(&bystander.url, "shop", "1.x", file),
            "FLUX_SOPS_CHART_REPOSITORIES",
        ),
        (
            sync(&charts.url, "../other", "1.x", file),
            "chartName must be one name",
        ),
        (sync(&charts.url, "shop", "", file), "chartVersion together"),
        (
            sync(&charts.url, "shop", "1.x", "../../envs/prod.enc.yaml"),
            "outside the repository",
        ),
    ] {
        assert_contains(&outcome.unwrap_err(), &[cause]);
    }
    bystander.assert_untouched();
    assert_eq!(password(&argo), "CANARY-published");

    let page = std::fs::read_to_string(repository("docs/argocd.md")).unwrap();
    let example = &code_blocks(section(&page, "A chart from a registry"), "yaml")[0];
    let example = example.replace("oci://registry.example.com/charts", &charts.url);
    application.write(
        "prod.enc.yaml",
        &application.key.encrypt(&with_password("CANARY-docs")),
    );
    argo.sync(&application.root, &json!({"spec": parse_yaml(&example)[0]}))
        .unwrap();
    assert_eq!(password(&argo), "CANARY-docs");
}

fn only_the_discovery_sidecar_claims_an_application() {
    let (argo, application) = (ArgoCd::start(&[]), Application::new());
    let _named = argo.start_sidecar(PLUGIN, &application.environment());
    application.write("app.yaml", MARKED);
    let token = || {
        argo.sync(&application.root, &json!({})).unwrap();
        argo.live_objects()[0]["data"]["token"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert!(token().starts_with("<path:"));
    let _discovery = argo.start_sidecar("flux-sops-discovery", &application.environment());
    assert_eq!(token(), "CANARY-vault");

    // The plugin would refuse this folder, so Argo CD has rendered it itself.
    application.write("app.yaml", &config_map("plain"));
    application.write(
        "more.jsonnet",
        "{apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: 'a' + 'b'}}",
    );
    argo.sync(&application.root, &json!({})).unwrap();
    assert_eq!(argo.live_objects()[0]["metadata"]["name"], "ab");
}
