//! Repositories that are generated from a few choices, some with a mistake. Their cluster folder is
//! `cluster`, and their key is the file `key.agekey`.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::process::Command;

use rand::RngExt;
use rand::rngs::StdRng;

use crate::docs::transcript::shell;
use crate::process::{command, run_with_input, scratch, write_file};
use crate::tenant::{AgeKey, move_fields_to_annotation};
use crate::{Json, flux, json, merge};

/// Every secret has this in it.
pub const SECRET_WORD: &str = "hush";

/// Each thing that can vary, with its choices.
const CHOICES: [(&str, &[&str]); 13] = [
    (
        "secret road",
        &[
            "fields",
            "annotation",
            "generator",
            "manifest",
            "manifest by comment",
            "target path",
            "patch",
            "patch by comment",
            "encrypted release",
            "variable",
            "env files",
            "all encrypted",
        ],
    ),
    (
        "password",
        &[
            "hush-one",
            "hush-two",
            "hush: three",
            "hush$$four",
            "hush-${SITE}",
            "hush 'five' #6",
            "hush\nseven\n",
        ],
    ),
    (
        "plain road",
        &["inline", "config map", "generator", "overlay", "flux patch"],
    ),
    (
        "greeting",
        &[
            "hello",
            "${SITE}",
            "$${SITE} ${SITE^^}",
            "${NONE:=8080}",
            "${PORT}",
            "a\u{2028}b",
            "one\n\n\n",
            "${SITE/n/s}:${PORT: -2}",
        ],
    ),
    ("site", &["north", "south"]),
    ("nesting", &["flat", "nested"]),
    ("template", &["first", "second"]),
    ("default", &["1", "2"]),
    ("release name", &["web", "site"]),
    ("interval", &["1h", "2h"]),
    ("post-render", &["none", "combined", "nohooks"]),
    ("second release", &["none", "db"]),
    ("path", &["./app", "../app"]),
];

const MISTAKES: [&str; 20] = [
    "unset variable",
    "malformed variable",
    "variable's name",
    "missing resource",
    "wrong path",
    "long name",
    "no interval",
    "two charts",
    "misspelt kind",
    "misspelt field",
    "misspelt source",
    "missing chart",
    "failing template",
    "no decryption",
    "clear value",
    "other key",
    "missing file",
    "plaintext file",
    "label on all",
    "source kind",
];

#[derive(Clone, Debug)]
pub struct Plan(BTreeMap<&'static str, &'static str>);

