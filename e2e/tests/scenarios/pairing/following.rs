//! Following a Kustomization, with the writes of Flux's controllers replayed against ours on a real
//! API server.

use e2e::binding::annotation;
use e2e::flux::APPS;
use e2e::kubernetes::cluster::condition;
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::stand_ins::gate::attempt_with;
use e2e::stand_ins::replay::{self, ATTEMPT, Write};
use e2e::stand_ins::sources::package_chart;
use e2e::tenant::{AgeKey, SHOP, Tenant, with_password};
use e2e::world::World;
use e2e::{Json, Trial, assert_contains, eventually, json, trials, wait_until};
use rustix::process::Signal;

pub fn trials() -> Vec<Trial> {
    trials![
        no_order_of_writes_admits_a_mixed_commit,
        helm_delivery_releases_a_commit_whole,
        a_commit_that_is_applied_in_part_holds_the_release_and_says_so,
        a_failure_closes_the_gate_and_stays_in_ready,
        a_broken_commit_stays_held_when_its_artifact_is_gone,
        a_release_that_the_kustomization_skips_keeps_its_files,
        a_hold_ends_without_a_write_to_the_secret,
        an_outage_of_the_source_holds_nothing,
        a_tenant_learns_only_the_name_of_another_namespaces_kustomization,
        it_works_where_no_kustomization_crd_is,
        an_administrator_can_forbid_the_override,
        our_entry_counts_where_it_stands,
    ]
}

const FILE: &str = "secrets.enc.yaml";

/// A commit whose inline value and password have one number.
struct Commit {
    revision: String,
    release: Json,
}

/// Makes it the source's artifact.
fn commit(team: &Tenant, number: u64) -> Commit {
    team.write_encrypted(FILE, &with_password(&format!("CANARY-{number}")));
    commit_as_written(team, number)
}

fn commit_as_written(team: &Tenant, number: u64) -> Commit {
    team.commit();
    let revision = team.get("GitRepository", SHOP).unwrap()["status"]["artifact"]["revision"]
        .as_str()
        .unwrap()
        .to_owned();
    Commit {
        revision,
        release: release(team, number),
    }
}

fn release(team: &Tenant, number: u64) -> Json {
    let spec = json!({
        "chart": null,
        "chartRef": {"kind": "HelmChart", "name": SHOP},
        "valuesFilesSourceRef": {"kind": "GitRepository", "name": SHOP},
        "valuesFilesEncrypted": [FILE],
        "valuesFrom": [{"kind": "Secret", "name": "shop-decrypted-values"}],
        "values": {"inline": number},
    });
    let mut release = team.release_manifest(SHOP, &spec);
    release["metadata"]["annotations"] = json!({"event.toolkit.fluxcd.io/summary": "the shop"});
    release
}

impl Commit {
    fn play(&self, owner: &Tenant, writes: &[Write]) {
        writes
            .iter()
            .for_each(|write| replay::write(owner, *write, &self.revision, &self.release));
    }
}

/// A tenant whose Kustomization has applied commit 0.
fn installed(world: &World) -> Tenant {
    let team = world.tenant();
    team.publish(
        "HelmChart",
        SHOP,
        "1.0.0",
        package_chart(&team.folder.join("charts/shop"), "1.0.0"),
    );
    team.apply_kustomization(&json!({"wait": true}));
    commit(&team, 0).play(&team, &ATTEMPT);
    team.wait_for_password(SHOP, "CANARY-0");
    team
}

/// As helm-controller: reads the HelmRelease and our Secret, and records an attempt. Returns the
/// inline value and the password that it would release, or the gate's refusal.
fn attempt(team: &Tenant) -> Result<(Json, Json), String> {
    let release = team.release(SHOP);
    let values = team.published_values(SHOP).unwrap();
    team.try_status(SHOP, &attempt_with(&release, &json!("1.0.0"), "sha256:any"))?;
    Ok((
        release["spec"]["values"]["inline"].clone(),
        values["db"]["password"].clone(),
    ))
}

#[track_caller]
fn wait_until_admitted(team: &Tenant, inline: u64, secret: u64) {
    eventually(&format!("the gate to admit {inline} with {secret}"), || {
        let admitted = attempt(team)
            .map_err(|refusal| format!("{refusal} {}", team.release(SHOP)["status"]))?;
        if admitted == (json!(inline), json!(format!("CANARY-{secret}"))) {
            Ok(())
        } else {
            Err(format!("{admitted:?}"))
        }
    });
}

