//! SopsSecrets, encrypted by the real sops as sops-secrets-operator's users do it.

use e2e::kubernetes::cluster::{condition, object_path, secret_entry};
use e2e::kubernetes::control_plane::{ControlPlane, RUNTIME_NAMESPACE};
use e2e::process::{command, unique};
use e2e::tenant::{AgeKey, SECRETS, SHOP, Tenant, sops_encrypt};
use e2e::world::World;
use e2e::{Json, Trial, assert_contains, eventually, json, parse_yaml, trials, wait_until};

pub fn trials() -> Vec<Trial> {
    trials![
        secrets_are_made_edited_repaired_and_pruned,
        adoption_needs_consent,
        a_bad_object_leaves_secrets_alone,
        keys_come_from_the_namespace_or_the_administrator,
        the_cluster_wide_key_may_be_pgp,
        our_crd_replaces_one_that_stored_old_versions,
        nothing_happens_without_the_flag,
        the_operators_labels_can_be_removed,
        no_flux_is_needed,
        a_rotation_wakes_its_readers_and_other_annotations_stay,
    ]
}

const FLAG: &str = "--enable-sops-secrets";

fn encrypted(team: &Tenant, key: &AgeKey, spec: Json) -> Json {
    let metadata = json!({"annotations": {"flux-sops/decryption-secret": "sops-keys"}});
    let object = team.object(
        "isindir.github.com/v1alpha3",
        "SopsSecret",
        "all",
        &json!({"metadata": metadata, "spec": spec}),
    );
    let mut sops = command("sops");
    sops.args([
        "encrypt",
        "--encrypted-suffix",
        "Templates",
        "--age",
        &key.recipient,
    ]);
    parse_yaml(&sops_encrypt(&mut sops, &object.to_string())).remove(0)
}

/// Waits for this `status.message` on the current generation, and returns its condition's
/// message.
#[track_caller]
fn wait_for(team: &Tenant, message: &str) -> String {
    eventually(message, || {
        let object = team.get("SopsSecret", "all").unwrap();
        let ready = &object["status"]["conditions"][0];
        let is_it = object["status"]["message"] == message
            && object["status"]["observedGeneration"] == object["metadata"]["generation"]
            && ready["observedGeneration"] == object["metadata"]["generation"];
        ready["message"]
            .as_str()
            .filter(|_| is_it)
            .map(str::to_owned)
            .ok_or_else(|| object["status"].to_string())
    })
}

#[track_caller]
fn apply(team: &Tenant, spec: Json, message: &str) -> String {
    team.cluster().apply(&encrypted(team, &team.key, spec));
    wait_for(team, message)
}

fn opaque(name: &str, password: &str) -> Json {
    json!({"name": name, "stringData": {"password": password}})
}

fn password(team: &Tenant, name: &str) -> Option<String> {
    secret_entry(&team.get("Secret", name)?, "password")
}

