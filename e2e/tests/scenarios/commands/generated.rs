//! The laptop commands on generated repositories. `FLUX_SOPS_SEED` picks other ones.

use std::collections::HashMap;
use std::time::Duration;

use e2e::flux;
use e2e::kubernetes::cluster::condition;
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::{output, run, scratch};
use e2e::repositories::generated::{Generated, Plan, SECRET_WORD};
use e2e::repositories::git::{commit_all, serve_git};
use e2e::stand_ins::server::Server;
use e2e::tenant::{AgeKey, Tenant};
use e2e::world::World;
use e2e::{Json, Trial, eventually, json, parse_yaml, setting, skip_if, trials};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub fn trials() -> Vec<Trial> {
    let mut all = trials![diff_lists_whatever_changes_a_release];
    all.extend(skip_if(
        flux::missing(),
        trials![check_and_template_agree_with_flux],
    ));
    all
}

fn random() -> StdRng {
    StdRng::seed_from_u64(setting("FLUX_SOPS_SEED", 1))
}

/// What `template` prints, and the HelmReleases as they are written. `None` if it fails.
fn outcome(repository: &Generated<'_>) -> Option<(Vec<u8>, Vec<Json>)> {
    let rendered = output(
        &mut repository.cli("template --cluster cluster --key key.agekey"),
        "",
    );
    let read =
        |name: &str| parse_yaml(&std::fs::read_to_string(repository.folder.join(name)).unwrap());
    let mut releases = [read("app/release.yaml"), read("app/others.yaml")].concat();
    releases.retain(|object| object["kind"] == "HelmRelease");
    // A value can move from there into a patch, and leave the built HelmRelease as it was.
    for release in &mut releases {
        e2e::merge(release, &json!({"sops": null, "spec": {"values": null}}));
    }
    rendered
        .status
        .success()
        .then_some((rendered.stdout, releases))
}

fn diff_lists_whatever_changes_a_release() {
    let (mut random, key) = (random(), AgeKey::generate());
    let rounds = setting("FLUX_SOPS_CHANGES", 40);
    let mut differing = 0;
    for _ in 0..rounds {
        let mut repository = Generated {
            folder: scratch("generated"),
            namespace: "team".into(),
            url: "https://git.example.com/fleet.git".into(),
            labels: json!({}),
            key: &key,
            ciphertexts: HashMap::new(),
        };
        let plan = Plan::random(&mut random);
        repository.generate(&plan);
        commit_all(&repository.folder);
        let before = outcome(&repository);
        let changed = plan.clone().with_one_change(&mut random);
        repository.generate(&changed);
        let Some(after) = outcome(&repository) else {
            continue;
        };
        let differs = before.as_ref() != Some(&after);
        differing += u64::from(differs);
        for flags in ["", "--key key.agekey"] {
            let printed = run(&mut repository.cli(&format!(
                "diff --cluster cluster --base HEAD -o json {flags}"
            )));
            let context = format!("{flags} from {plan:?} to {changed:?}: {printed}");
            assert!(
                !printed.contains(SECRET_WORD),
                "a secret shows with {context}"
            );
            let diff: Json = serde_json::from_str(&printed).unwrap();
            let lists_release = diff["releases"] != json!([]);
            // Where even a Secret's name is encrypted, only a key ties it to a release.
            let lists_file = flags.is_empty() && diff["files"] != json!([]);
            assert!(
                !differs || lists_release || lists_file,
                "nothing is listed with {context}"
            );
        }
    }
    assert!(
        differing > rounds / 2,
        "only {differing} changes had any effect"
    );
}

struct Case {
    plan: Plan,
    team: Tenant,
    _server: Server,
    /// What `check` printed, if it failed.
    refusal: Option<String>,
    rendered: Option<Vec<Json>>,
}