fn no_order_of_writes_admits_a_mixed_commit() {
    let world = World::start("flux", &[]);
    let team = installed(&world);
    let controller = world.controller.process.as_ref().unwrap();
    let mut next = commit(&team, 1);
    // A set bit lets our controller run after that write. It is stopped for the others, and sees
    // them late.
    for turns in 0..1u64 << ATTEMPT.len() {
        let (number, current) = (turns + 1, next);
        let mut overtaking = None;
        for (position, write) in ATTEMPT.into_iter().enumerate() {
            controller.signal(Signal::STOP);
            current.play(&team, &[write]);
            // The source moves on while the Kustomization is still at this commit.
            if turns % 7 == position as u64 {
                overtaking = Some(commit(&team, number + 1));
            }
            let assert_whole = || match attempt(&team) {
                Ok((inline, password)) => {
                    assert_eq!(
                        password,
                        format!("CANARY-{inline}"),
                        "after {write:?} in order {turns:06b}"
                    )
                }
                Err(refusal) => assert_contains(&refusal, &["held:"]),
            };
            assert_whole();
            if turns & (1 << position) != 0 {
                controller.signal(Signal::CONT);
                assert_whole();
                team.reconcile(&world.controller, SHOP);
                assert_whole();
            }
        }
        controller.signal(Signal::CONT);
        wait_until_admitted(&team, number, number);
        next = overtaking.unwrap_or_else(|| commit(&team, number + 1));
    }
    assert_eq!(team.warnings(), [""; 0]);
}

fn helm_delivery_releases_a_commit_whole() {
    let world = World::start("helm", &[]);
    let team = installed(&world);
    let next = commit(&team, 1);
    for write in ATTEMPT {
        team.reconcile(&world.controller, SHOP);
        next.play(&team, &[write]);
    }
    team.wait_for_password(SHOP, "CANARY-1");
    // The Kustomization fails on the next commit, and someone edits the release by hand.
    commit(&team, 2).play(&team, &[Write::Fetching, Write::BuildFailed]);
    team.patch(
        "HelmRelease",
        SHOP,
        &json!({"spec": {"values": {"inline": 100}}}),
    );
    wait_until("the edit", || {
        team.installed_values(SHOP).unwrap()["inline"] == 100
    });
    let pair = |revision: &Json| {
        json!([
            revision["config"]["inline"],
            revision["config"]["db"]["password"]
        ])
    };
    assert_eq!(
        team.revisions(SHOP).iter().map(pair).collect::<Json>(),
        json!([[0, "CANARY-0"], [1, "CANARY-1"], [100, "CANARY-1"]])
    );
}

fn a_commit_that_is_applied_in_part_holds_the_release_and_says_so() {
    let world = World::start("flux", &[]);
    let team = installed(&world);
    let next = commit(&team, 1);
    next.play(
        &team,
        &[
            Write::Fetching,
            Write::Building,
            Write::Applying,
            Write::Object,
            Write::ApplyFailed,
        ],
    );
    let message = team.wait_for_message(
        SHOP,
        "Ready",
        "KustomizationNotReady",
        "stopped with ReconciliationFailed",
    );
    assert!(
        message.contains(APPS) && !message.contains("own message"),
        "{message}"
    );
    assert_contains(&attempt(&team).unwrap_err(), &["held:"]);
    assert_eq!(
        (
            team.warnings().len(),
            world.controller.metric("held_releases")
        ),
        (0, 0)
    );

    // As if it had begun long ago.
    let mut conditions = team.release(SHOP)["status"]["conditions"].clone();
    conditions
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|condition| condition["lastTransitionTime"] = "2026-01-01T00:00:00Z".into());
    team.force_status(SHOP, &json!({"conditions": conditions}));
    (0..3).for_each(|_| team.reconcile(&world.controller, SHOP));
    team.wait_for_event("ReleaseHeld");
    assert_eq!(
        (team.warnings(), world.controller.metric("held_releases")),
        (vec!["ReleaseHeld".to_owned()], 1)
    );

    next.play(&team, &ATTEMPT);
    wait_until_admitted(&team, 1, 1);
    wait_until("the metric", || {
        world.controller.metric("held_releases") == 0
    });
}