fn secrets_are_made_edited_repaired_and_pruned() {
    let world = World::start("flux", &[FLAG]);
    let (team, _collector) = (world.tenant(), world.stage.plane.collect_garbage());
    let docker_config =
        r#"{"auths":{"registry.example.com":{"username":"ci","password":"CANARY"}}}"#;
    let jenkins = json!({
        "name": "jenkins",
        "labels": {"jenkins.io/credentials-type": "usernamePassword"},
        "annotations": {"jenkins.io/credentials-description": "the build user"},
        "stringData": {"username": "ci", "password": "loses to data"},
        "data": {"password": "Q0FOQVJZLWRhdGE="},
    });
    let docker = json!({"name": "docker", "type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": docker_config}});
    apply(
        &team,
        json!({"secretTemplates": [opaque("db", "CANARY-1"), docker, jenkins]}),
        "Healthy",
    );
    team.wait_for_event("SecretsApplied");
    let [db, docker, made] =
        ["db", "docker", "jenkins"].map(|name| team.get("Secret", name).unwrap());
    assert_eq!(
        (&db["type"], &docker["type"]),
        (&json!("Opaque"), &json!("kubernetes.io/dockerconfigjson"))
    );
    assert_eq!(
        secret_entry(&docker, ".dockerconfigjson").unwrap(),
        docker_config
    );
    assert_eq!(
        (
            &made["metadata"]["labels"],
            &made["metadata"]["annotations"]
        ),
        (&jenkins["labels"], &jenkins["annotations"])
    );
    assert_eq!(
        [
            password(&team, "db").unwrap(),
            password(&team, "jenkins").unwrap()
        ],
        ["CANARY-1", "CANARY-data"]
    );

    // A Secret's type cannot be changed in place.
    let retyped = json!({"name": "jenkins", "type": "kubernetes.io/basic-auth", "stringData": {"password": "CANARY"}});
    apply(
        &team,
        json!({"secretTemplates": [opaque("db", "CANARY-2"), retyped]}),
        "Healthy",
    );
    assert_eq!(
        (password(&team, "db").unwrap(), team.get("Secret", "docker")),
        ("CANARY-2".into(), None)
    );
    let made = team.get("Secret", "jenkins").unwrap();
    assert_eq!(
        (&made["type"], &made["metadata"]["labels"]),
        (&retyped["type"], &Json::Null)
    );

    team.patch(
        "Secret",
        "db",
        &json!({"stringData": {"password": "edited"}}),
    );
    wait_until("the repair", || {
        password(&team, "db").unwrap() == "CANARY-2"
    });
    team.delete("Secret", "db");
    wait_until("the new Secret", || password(&team, "db").is_some());

    apply(
        &team,
        json!({"suspend": true, "secretTemplates": [opaque("db", "CANARY-3")]}),
        "Reconciliation is suspended",
    );
    assert!(
        password(&team, "db").unwrap() == "CANARY-2" && team.get("Secret", "jenkins").is_some()
    );
    // A Kustomization's `wait: true` waits for any `Ready` that is not true.
    let suspended = team.get("SopsSecret", "all").unwrap();
    assert!(condition(&suspended, "Ready").is_null());
    assert_eq!(condition(&suspended, "Suspended")["reason"], "Suspended");
    team.patch("SopsSecret", "all", &json!({"spec": {"suspend": false}}));
    wait_for(&team, "Healthy");
    assert_eq!(password(&team, "db").unwrap(), "CANARY-3");

    team.delete("SopsSecret", "all");
    wait_until("the Secret to go", || team.get("Secret", "db").is_none());
}

fn adoption_needs_consent() {
    let world = World::start("flux", &[FLAG]);
    let (team, refused) = (
        world.tenant(),
        "Child secret is not owned by controller error",
    );
    ["first", "second"]
        .iter()
        .for_each(|name| team.set_secret(name, &json!({"password": "theirs"})));
    let detail = apply(
        &team,
        json!({"secretTemplates": [opaque("new", "CANARY"), opaque("first", "CANARY")]}),
        refused,
    );
    assert_contains(&detail, &["Secret first", "sopssecret/managed"]);
    assert_eq!(
        (password(&team, "first").unwrap(), password(&team, "new")),
        ("theirs".into(), None)
    );

    team.patch(
        "Secret",
        "first",
        &json!({"metadata": {"annotations": {"sopssecret/managed": "true"}}}),
    );
    wait_for(&team, "Healthy");
    assert_eq!(password(&team, "first").unwrap(), "CANARY");
    assert_eq!(
        team.get("Secret", "first").unwrap()["metadata"]["ownerReferences"][0]["kind"],
        "SopsSecret"
    );

    let templates = json!([opaque("second", "CANARY")]);
    apply(
        &team,
        json!({"enforceOwnership": false, "secretTemplates": templates}),
        refused,
    );
    assert!(
        team.get("Secret", "first").is_some(),
        "a failed pass prunes nothing"
    );
    apply(
        &team,
        json!({"enforceOwnership": true, "secretTemplates": templates}),
        "Healthy",
    );
    assert_eq!(password(&team, "second").unwrap(), "CANARY");
}

