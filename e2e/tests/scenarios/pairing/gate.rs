//! The gate on a real API server: helm-controller's reads and its attempt, replayed in every order
//! against the steps that the real controller was seen to take.

use e2e::binding::annotation;
use e2e::kubernetes::cluster::path;
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::{run, unique};
use e2e::stand_ins::gate::attempt_with;
use e2e::stand_ins::sources::package_chart;
use e2e::tenant::{SHOP, Tenant, with_password};
use e2e::world::World;
use e2e::{Json, Trial, assert_contains, json, trials, wait_until};

pub fn trials() -> Vec<Trial> {
    trials![
        no_order_admits_a_mixed_pair,
        a_binding_holds_only_for_the_spec_it_was_made_for,
        a_binding_admits_one_set_of_values,
        new_files_close_the_gate_if_other_values_could_meet_them,
        an_answer_to_a_health_check_stands,
        a_tenant_cannot_open_the_gate,
    ]
}

const SECRET: &str = "shop-decrypted-values";

/// What the controller wrote for one chart revision.
struct Publication {
    chart: Json,
    secret: Json,
}

impl Publication {
    fn of(team: &Tenant) -> Self {
        let secret = team.get("Secret", SECRET).unwrap();
        Self {
            chart: annotation(&team.release(SHOP), "bound-chart").clone(),
            secret,
        }
    }

    fn step(&self, team: &Tenant, step: usize) {
        let annotate = |annotations: Json| {
            team.write_as_controller(SHOP, &json!({"metadata": {"annotations": annotations}}))
        };
        match step {
            1 => annotate(json!({"flux-sops/bound-chart": null})),
            2 => team.patch("Secret", SECRET, &json!({"data": self.secret["data"]})),
            _ => annotate(
                json!({"flux-sops/bound-chart": self.chart, "reconcile.fluxcd.io/resetAt": unique("token")}),
            ),
        };
    }
}

fn version(object: &Json) -> u64 {
    object["metadata"]["resourceVersion"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap()
}

fn assert_steps_were_in_order(team: &Tenant, since: u64, new: &Publication) {
    let watch = format!(
        "{}?watch=true&timeoutSeconds=1&resourceVersion={since}",
        path("HelmRelease", &team.namespace, "")
    );
    let events = team.cluster().request("GET", &watch, &Json::Null).unwrap();
    let states: Vec<Json> = events
        .as_str()
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str::<Json>(line).unwrap()["object"].clone())
        .collect();
    let first_with = |chart: &Json| {
        version(
            states
                .iter()
                .find(|state| annotation(state, "bound-chart") == chart)
                .unwrap(),
        )
    };
    let steps = [
        first_with(&Json::Null),
        version(&new.secret),
        first_with(&new.chart),
    ];
    assert!(
        steps.is_sorted(),
        "the gate was closed, the Secret written and the gate opened at {steps:?}"
    );
}

/// Returns how many orders were admitted with a right pair, and how many with a mixed one.
fn replay(team: &Tenant, publications: &[Publication; 2]) -> (usize, usize) {
    let (mut right, mut mixed) = (0, 0);
    // A set bit is a turn of the writers: source-controller's new chart, then our three steps.
    for turns in (0u8..=255).filter(|turns| turns.count_ones() == 4) {
        // helm-controller reads the chart from a cache, which may be older than its HelmRelease.
        for reads in [
            ["release", "chart", "values", "attempt"],
            ["chart", "release", "values", "attempt"],
        ] {
            (1..=3).for_each(|step| publications[0].step(team, step));
            let (mut written, mut reads) = (0, reads.into_iter());
            let (mut release, mut chart, mut values) = (Json::Null, 0, 0);
            for turn in 0..8 {
                if turns & (1 << turn) != 0 {
                    if written > 0 {
                        publications[1].step(team, written);
                    }
                    written += 1;
                    continue;
                }
                match reads.next().unwrap() {
                    "release" => release = team.release(SHOP),
                    "chart" => chart = usize::from(written > 0),
                    "values" => {
                        values = usize::from(
                            team.get("Secret", SECRET).unwrap()["data"]
                                == publications[1].secret["data"],
                        )
                    }
                    _ => match team.try_status(
                        SHOP,
                        &attempt_with(
                            &release,
                            &publications[chart].chart,
                            &format!("sha256:{values}"),
                        ),
                    ) {
                        Ok(_) if chart == values => right += 1,
                        Ok(_) => mixed += 1,
                        Err(refusal) => assert_contains(&refusal, &["flux-sops-gate", "held:"]),
                    },
                }
            }
        }
    }
    (right, mixed)
}