fn pick(random: &mut StdRng, choices: &[&'static str]) -> &'static str {
    choices[random.random_range(0..choices.len())]
}

impl Plan {
    pub fn random(random: &mut StdRng) -> Self {
        let choices = CHOICES.map(|(name, choices)| (name, pick(random, choices)));
        Self(choices.into())
    }

    /// Some mistakes do no harm with some of the other choices.
    pub fn with_mistake(mut self, random: &mut StdRng) -> Self {
        self.0.insert("mistake", pick(random, &MISTAKES));
        self
    }

    pub fn with(mut self, name: &'static str, choice: &'static str) -> Self {
        self.0.insert(name, choice);
        self
    }

    pub fn with_one_change(mut self, random: &mut StdRng) -> Self {
        let (name, choices) = CHOICES[random.random_range(0..CHOICES.len())];
        let others: Vec<&str> = choices
            .iter()
            .copied()
            .filter(|one| *one != self.0[name])
            .collect();
        self.0.insert(name, pick(random, &others));
        self
    }

    fn has(&self, mistake: &str) -> bool {
        self.0.get("mistake") == Some(&mistake)
    }
}

pub struct Generated<'a> {
    pub folder: PathBuf,
    pub namespace: String,
    /// Where Flux fetches it from.
    pub url: String,
    /// For every object, so that a shard's controllers see it.
    pub labels: Json,
    pub key: &'a AgeKey,
    /// A file that a change leaves alone keeps its ciphertext.
    pub ciphertexts: HashMap<String, String>,
}

fn documents(objects: &[Json]) -> String {
    let escaped = |object: &Json| object.to_string().replace('\u{2028}', "\\u2028");
    objects
        .iter()
        .map(|object| format!("---\n{}\n", escaped(object)))
        .collect()
}

impl Generated<'_> {
    pub fn cli(&self, words: &str) -> Command {
        shell(&self.folder, &format!("flux-sops {words}"))
    }

    fn object(&self, version: &str, kind: &str, name: &str, mut fields: Json) -> Json {
        let metadata = json!({"name": name, "namespace": self.namespace, "labels": self.labels});
        merge(
            &mut fields,
            &json!({"apiVersion": version, "kind": kind, "metadata": metadata}),
        );
        fields
    }

    fn kustomization(&self, name: &str, path: &str, changes: &Json) -> Json {
        let mut spec = json!({
            "interval": "1h", "retryInterval": "5s", "path": path, "prune": true,
            "sourceRef": {"kind": "GitRepository", "name": "fleet"},
            "decryption": {"provider": "sops", "secretRef": {"name": "sops-keys"}},
        });
        merge(&mut spec, changes);
        self.object(
            "kustomize.toolkit.fluxcd.io/v1",
            "Kustomization",
            name,
            json!({"spec": spec}),
        )
    }

    /// What has to be applied by hand.
    pub fn bootstrap(&self) -> [Json; 2] {
        let spec = json!({"interval": "1h", "url": self.url, "ref": {"branch": "main"}});
        [
            self.object(
                "source.toolkit.fluxcd.io/v1",
                "GitRepository",
                "fleet",
                json!({"spec": spec}),
            ),
            self.kustomization("root", "./cluster", &json!({})),
        ]
    }

    /// It tells the commands which Flux they are to predict.
    fn kustomize_controller(&self) -> Json {
        let version = if flux::is_before_2_10() {
            "1.9.4"
        } else {
            "1.10.3"
        };
        let container =
            json!({"name": "manager", "image": format!("kustomize-controller:v{version}")});
        let labels = json!({"app": "kustomize-controller"});
        let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
        let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": pod});
        self.object(
            "apps/v1",
            "Deployment",
            "kustomize-controller",
            json!({"spec": spec}),
        )
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        write_file(&self.folder.join(name), content);
    }

    fn write_encrypted(&mut self, plan: &Plan, name: &str, plaintext: &str, selector: &Json) {
        let recipient = match plan.has("other key") {
            true => AgeKey::generate().recipient,
            false => self.key.recipient.clone(),
        };
        let encrypt = || {
            let mut rule = json!({"age": recipient});
            merge(&mut rule, selector);
            let config = scratch("sops").join("config.yaml");
            write_file(&config, json!({"creation_rules": [rule]}).to_string());
            let mut sops = command("sops");
            sops.arg("--config").arg(config);
            run_with_input(
                sops.args(["encrypt", "--filename-override", name]),
                plaintext,
            )
        };
        let known = self
            .ciphertexts
            .entry(format!("{name}{selector}{plaintext}"));
        let mut content = known.or_insert_with(encrypt).clone();
        if plan.has("clear value") {
            let start = content.find("ENC[").unwrap();
            content.replace_range(start..=start + content[start..].find(']').unwrap(), "clear");
        }
        self.write(name, content);
    }

    /// Replaces the files with those of a plan.
    pub fn generate(&mut self, plan: &Plan) {
        for folder in ["app", "chart", "cluster", "parent"] {
            let _ = std::fs::remove_dir_all(self.folder.join(folder));
        }
        self.write("key.agekey", &self.key.identity);
        self.write_chart(plan);
        let source = json!({"kind": "GitRepository", "name": "fleet"});
        let spec = json!({
            "interval": plan.0["interval"],
            "releaseName": plan.0["release name"],
            "chart": {"metadata": {"labels": self.labels}, "spec": {"chart": "./chart", "sourceRef": source}},
            "valuesFrom": [],
            "values": {"kept": true},
        });
        let mut app = App {
            release: self.object(
                "helm.toolkit.fluxcd.io/v2",
                "HelmRelease",
                "web",
                json!({"spec": spec}),
            ),
            others: vec![self.object("v1", "ServiceAccount", "bystander", json!({}))],
            kustomize: json!({"resources": ["release.yaml", "others.yaml"], "patches": []}),
            flux: json!({"postBuild": {
                "substitute": {"PORT": "8080"},
                "substituteFrom": [{"kind": "ConfigMap", "name": "settings"}],
            }}),
            cluster: json!({"resources": ["sync.yaml", "settings.yaml", "apps.yaml"]}),
        };
        if plan.0["second release"] != "none" {
            let mut second = app.release.clone();
            merge(
                &mut second,
                &json!({"metadata": {"name": "db"}, "spec": {"releaseName": "db"}}),
            );
            app.others.push(second);
        }
        if plan.0["post-render"] != "none" {
            let patch = json!({"target": {"kind": "ConfigMap"}, "patch": "- {op: add, path: /data/patched, value: done}"});
            let spec = &mut app.release["spec"];
            spec["postRenderers"] = json!([{"kustomize": {"patches": [patch]}}]);
            spec["postRenderStrategy"] = plan.0["post-render"].into();
        }
        self.add_plain_value(plan, &mut app);
        self.add_secret(plan, &mut app);
        app.make_mistake(plan);
        self.write_app(plan, &app);
    }

    fn write_chart(&self, plan: &Plan) {
        self.write(
            "chart/Chart.yaml",
            "{apiVersion: v2, name: app, version: 1.0.0}",
        );
        self.write(
            "chart/values.yaml",
            format!("replicas: {}", plan.0["default"]),
        );
        let map = |metadata: &str| {
            format!(
                "apiVersion: v1\nkind: ConfigMap\nmetadata: {metadata}\ndata:\n  template: {}\n  \
                 values: {{{{ toJson .Values | b64enc }}}}\n",
                plan.0["template"]
            )
        };
        self.write(
            "chart/templates/dump.yaml",
            map("{name: '{{ .Release.Name }}'}"),
        );
        let hook = "{name: '{{ .Release.Name }}-hook', annotations: {helm.sh/hook: pre-delete}}";
        self.write("chart/templates/hook.yaml", map(hook));
        if plan.has("failing template") {
            self.write(
                "chart/templates/needs.yaml",
                "{{ required \"no host\" .Values.host }}",
            );
        }
    }

    fn patch_of_release(&self, values: &Json) -> Json {
        self.object(
            "helm.toolkit.fluxcd.io/v2",
            "HelmRelease",
            "web",
            json!({"spec": {"values": values}}),
        )
    }

    fn add_generator(&self, app: &mut App, kind: &str, name: &str, file: &str) {
        let field = json!({"path": "spec/valuesFrom/name", "kind": "HelmRelease"});
        let references = ["ConfigMap", "Secret"]
            .map(|kind| json!({"kind": kind, "version": "v1", "fieldSpecs": [field]}));
        self.write(
            "app/names.yaml",
            json!({"nameReference": references}).to_string(),
        );
        let list = if kind == "Secret" {
            "secretGenerator"
        } else {
            "configMapGenerator"
        };
        app.kustomize[list] = json!([{"name": name, "namespace": self.namespace, "files": [format!("values.yaml={file}")]}]);
        app.kustomize["configurations"] = json!(["names.yaml"]);
        push(
            &mut app.release["spec"]["valuesFrom"],
            json!({"kind": kind, "name": name}),
        );
    }

    fn add_plain_value(&self, plan: &Plan, app: &mut App) {
        let values = json!({"zz": plan.0["greeting"]});
        let patch = documents(&[self.patch_of_release(&values)]);
        match plan.0["plain road"] {
            "inline" => merge(&mut app.release["spec"]["values"], &values),
            "config map" => {
                let data = json!({"data": {"values.yaml": documents(&[values])}});
                app.others
                    .push(self.object("v1", "ConfigMap", "plain", data));
                push(
                    &mut app.release["spec"]["valuesFrom"],
                    json!({"kind": "ConfigMap", "name": "plain"}),
                );
            }
            "generator" => {
                self.write("app/values.yaml", documents(&[values]));
                self.add_generator(app, "ConfigMap", "plain", "values.yaml");
            }
            "overlay" => {
                self.write("app/plain-patch.yaml", patch);
                push(
                    &mut app.kustomize["patches"],
                    json!({"path": "plain-patch.yaml"}),
                );
            }
            _ => app.flux["patches"] = json!([{"patch": patch}]),
        }
    }

    fn add_secret(&mut self, plan: &Plan, app: &mut App) {
        let only_data = json!({"encrypted_regex": "^(stringData|password)$"});
        let all = json!({});
        let password = plan.0["password"];
        let values = json!({"password": password});
        let as_yaml = documents(std::slice::from_ref(&values));
        let secret = |data: Json| {
            documents(&[self.object("v1", "Secret", "hidden", json!({"stringData": data}))])
        };
        let mut entry = json!({"kind": "Secret", "name": "hidden"});
        let spec = &mut app.release["spec"];
        match plan.0["secret road"] {
            road @ ("fields" | "annotation") => {
                self.write_encrypted(plan, "app/values.enc.yaml", &as_yaml, &all);
                spec["valuesFilesSourceRef"] = json!({"kind": "GitRepository", "name": "fleet"});
                spec["valuesFilesEncrypted"] = json!(["app/values.enc.yaml"]);
                spec["decryption"] =
                    json!({"provider": "sops", "secretRef": {"name": "sops-keys"}});
                push(
                    &mut spec["valuesFrom"],
                    json!({"kind": "Secret", "name": "web-decrypted-values"}),
                );
                if road == "annotation" {
                    move_fields_to_annotation(&mut app.release);
                }
                if plan.has("plaintext file") {
                    self.write("app/values.enc.yaml", as_yaml);
                }
            }
            "generator" => {
                self.write_encrypted(plan, "app/values.enc.yaml", &as_yaml, &all);
                self.add_generator(app, "Secret", "hidden", "values.enc.yaml");
            }
            road @ ("manifest" | "target path") => {
                let mut data = json!({"values.yaml": as_yaml});
                if road == "target path" {
                    data = values;
                    merge(
                        &mut entry,
                        &json!({"valuesKey": "password", "targetPath": "password"}),
                    );
                }
                self.write_encrypted(plan, "app/secret.yaml", &secret(data), &only_data);
                push(&mut app.kustomize["resources"], "secret.yaml".into());
                push(&mut spec["valuesFrom"], entry);
            }
            "manifest by comment" => {
                let manifest = format!(
                    "apiVersion: v1\nkind: Secret\nmetadata: {{name: hidden, namespace: {}}}\n\
                     stringData:\n  # sops:enc\n  values.yaml: {}\n",
                    self.namespace,
                    json!(as_yaml)
                );
                let by_comment = json!({"encrypted_comment_regex": "sops:enc"});
                self.write_encrypted(plan, "app/secret.yaml", &manifest, &by_comment);
                push(&mut app.kustomize["resources"], "secret.yaml".into());
                push(&mut spec["valuesFrom"], entry);
                app.others.push(self.kustomize_controller());
            }
            road @ ("patch" | "patch by comment") => {
                let patch = format!(
                    "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {{name: web, namespace: {}}}\n\
                     spec:\n  values:\n    # sops:enc\n    password: {}\n",
                    self.namespace, values["password"]
                );
                let by_comment = json!({"encrypted_comment_regex": "sops:enc"});
                let selector = if road == "patch" {
                    only_data
                } else {
                    by_comment
                };
                self.write_encrypted(plan, "app/secret-patch.yaml", &patch, &selector);
                push(
                    &mut app.kustomize["patches"],
                    json!({"path": "secret-patch.yaml"}),
                );
            }
            "encrypted release" => merge(&mut spec["values"], &values),
            road => {
                spec["values"]["password"] = "${PASSWORD}".into();
                push(&mut app.flux["postBuild"]["substituteFrom"], entry);
                if road == "env files" {
                    let line = format!("PASSWORD={}\n", password.replace('\n', "\\n"));
                    self.write_encrypted(plan, "cluster/one.env", &line, &all);
                    self.write_encrypted(plan, "cluster/two.env", "OTHER=hush-other\n", &all);
                    app.cluster["secretGenerator"] = json!([{
                        "name": "hidden", "namespace": self.namespace, "envs": ["one.env", "two.env"],
                        "options": {"disableNameSuffixHash": true},
                    }]);
                } else {
                    let selector = if road == "variable" { &only_data } else { &all };
                    self.write_encrypted(
                        plan,
                        "cluster/secret.yaml",
                        &secret(json!({"PASSWORD": password})),
                        selector,
                    );
                    push(&mut app.cluster["resources"], "secret.yaml".into());
                }
            }
        }
        if plan.has("missing file") {
            let _ = std::fs::remove_file(self.folder.join("app/values.enc.yaml"));
        }
    }

    fn write_app(&mut self, plan: &Plan, app: &App) {
        let release = documents(std::slice::from_ref(&app.release));
        if plan.0["secret road"] == "encrypted release" {
            self.write_encrypted(
                plan,
                "app/release.yaml",
                &release,
                &json!({"encrypted_regex": "^password$"}),
            );
        } else {
            self.write("app/release.yaml", release);
        }
        self.write("app/others.yaml", documents(&app.others));
        self.write("app/kustomization.yaml", app.kustomize.to_string());
        self.write("cluster/kustomization.yaml", app.cluster.to_string());
        self.write("cluster/sync.yaml", documents(&self.bootstrap()));
        let settings = self.object(
            "v1",
            "ConfigMap",
            "settings",
            json!({"data": {"SITE": plan.0["site"]}}),
        );
        self.write("cluster/settings.yaml", documents(&[settings]));
        let mut apps = self.kustomization("apps", plan.0["path"], &app.flux);
        if plan.0["nesting"] == "nested" {
            apps["spec"]["postBuild"]["substitute"]["PORT"] = "80${DIGITS:=8}x".into();
            self.write("parent/apps.yaml", documents(&[apps]));
            let variables = json!({"DIGITS": "90", "SITE": "east", "PORT": "1"});
            apps = self.kustomization(
                "parent",
                "./parent",
                &json!({"postBuild": {"substitute": variables}}),
            );
        }
        self.write("cluster/apps.yaml", documents(&[apps]));
    }
}