fn a_bad_object_leaves_secrets_alone() {
    let world = World::start("flux", &[FLAG]);
    let team = world.tenant();
    apply(
        &team,
        json!({"secretTemplates": [opaque("db", "CANARY-1"), opaque("other", "CANARY")]}),
        "Healthy",
    );
    let secrets = || ["db", "other"].map(|name| team.get("Secret", name));
    let (before, next, stranger) = (secrets(), opaque("db", "CANARY-2"), AgeKey::generate());

    world.cluster().apply(&encrypted(
        &team,
        &stranger,
        json!({"secretTemplates": [next]}),
    ));
    assert_contains(
        &wait_for(&team, "Decryption error"),
        &["no key can decrypt", &stranger.recipient],
    );
    team.wait_for_event("DecryptionFailed");
    for (template, cause) in [
        (
            json!({"name": "bad", "data": {"key": "CANARY is not base64"}}),
            "data.key is not base64",
        ),
        (
            json!({"name": "bad", "stringData": {"port": 5432}}),
            "stringData.port is not a string",
        ),
        (json!({"name": "CANARY/.."}), "not a valid Secret name"),
        (
            json!({"name": "bad", "labels": {"owner": "CANARY is no label"}}),
            "bad",
        ),
        (
            json!({"name": "bad", "type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": "CANARY"}}),
            "bad",
        ),
    ] {
        assert_contains(
            &apply(
                &team,
                json!({"secretTemplates": [next, template]}),
                "New child secret creation error",
            ),
            &[cause],
        );
    }
    assert_eq!(secrets(), before);
}

fn keys_come_from_the_namespace_or_the_administrator() {
    let (shared_key, name) = (AgeKey::generate(), unique("cluster-key"));
    let world = World::start("flux", &[FLAG, &format!("--sops-age-secret={name}")]);
    let (team, other) = (world.tenant(), world.tenant());
    let spec = json!({"secretTemplates": [opaque("db", "CANARY")]});
    world
        .cluster()
        .apply(&encrypted(&other, &team.key, spec.clone()));
    wait_for(&other, "Decryption error");

    let mut object = encrypted(&team, &shared_key, spec);
    object["metadata"]["annotations"] = json!({});
    world.cluster().apply(&object);
    wait_for(&team, "Decryption error");
    let metadata = json!({"name": name, "namespace": RUNTIME_NAMESPACE});
    world.cluster().apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"age.agekey": shared_key.identity}}));
    wait_for(&team, "Healthy");
    assert_eq!(
        (password(&team, "db").unwrap(), password(&other, "db")),
        ("CANARY".into(), None)
    );
}

fn nothing_happens_without_the_flag() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    let object = world.cluster().apply(&encrypted(
        &team,
        &team.key,
        json!({"secretTemplates": [opaque("db", "CANARY")]}),
    ));
    team.deploy_password("CANARY", &json!({}));
    assert_eq!(
        (team.get("SopsSecret", "all"), team.get("Secret", "db")),
        (Some(object), None)
    );
}

fn a_rotation_wakes_its_readers_and_other_annotations_stay() {
    let world = World::start("helm", &[FLAG]);
    let team = world.tenant();
    let rotate = |password: &str, labels: Json| {
        let template = json!({"name": "more", "labels": labels, "stringData": {"values.yaml": e2e::tenant::with_password(password)}});
        apply(&team, json!({"secretTemplates": [template]}), "Healthy");
    };
    rotate("CANARY-1", json!({"old": "label"}));
    team.write_encrypted(e2e::tenant::SECRETS, "greeting: hello");
    team.deploy(
        "shop",
        &json!({"valuesFrom": [{"kind": "Secret", "name": "more"}]}),
    );
    team.wait_for_password("shop", "CANARY-1");
    rotate("CANARY-2", json!({}));
    team.wait_for_password("shop", "CANARY-2");

    team.patch(
        "Secret",
        "more",
        &json!({"metadata": {"annotations": {"example.com/copied": "true"}}}),
    );
    rotate("CANARY-3", json!({}));
    let metadata = &team.get("Secret", "more").unwrap()["metadata"];
    assert_eq!(
        (&metadata["annotations"], &metadata["labels"]),
        (&json!({"example.com/copied": "true"}), &Json::Null)
    );
}

