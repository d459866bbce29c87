//! The pairing protocol on a real API server: helm-controller's reads and status patch, replayed in every order
//! against the three steps that the real controller was seen to take.

use e2e::cluster::path;
use e2e::tenant::{SHOP, Tenant};
use e2e::world::World;
use e2e::{Json, Trial, assert_contains, json, trials};

pub fn trials() -> Vec<Trial> {
    trials![no_order_admits_a_mixed_pair, a_binding_holds_only_for_the_spec_it_was_made_for]
}

const SECRET: &str = "shop-decrypted-values";

/// What the controller wrote for one chart revision.
struct Publication {
    binding: Json,
    secret: Json,
}

impl Publication {
    fn of(team: &Tenant) -> Self {
        let secret = team.get("Secret", SECRET).unwrap();
        Self { binding: team.release(SHOP)["spec"]["valuesBinding"].clone(), secret }
    }

    fn step(&self, team: &Tenant, step: usize) {
        match step {
            1 => team.patch(
                "HelmRelease",
                "shop/status",
                &json!({"status": {"encryptedValues": {"token": self.binding["token"]}}}),
            ),
            2 => team.patch("Secret", SECRET, &json!({"data": self.secret["data"]})),
            _ => {
                let mut binding = self.binding.clone();
                binding["generation"] = (team.release(SHOP)["metadata"]["generation"].as_i64().unwrap() + 1).into();
                team.patch("HelmRelease", SHOP, &json!({"spec": {"valuesBinding": binding}}))
            }
        };
    }
}

fn attempt(team: &Tenant, generation: &Json, revision: &Json, values: &str) -> Result<Json, String> {
    let status = json!({"lastAttemptedGeneration": generation, "lastAttemptedRevision": revision, "lastAttemptedConfigDigest": values});
    team.cluster().patch("HelmRelease", &team.namespace, "shop/status", &json!({"status": status}))
}

fn version(object: &Json) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

fn assert_steps_were_in_order(team: &Tenant, since: u64, new: &Publication) {
    let watch =
        format!("{}?watch=true&timeoutSeconds=1&resourceVersion={since}", path("HelmRelease", &team.namespace, ""));
    let events = team.cluster().request("GET", &watch, &Json::Null).unwrap();
    let states: Vec<Json> = events
        .as_str()
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str::<Json>(line).unwrap()["object"].clone())
        .collect();
    let first_with_token = |pointer: &str| {
        version(states.iter().find(|state| state.pointer(pointer) == Some(&new.binding["token"])).unwrap())
    };
    let steps = [
        first_with_token("/status/encryptedValues/token"),
        version(&new.secret),
        first_with_token("/spec/valuesBinding/token"),
    ];
    assert!(steps.is_sorted(), "token, Secret and binding were written at {steps:?}");
}

/// Returns how many orders were admitted with a right pair, and how many with a mixed one.
fn replay(team: &Tenant, publications: &[Publication; 2]) -> (usize, usize) {
    let (mut right, mut mixed) = (0, 0);
    // A set bit is a turn of the writers: source-controller's new chart, then our three steps.
    for turns in (0u8..=255).filter(|turns| turns.count_ones() == 4) {
        // helm-controller reads the chart from a cache, which may be older than its HelmRelease.
        for reads in [["release", "chart", "values", "attempt"], ["chart", "release", "values", "attempt"]] {
            (1..=3).for_each(|step| publications[0].step(team, step));
            let (mut written, mut reads) = (0, reads.into_iter());
            let (mut generation, mut chart, mut values) = (Json::Null, 0, 0);
            for turn in 0..8 {
                if turns & (1 << turn) != 0 {
                    if written > 0 {
                        publications[1].step(team, written);
                    }
                    written += 1;
                    continue;
                }
                match reads.next().unwrap() {
                    "release" => generation = team.release(SHOP)["metadata"]["generation"].clone(),
                    "chart" => chart = usize::from(written > 0),
                    "values" => {
                        values =
                            usize::from(team.get("Secret", SECRET).unwrap()["data"] == publications[1].secret["data"])
                    }
                    _ => match attempt(
                        team,
                        &generation,
                        &publications[chart].binding["chartRevision"],
                        &format!("sha256:{values}"),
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
    let mut world = World::start("flux", &[]);
    let team = world.tenant();
    team.deploy_password("CANARY-1", &json!({}));
    let (old, since) = (Publication::of(&team), version(&team.release(SHOP)));
    team.push_password("CANARY-2");
    team.wait_for_password(SHOP, "CANARY-2");
    let publications = [old, Publication::of(&team)];
    world.controller.kill();
    assert_steps_were_in_order(&team, since, &publications[1]);

    let (right, mixed) = replay(&team, &publications);
    assert!(right > 0 && mixed == 0, "{right} right and {mixed} mixed pairs were admitted");
    // This label takes the release out of the gate, to show that the replay can find a mixed pair.
    team.patch("HelmRelease", SHOP, &json!({"metadata": {"labels": {"flux-sops/delivery": "helm"}}}));
    assert!(replay(&team, &publications).1 > 0);
}

fn a_binding_holds_only_for_the_spec_it_was_made_for() {
    let mut world = World::start("flux", &[]);
    let team = world.tenant();
    team.deploy_password("CANARY", &json!({}));
    world.controller.kill();
    let attempt_after = |changes: &Json| {
        let release = team.apply_release(SHOP, changes);
        attempt(
            &team,
            &release["metadata"]["generation"],
            &release["spec"]["valuesBinding"]["chartRevision"],
            "sha256:0",
        )
    };
    for changes in [
        json!({"chart": {"spec": {"chart": "./charts/other"}}}),
        json!({"chart": {"spec": {"version": "2.x"}}}),
        json!({"chart": {"spec": {"sourceRef": {"name": "other"}}}}),
        json!({"chart": null, "chartRef": {"kind": "HelmChart", "name": "other"}}),
        json!({"valuesFilesEncrypted": ["secrets.enc.yaml", "more.enc.yaml"]}),
        json!({"valuesFilesEncrypted": null}),
        json!({"valuesFilesSourceRef": {"kind": "GitRepository", "name": SHOP}}),
        json!({"valuesReferences": {"files": ["references.yaml"], "secretRef": {"name": "settings"}}}),
    ] {
        assert_contains(&attempt_after(&changes).unwrap_err(), &["another chart, file list or source"]);
    }
    let inline = |greeting: &str| attempt_after(&json!({"values": {"greeting": greeting}}));
    assert_contains(&inline("one").unwrap_err(), &["the spec has changed"]);
    // As the first release wrote it.
    team.patch("HelmRelease", SHOP, &json!({"spec": {"valuesBinding": {"generation": null}}}));
    inline("two").unwrap();
}