fn no_order_admits_a_mixed_pair() {
    let mut world = World::new(ControlPlane::start(true), "flux", &[]);
    world.controller.start();
    let team = world.tenant();
    team.deploy_password("CANARY-1", &json!({}));
    // An attempt with the present generation keeps the spec bound while the gate is closed.
    team.force_status(
        SHOP,
        &json!({"lastAttemptedGeneration": team.release(SHOP)["metadata"]["generation"]}),
    );
    let (old, since) = (Publication::of(&team), version(&team.release(SHOP)));
    team.push_password("CANARY-2");
    team.wait_for_password(SHOP, "CANARY-2");
    let publications = [old, Publication::of(&team)];
    world.controller.kill();
    assert_steps_were_in_order(&team, since, &publications[1]);

    let (right, mixed) = replay(&team, &publications);
    assert!(
        right > 0 && mixed == 0,
        "{right} right and {mixed} mixed pairs were admitted"
    );
    // To show that the replay can find a mixed pair.
    world
        .cluster()
        .delete("ValidatingAdmissionPolicyBinding", "", "flux-sops-gate");
    wait_until("the gate to go", || {
        team.try_attempt(SHOP, &json!("any")).is_ok()
    });
    assert!(replay(&team, &publications).1 > 0);
}

/// A release that is bound, with the controller stopped, and the bound chart.
fn bound() -> (World, Tenant, Json) {
    let mut world = World::start("flux", &[]);
    let team = world.tenant();
    team.deploy_password("CANARY", &json!({}));
    world.controller.kill();
    let chart = annotation(&team.release(SHOP), "bound-chart").clone();
    team.try_attempt(SHOP, &chart).unwrap();
    (world, team, chart)
}

fn a_binding_holds_only_for_the_spec_it_was_made_for() {
    let (_world, team, chart) = bound();
    let set_fields = |fields: Json| {
        team.patch(
            "HelmRelease",
            SHOP,
            &json!({"metadata": {"annotations": {"flux-sops/values": fields}}}),
        )
    };
    set_fields(json!("valuesFilesEncrypted: [other.yaml]"));
    assert_contains(
        &team.try_attempt(SHOP, &chart).unwrap_err(),
        &["not published for this spec"],
    );
    set_fields(Json::Null);
    team.try_attempt(SHOP, &chart).unwrap();

    let release = team.apply_release(SHOP, &json!({"values": {"greeting": "hello"}}));
    assert_contains(
        &team.try_attempt(SHOP, &chart).unwrap_err(),
        &["not published for this spec"],
    );
    // Whatever its words, the first write of a reconciliation is refused.
    let mut conditions = release["status"]["conditions"].clone();
    let mut reconciling = conditions[0].clone();
    e2e::merge(
        &mut reconciling,
        &json!({"type": "Reconciling", "message": unique("any")}),
    );
    conditions.as_array_mut().unwrap().push(reconciling);
    assert_contains(
        &team
            .try_status(SHOP, &json!({"conditions": conditions}))
            .unwrap_err(),
        &["held:"],
    );
}

fn a_binding_admits_one_set_of_values() {
    let (_world, team, chart) = bound();
    let with_values = |values: &str| attempt_with(&team.release(SHOP), &chart, values);
    team.patch(
        "HelmRelease",
        "shop/status",
        &json!({"status": with_values("sha256:1")}),
    );
    team.try_status(SHOP, &with_values("sha256:1")).unwrap();
    assert_contains(
        &team.try_status(SHOP, &with_values("sha256:2")).unwrap_err(),
        &["values have changed"],
    );
}