fn the_cluster_wide_key_may_be_pgp() {
    let name = unique("shared");
    let world = World::start("flux", &[&format!("--sops-age-secret={name}")]);
    let (team, cluster) = (world.tenant(), world.cluster());
    let read =
        |path: &str| std::fs::read_to_string(e2e::repository("fixtures/cases").join(path)).unwrap();
    let set_keys = |entries: Json| {
        let metadata = json!({"name": name, "namespace": RUNTIME_NAMESPACE});
        cluster.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": entries}))
    };
    set_keys(json!({"key.asc": read("keys/test.asc")}));
    team.write(SECRETS, read("pgp-rsa/1.enc.yaml"));
    team.deploy(SHOP, &json!({"decryption": {"secretRef": null}}));
    team.wait_for(SHOP, "ValuesDecrypted", "Decrypted");
    // Beside an age key, Flux does not share it either.
    set_keys(json!({"age.agekey": team.key.identity}));
    team.wait_for(SHOP, "ValuesDecrypted", "DecryptionFailed");
    set_keys(json!({"key.shared.asc": read("keys/test.asc")}));
    team.wait_for(SHOP, "ValuesDecrypted", "Decrypted");
}

fn our_crd_replaces_one_that_stored_old_versions() {
    let plane = ControlPlane::start_bare(false);
    let cluster = &plane.cluster;
    let ours = plane
        .chart_manifests("flux")
        .into_iter()
        .find(|object| object["kind"] == "CustomResourceDefinition")
        .unwrap();
    let names = ["v1alpha1", "v1alpha2", "v1alpha3"];
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let store_as = |stored: &str| {
        let mut theirs = ours.clone();
        let version = |name: &str| json!({"name": name, "served": true, "storage": name == stored, "schema": schema});
        theirs["spec"]["versions"] = json!(names.map(version));
        cluster.apply(&theirs)
    };
    names[..2].iter().for_each(|stored| drop(store_as(stored)));
    let metadata = json!({"name": "old", "namespace": "default"});
    let spec = json!({"secretTemplates": [{"name": "kept"}]});
    let old = json!({"apiVersion": "isindir.github.com/v1alpha3", "kind": "SopsSecret", "metadata": metadata, "spec": spec});
    eventually("the CRD", || cluster.try_apply(&old));
    assert_eq!(
        store_as("v1alpha3")["status"]["storedVersions"],
        json!(names)
    );

    cluster.apply(&ours);
    assert_eq!(
        eventually("the object", || cluster.request(
            "GET",
            &object_path(&old),
            &Json::Null
        ))["spec"],
        spec
    );
}

fn the_operators_labels_can_be_removed() {
    let mut world = World::new(ControlPlane::shared(), "flux", &[FLAG]);
    let team = world.tenant();
    let spec = json!({"secretTemplates": [opaque("db", "CANARY")]});
    let object = team.cluster().apply(&encrypted(&team, &team.key, spec));
    let owner = json!({
        "apiVersion": object["apiVersion"], "kind": "SopsSecret", "name": "all", "uid": object["metadata"]["uid"], "controller": true,
    });
    let metadata = json!({"name": "db", "labels": {"old": "a"}, "annotations": {"old": "a"}, "ownerReferences": [owner]});
    let secrets = format!(
        "/api/v1/namespaces/{}/secrets?fieldManager=manager",
        team.namespace
    );
    let as_operator =
        json!({"metadata": metadata, "type": "Opaque", "stringData": {"password": "CANARY"}});
    team.cluster()
        .request("POST", &secrets, &as_operator)
        .unwrap();
    team.patch(
        "Secret",
        "db?fieldManager=other",
        &json!({"metadata": {"labels": {"foreign": "a"}}}),
    );

    world.controller.start();
    wait_for(&team, "Healthy");
    let metadata = &team.get("Secret", "db").unwrap()["metadata"];
    assert_eq!(
        (&metadata["labels"], &metadata["annotations"]),
        (&json!({"foreign": "a"}), &Json::Null)
    );
}

fn no_flux_is_needed() {
    let plane = std::sync::Arc::new(ControlPlane::start_bare(false));
    plane.cluster.create_namespace(RUNTIME_NAMESPACE);
    for object in plane.chart_manifests("flux") {
        plane.cluster.apply(&object);
    }
    let mut world = World::new(plane, "flux", &[FLAG]);
    world.controller.start();
    let team = world.tenant();
    apply(
        &team,
        json!({"secretTemplates": [opaque("db", "CANARY")]}),
        "Healthy",
    );
    assert_eq!(password(&team, "db").unwrap(), "CANARY");
    assert_eq!(world.controller.metric("setup_problems"), 0);
    // The search for leaks reads Flux's kinds too.
    world.stage.plane.install_flux_crds();
}