impl Case {
    fn start(world: &World, plan: Plan) -> Self {
        let (team, folder) = (world.tenant(), scratch("generated"));
        let server = serve_git(folder.clone());
        let mut repository = Generated {
            folder,
            namespace: team.namespace.clone(),
            url: format!("{}/fleet.git", server.url),
            labels: json!({}),
            key: &team.key,
            ciphertexts: HashMap::new(),
        };
        repository.generate(&plan);
        commit_all(&repository.folder);
        for object in repository.bootstrap() {
            world.cluster().apply(&object);
        }
        let [check, template] = ["check", "template"].map(|name| {
            output(
                &mut repository.cli(&format!("{name} --cluster cluster --key key.agekey")),
                "",
            )
        });
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            plan,
            _server: server,
            refusal: (!check.status.success()).then(|| text(&check.stdout) + &text(&check.stderr)),
            rendered: template
                .status
                .success()
                .then(|| parse_yaml(&text(&template.stdout))),
            team,
        }
    }

    fn objects(&self) -> Vec<Json> {
        let listed = ["Kustomization", "HelmRelease"]
            .map(|kind| self.team.cluster().list(kind, &self.team.namespace));
        listed.concat()
    }

    /// The `Ready` condition of each object that is not ready.
    fn unready(&self) -> Vec<Json> {
        let objects = self.objects();
        let conditions = objects
            .iter()
            .map(|object| condition(object, "Ready").clone());
        conditions
            .filter(|ready| ready["status"] != "True")
            .collect()
    }

    fn revisions(&self) -> Vec<Json> {
        let names = ["web", "site", "db"].into_iter();
        names
            .filter_map(|name| self.team.revisions(name).pop())
            .collect()
    }

    /// Flux is content to deploy ciphertext as a value. We are not.
    fn has_failed(&self) -> bool {
        let has_ciphertext = |revision: &Json| revision["config"].to_string().contains("ENC[");
        self.unready()
            .iter()
            .any(|ready| ready["status"] == "False")
            || self.revisions().iter().any(has_ciphertext)
    }

    fn wait_for_our_verdict(&self) {
        eventually(
            &format!(
                "Flux to agree on {:?}, where check said {:?}",
                self.plan, self.refusal
            ),
            || {
                let has_release = self.team.get("HelmRelease", "web").is_some();
                let agrees = match self.refusal {
                    Some(_) => self.has_failed(),
                    None => has_release && self.unready().is_empty() && !self.has_failed(),
                };
                agrees
                    .then_some(())
                    .ok_or_else(|| json!(self.unready()).to_string())
            },
        );
    }

    fn assert_template_equals_installed(&self) {
        let mut installed = Vec::new();
        for revision in self.revisions() {
            let hooks = revision["hooks"].as_array().unwrap().iter();
            for holder in hooks.chain([&revision]) {
                installed.extend(parse_yaml(holder["manifest"].as_str().unwrap()));
            }
        }
        let by_name = |objects: &[Json]| {
            let data = objects.iter().map(|object| {
                (
                    object["metadata"]["name"].to_string(),
                    object["data"].clone(),
                )
            });
            data.collect::<HashMap<_, _>>()
        };
        assert_eq!(
            self.rendered.as_deref().map(by_name),
            Some(by_name(&installed)),
            "{:?}",
            self.plan
        );
    }

    fn suspend(&self) {
        for object in self.objects() {
            let [kind, name] =
                [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap());
            self.team
                .patch(kind, name, &json!({"spec": {"suspend": true}}));
        }
    }
}

fn check_and_template_agree_with_flux() {
    const AT_ONCE: u64 = 20;
    let mut world = World::unsharded(ControlPlane::start(false), "flux");
    let _flux = [
        flux::start_source_controller(&world.stage),
        flux::start_kustomize_controller(&world.stage),
        flux::start_helm_controller(&world.stage),
    ];
    world.controller.start();
    let mut random = random();
    let mut verdicts = [0, 0];
    for _ in 0..setting("FLUX_SOPS_REPOSITORIES", 200).div_ceil(AT_ONCE) {
        let start = |_| {
            let mut plan = Plan::random(&mut random);
            if random.random_bool(0.45) {
                plan = plan.with_mistake(&mut random);
            }
            Case::start(&world, plan)
        };
        let cases: Vec<Case> = (0..AT_ONCE).map(start).collect();
        cases.iter().for_each(Case::wait_for_our_verdict);
        // An object can be red for a moment while it waits for another. Each is tried again by now.
        std::thread::sleep(Duration::from_secs(6));
        for case in &cases {
            case.wait_for_our_verdict();
            if case.refusal.is_none() {
                case.assert_template_equals_installed();
            }
            verdicts[usize::from(case.refusal.is_some())] += 1;
            case.suspend();
        }
    }
    println!(
        "{} repositories were installed, and {} refused",
        verdicts[0], verdicts[1]
    );
    assert!(verdicts[0] > verdicts[1] / 2 && verdicts[1] > 0);
}