fn new_files_close_the_gate_if_other_values_could_meet_them() {
    let world = World::start("flux", &[]);
    let ours = json!({"kind": "Secret", "name": SECRET});
    let other = json!({"kind": "ConfigMap", "name": "values", "optional": true});
    for (entries, closes) in [(json!([ours]), false), (json!([other, ours]), true)] {
        let team = world.tenant();
        let publish = |password: &str| {
            team.write_encrypted("prod.enc.yaml", &with_password(password));
            team.commit();
            team.wait_for_password(SHOP, password);
            team.reconcile(&world.controller, SHOP);
            team.release(SHOP)
        };
        let chart = package_chart(&team.folder.join("charts/shop"), "1.0.0");
        team.publish("HelmChart", SHOP, "1.0.0", chart);
        let changes = json!({
            "chart": null, "chartRef": {"kind": "HelmChart", "name": SHOP}, "valuesFrom": entries,
            "valuesFilesSourceRef": {"kind": "GitRepository", "name": SHOP}, "valuesFilesEncrypted": ["prod.enc.yaml"],
        });
        team.apply_release(SHOP, &changes);
        let before = publish("CANARY-1");
        let after = publish("CANARY-2");
        assert_ne!(annotation(&before, "token"), annotation(&after, "token"));

        let since = before["metadata"]["resourceVersion"].as_str().unwrap();
        let watch = path("HelmRelease", &team.namespace, "")
            + "?watch=true&timeoutSeconds=1&resourceVersion="
            + since;
        let writes = run(world
            .cluster()
            .command("kubectl")
            .args(["get", "--raw", &watch]));
        let is_closed = |write: &str| {
            let event: Json = serde_json::from_str(write).unwrap();
            annotation(&event["object"], "bound-chart").is_null()
        };
        assert_eq!(writes.lines().any(is_closed), closes);
    }
}

fn an_answer_to_a_health_check_stands() {
    let (_world, team, _chart) = bound();
    team.write_as_controller(
        SHOP,
        &json!({"metadata": {"annotations": {"flux-sops/bound-chart": null}}}),
    );
    let condition = |(type_, status): &(&str, &str)| {
        json!({
            "type": type_, "status": status, "reason": "Any", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        })
    };
    let begin_reconciliation = |held: &[(&str, &str)]| {
        let mut conditions: Vec<Json> = held.iter().map(condition).collect();
        team.write_as_controller(
            "shop/status",
            &json!({"status": {"conditions": conditions}}),
        );
        conditions.retain(|condition| condition["type"] != "Stalled");
        conditions.push(condition(&("Reconciling", "True")));
        team.try_status(SHOP, &json!({"conditions": conditions}))
    };

    let passed = [("ValuesDecrypted", "Unknown"), ("Ready", "True")];
    let failed = [
        ("ValuesDecrypted", "False"),
        ("Ready", "False"),
        ("Stalled", "True"),
    ];
    for answer in [&passed[..], &failed] {
        assert_contains(
            &begin_reconciliation(answer).unwrap_err(),
            &["health check"],
        );
    }
    // With nobody waiting, helm-controller goes on to roll back and to correct drift.
    begin_reconciliation(&[("ValuesDecrypted", "False"), ("Ready", "False")]).unwrap();
}

fn a_tenant_cannot_open_the_gate() {
    let (world, team, chart) = bound();
    let release = team.apply_release(SHOP, &json!({"values": {"greeting": "hello"}}));
    let metadata = &release["metadata"];
    let spec = format!(
        "{}/{}",
        metadata["uid"].as_str().unwrap(),
        metadata["generation"]
    );
    // It may do anything in its namespace, and claims our field manager.
    let tenant = e2e::kubernetes::cluster::Cluster::connect(
        &world.cluster().kubeconfig_for(&team.namespace, "deployer"),
    );
    let write = |name: &str, patch: Json| {
        tenant.patch(
            "HelmRelease",
            &team.namespace,
            &format!("{name}?fieldManager=flux-sops"),
            &patch,
        )
    };
    let forged = write(
        SHOP,
        json!({"metadata": {"annotations": {"flux-sops/bound-spec": spec}}}),
    );
    assert_contains(
        &forged.unwrap_err(),
        &["403", "only the flux-sops controller writes"],
    );
    let attempt = write(
        "shop/status",
        json!({"status": attempt_with(&release, &chart, "sha256:1")}),
    );
    assert_contains(&attempt.unwrap_err(), &["held:"]);

    // A copy has the annotations, and another UID.
    let mut copy = team.release_manifest("copy", &json!({}));
    copy["metadata"]["annotations"] = metadata["annotations"].clone();
    copy["metadata"]["annotations"]["flux-sops/bound-spec"] =
        format!("{}/1", metadata["uid"].as_str().unwrap()).into();
    tenant.apply(&copy);
    assert_contains(
        &team.try_attempt("copy", &chart).unwrap_err(),
        &["not published for this spec"],
    );
}