fn a_failure_closes_the_gate_and_stays_in_ready() {
    let world = World::start("flux", &[]);
    let team = installed(&world);
    let new_key = AgeKey::generate();
    team.write(FILE, new_key.encrypt(&with_password("CANARY-1")));
    // The spec stays as it is.
    let next = commit_as_written(&team, 0);
    next.play(&team, &ATTEMPT[..5]);
    team.wait_for_message(SHOP, "Stalled", "DecryptionFailed", "no key can decrypt");
    next.play(&team, &[Write::Done]);
    wait_until("Stalled to go", || {
        condition(&team.release(SHOP), "Stalled").is_null()
    });
    assert_contains(
        &attempt(&team).unwrap_err(),
        &["not published for this spec"],
    );

    let mut conditions = team.release(SHOP)["status"]["conditions"].clone();
    let ready = conditions
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .find(|condition| condition["type"] == "Ready")
        .unwrap();
    assert_eq!(
        (&ready["status"], &ready["reason"]),
        (&json!("False"), &json!("DecryptionFailed"))
    );
    e2e::merge(
        ready,
        &json!({"status": "True", "reason": "InstallSucceeded", "message": "Helm install succeeded"}),
    );
    assert_contains(
        &team
            .try_status(SHOP, &json!({"conditions": conditions}))
            .unwrap_err(),
        &["held:"],
    );
    assert_eq!(team.warnings(), ["DecryptionFailed"]);
    let events = world.cluster().list("Event", &team.namespace);
    assert!(events.iter().all(
        |event| event["metadata"]["annotations"]["event.toolkit.fluxcd.io/summary"] == "the shop"
    ));

    team.set_secret("sops-keys", &json!({"age.agekey": new_key.identity}));
    wait_until_admitted(&team, 0, 1);
}

fn a_broken_commit_stays_held_when_its_artifact_is_gone() {
    let mut world = World::start("flux", &[]);
    let team = installed(&world);
    team.write(FILE, "not: encrypted");
    commit_as_written(&team, 0).play(&team, &ATTEMPT);
    team.wait_for(SHOP, "Ready", "DecryptionFailed");
    world.controller.kill();
    commit(&team, 2);
    world.controller.start();
    team.wait_for(SHOP, "Ready", "RevisionSuperseded");
    (0..3).for_each(|_| team.reconcile(&world.controller, SHOP));
    assert_contains(&attempt(&team).unwrap_err(), &["held:"]);
}

fn a_release_that_the_kustomization_skips_keeps_its_files() {
    let world = World::start("flux", &[]);
    let team = installed(&world);
    team.patch(
        "HelmRelease",
        SHOP,
        &json!({"metadata": {"annotations": {"kustomize.toolkit.fluxcd.io/reconcile": "disabled"}}}),
    );
    team.reconcile(&world.controller, SHOP);
    commit(&team, 1).play(
        &team,
        &[
            Write::Fetching,
            Write::Building,
            Write::Applying,
            Write::Done,
        ],
    );
    team.patch(
        "HelmRelease",
        SHOP,
        &json!({"spec": {"values": {"inline": 100}}}),
    );
    wait_until_admitted(&team, 100, 0);
}

fn a_hold_ends_without_a_write_to_the_secret() {
    let world = World::start("flux", &[]);
    let team = installed(&world);
    let secret = team.get("Secret", "shop-decrypted-values");
    let next = commit(&team, 1);
    next.play(&team, &[Write::Fetching]);
    team.wait_for(SHOP, "Ready", "KustomizationNotReady");
    let generation = team.release(SHOP)["metadata"]["generation"].clone();
    next.play(&team, &[Write::Building, Write::BuildFailed]);
    team.wait_for(SHOP, "ValuesDecrypted", "Decrypted");
    wait_until_admitted(&team, 0, 0);
    assert_eq!(team.get("Secret", "shop-decrypted-values"), secret);
    // A new generation would make helm-controller try a failed upgrade again.
    assert_eq!(team.release(SHOP)["metadata"]["generation"], generation);
}

fn an_outage_of_the_source_holds_nothing() {
    let mut world = World::start("flux", &[]);
    let team = installed(&world);
    world
        .stage
        .artifacts
        .is_failing
        .store(true, std::sync::atomic::Ordering::Relaxed);
    team.patch(
        "GitRepository",
        "shop/status",
        &json!({"status": {"conditions": e2e::stand_ins::sources::ready(false, "the fetch failed")}}),
    );
    world.controller.start();
    team.patch(
        "HelmRelease",
        SHOP,
        &json!({"spec": {"values": {"inline": 100}}}),
    );
    wait_until_admitted(&team, 100, 0);
    team.wait_for(SHOP, "ValuesDecrypted", "Decrypted");
    assert_eq!(team.warnings(), [""; 0]);
}