/// What is being put together.
struct App {
    release: Json,
    others: Vec<Json>,
    /// The kustomization.yaml of its folder, and that of the cluster's.
    kustomize: Json,
    cluster: Json,
    /// Fields of the Kustomization that applies it.
    flux: Json,
}

fn push(list: &mut Json, item: Json) {
    list.as_array_mut().unwrap().push(item);
}

impl App {
    fn make_mistake(&mut self, plan: &Plan) {
        let annotated = |text: &str| json!({"metadata": {"annotations": {"script": text}}});
        let of_chart = |spec: Json| json!({"spec": {"chart": {"spec": spec}}});
        let (target, change) = match plan.0.get("mistake").copied().unwrap_or_default() {
            "unset variable" => (&mut self.others[0], annotated("${SIET}")),
            "malformed variable" => (&mut self.others[0], annotated("${hosts[0]}")),
            "variable's name" => (
                &mut self.flux,
                json!({"postBuild": {"substitute": {"A-B": "c"}}}),
            ),
            "missing resource" => {
                return push(&mut self.kustomize["resources"], "none.yaml".into());
            }
            "wrong path" => (&mut self.flux, json!({"path": "./apps"})),
            "no decryption" => (&mut self.flux, json!({"decryption": null})),
            "label on all" => (
                &mut self.cluster,
                json!({"labels": [{"pairs": {"team": "a"}}]}),
            ),
            "long name" => (
                &mut self.release,
                json!({"spec": {"releaseName": "a".repeat(54)}}),
            ),
            "no interval" => (&mut self.release, json!({"spec": {"interval": null}})),
            "two charts" => (
                &mut self.release,
                json!({"spec": {"chartRef": {"kind": "OCIRepository", "name": "app"}}}),
            ),
            "misspelt kind" => (&mut self.release, json!({"kind": "HelmRelase"})),
            "misspelt field" => (&mut self.release, json!({"spec": {"timout": "1m"}})),
            "misspelt source" => (
                &mut self.release,
                of_chart(json!({"sourceRef": {"name": "flet"}})),
            ),
            "source kind" => (
                &mut self.release,
                of_chart(json!({"sourceRef": {"kind": "OCIRepository"}})),
            ),
            "missing chart" => (&mut self.release, of_chart(json!({"chart": "./charts"}))),
            _ => return,
        };
        merge(target, &change);
    }
}