fn a_tenant_learns_only_the_name_of_another_namespaces_kustomization() {
    let world = World::start("flux", &["--no-cross-namespace-refs"]);
    let (team, system) = (world.tenant(), world.tenant());
    team.publish(
        "HelmChart",
        SHOP,
        "1.0.0",
        package_chart(&team.folder.join("charts/shop"), "1.0.0"),
    );
    // Both GitRepositories have the same URL.
    system.commit();
    system.apply_kustomization(&json!({}));
    commit(&team, 0).play(&system, &ATTEMPT);
    team.wait_for_password(SHOP, "CANARY-0");
    assert_eq!(
        team.release(SHOP)["status"]["encryptedValues"]["kustomization"],
        format!("{}/{APPS}", system.namespace)
    );

    commit(&team, 1).play(
        &system,
        &[
            Write::Fetching,
            Write::Applying,
            Write::Object,
            Write::ApplyFailed,
        ],
    );
    team.reconcile(&world.controller, SHOP);
    let message = team.wait_for(SHOP, "Ready", "KustomizationNotReady");
    assert_eq!(
        message,
        format!(
            "waiting for Kustomization {}/{APPS} to apply a commit in full",
            system.namespace
        )
    );
}

fn it_works_where_no_kustomization_crd_is() {
    let plane = ControlPlane::start(false);
    let crd = "kustomizations.kustomize.toolkit.fluxcd.io";
    plane.cluster.delete("CustomResourceDefinition", "", crd);
    wait_until("the CRD to go", || {
        plane
            .cluster
            .get("CustomResourceDefinition", "", crd)
            .is_none()
    });
    let mut world = World::new(plane, "flux", &[]);
    world.controller.start();
    let team = world.tenant();
    team.publish(
        "HelmChart",
        SHOP,
        "1.0.0",
        package_chart(&team.folder.join("charts/shop"), "1.0.0"),
    );
    // Its labels name a Kustomization all the same.
    commit(&team, 0).play(&team, &[Write::Object]);
    team.wait_for_password(SHOP, "CANARY-0");
    commit(&team, 1);
    wait_until_admitted(&team, 0, 1);
    assert!(team.release(SHOP)["status"]["encryptedValues"]["kustomization"].is_null());
    assert_contains(
        &team.wait_for(SHOP, "ValuesDecrypted", "Decrypted"),
        &["not paired", "not in this cluster"],
    );
}

fn an_administrator_can_forbid_the_override() {
    let plane = ControlPlane::start(false);
    let mut world = World::new(plane.clone(), "flux", &[]);
    world.controller.start();
    let team = installed(&world);
    world.controller.kill();
    commit(&team, 1).play(&team, &ATTEMPT);
    let annotate = |value: &Json| {
        let patch = json!({"metadata": {"annotations": {"flux-sops/use-last-values": value}}});
        world
            .cluster()
            .patch("HelmRelease", &team.namespace, SHOP, &patch)
    };
    annotate(&json!("true")).unwrap();
    assert_contains(
        &attempt(&team).unwrap_err(),
        &["not published for this spec"],
    );
    annotate(annotation(&team.release(SHOP), "token")).unwrap();
    wait_until_admitted(&team, 1, 0);

    for manifest in plane.manifests_of(
        &e2e::repository("charts/flux-sops"),
        "flux",
        &["policies.allowOverride=false"],
    ) {
        plane.cluster.apply(&manifest);
    }
    wait_until("the gate to close", || attempt(&team).is_err());
    let refusal = eventually("the refusal", || {
        annotate(&json!(e2e::process::unique("token")))
            .err()
            .ok_or("admitted".into())
    });
    assert_contains(&refusal, &["403", "has forbidden"]);
    annotate(&Json::Null).unwrap();
}

fn our_entry_counts_where_it_stands() {
    let world = World::start("helm", &[]);
    let team = world.tenant();
    for (name, values) in [
        ("before", "db: {password: changeme, user: before}"),
        ("after", "db: {host: after}"),
    ] {
        team.apply(
            "v1",
            "ConfigMap",
            name,
            &json!({"data": {"values.yaml": values}}),
        );
    }
    team.write_encrypted(e2e::tenant::SECRETS, "db: {password: CANARY, host: ours}");
    let entries = [
        ("ConfigMap", "before"),
        ("Secret", "shop-decrypted-values"),
        ("ConfigMap", "after"),
    ];
    team.deploy(
        SHOP,
        &json!({"valuesFrom": entries.map(|(kind, name)| json!({"kind": kind, "name": name}))}),
    );
    team.wait_for_password(SHOP, "CANARY");
    assert_eq!(
        team.installed_values(SHOP).unwrap()["db"],
        json!({"user": "before", "password": "CANARY", "host": "after"})
    );
}
