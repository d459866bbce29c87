//! Bad input gives one message with the file, the cause and the remedy, and the last good values
//! stay.

use e2e::stand_ins::sources::{package_chart, ready, set_artifact};
use e2e::tenant::{AgeKey, SECRETS, SHOP, Tenant, with_password};
use e2e::world::World;
use e2e::{Trial, assert_contains, json, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        in_helm_delivery,
        in_flux_delivery,
        nothing_is_installed_from_half_the_files,
        a_hostile_file_delays_no_other_tenant
    ]
}

fn in_helm_delivery() {
    each_bad_input("helm");
}

fn in_flux_delivery() {
    each_bad_input("flux");
}

#[track_caller]
fn assert_refused(team: &Tenant, reason: &str, parts: &[&str]) {
    assert_contains(
        &team.wait_for_message(SHOP, "ValuesDecrypted", reason, parts[0]),
        parts,
    );
    assert_eq!(
        team.delivered_values(SHOP).unwrap()["db"]["password"],
        "CANARY-good"
    );
    assert!(team.revisions(SHOP).len() <= 1);
}

fn each_bad_input(delivery: &'static str) {
    let world = World::start(delivery, &[]);
    let team = world.tenant();
    team.deploy_password("CANARY-good", &json!({}));
    let next = team
        .key
        .encrypt(&(with_password("CANARY-next") + "replicas_unencrypted: 1\n"));
    let push = |content: &str| {
        team.write(SECRETS, content);
        team.push();
    };

    let stranger = AgeKey::generate();
    push(&stranger.encrypt(&with_password("CANARY-next")));
    assert_refused(
        &team,
        "DecryptionFailed",
        &[
            "no key can decrypt",
            "secrets.enc.yaml",
            &stranger.recipient,
            "sops updatekeys",
        ],
    );
    push(&with_password("CANARY-plain"));
    assert_refused(
        &team,
        "DecryptionFailed",
        &["not SOPS-encrypted", "secrets.enc.yaml", "sops encrypt"],
    );
    push(&next.replace("replicas_unencrypted: 1", "replicas_unencrypted: 2"));
    assert_refused(
        &team,
        "DecryptionFailed",
        &["MAC mismatch", "secrets.enc.yaml", "--ignore-mac"],
    );
    push(&next.replace("password:", "pass:"));
    assert_refused(
        &team,
        "DecryptionFailed",
        &[
            "a value cannot be decrypted",
            "secrets.enc.yaml:2",
            "db.pass",
        ],
    );
    team.wait_for_event("DecryptionFailed");

    team.write("charts/shop/.helmignore", "secrets*.yaml\n");
    team.write("charts/shop/secret.enc.yaml", &next);
    push(&next);
    assert_refused(
        &team,
        "FileNotFound",
        &[
            "secrets.enc.yaml",
            "similar: secret.enc.yaml",
            ".helmignore",
            "valuesFilesSourceRef",
        ],
    );
    team.write("charts/shop/.helmignore", "");

    let chart = team.get("HelmChart", &team.chart_name(SHOP)).unwrap();
    let mut artifact = team.stage.artifacts.serve(
        "2.0.0",
        package_chart(&team.folder.join("charts/shop"), "2.0.0"),
    );
    artifact["digest"] = format!("sha256:{}", "0".repeat(64)).into();
    set_artifact(world.cluster(), &chart, &artifact, &json!({}));
    assert_refused(
        &team,
        "ArtifactFailed",
        &[
            "digest mismatch",
            "secrets.enc.yaml",
            "reconcile the source",
        ],
    );

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    artifact["url"] = format!("http://{}/chart.tgz", silent.local_addr().unwrap()).into();
    set_artifact(world.cluster(), &chart, &artifact, &json!({}));
    assert_refused(
        &team,
        "ArtifactFailed",
        &["did not answer", "NetworkPolicy"],
    );

    set_artifact(
        world.cluster(),
        &chart,
        &artifact,
        &json!({"conditions": ready(false, "invalid chart reference")}),
    );
    assert_refused(
        &team,
        "SourceNotReady",
        &["is not ready", "HelmChart", "invalid chart reference"],
    );

    team.set_secret("sops-keys", &json!({"age.key": team.key.identity}));
    team.push();
    assert_refused(
        &team,
        "DecryptionFailed",
        &[
            "ignored Secret entries: age.key",
            ".agekey",
            &team.key.recipient,
        ],
    );
    team.set_secret("sops-keys", &json!({"age.agekey": "CANARY is no key"}));
    assert_refused(
        &team,
        "KeysInvalid",
        &["entry age.agekey", "line 1", "AGE-SECRET-KEY-"],
    );
    team.delete("Secret", "sops-keys");
    assert_refused(&team, "KeysInvalid", &["does not exist", "sops-keys"]);

    // Mending the key Secret is enough: no commit, and no waiting for the interval.
    team.set_secret("sops-keys", &json!({"age.agekey": team.key.identity}));
    team.wait_for_password(SHOP, "CANARY-next");
}

fn nothing_is_installed_from_half_the_files() {
    let world = World::start("helm", &[]);
    let team = world.tenant();
    team.write_encrypted(SECRETS, &with_password("CANARY"));
    team.write("charts/shop/second.yaml", "token: CANARY\n");
    team.deploy(
        SHOP,
        &json!({"valuesFilesEncrypted": ["secrets.enc.yaml", "second.yaml"]}),
    );
    team.wait_for_message(
        SHOP,
        "Ready",
        "DecryptionFailed",
        "second.yaml: not SOPS-encrypted",
    );
    team.write(
        "charts/shop/second.yaml",
        AgeKey::generate().encrypt("token: CANARY\n"),
    );
    team.push();
    team.wait_for_message(
        SHOP,
        "Ready",
        "DecryptionFailed",
        "second.yaml: no key can decrypt",
    );
    assert!(team.revisions(SHOP).is_empty() && team.installed_values(SHOP).is_none());
}

fn a_hostile_file_delays_no_other_tenant() {
    let vault = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", vault.local_addr().unwrap());
    let flags = [
        "--concurrent=1",
        "--key-service-timeout=1h",
        &format!("--allow-endpoint={address}"),
    ];
    let world = World::start("flux", &flags);
    let (hostile, team) = (world.tenant(), world.tenant());
    let bomb: String = (1..30)
        .map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1))
        .collect();
    hostile.write(SECRETS, format!("a0: &a0 x\n{bomb}"));
    hostile.write("charts/shop/deep.yaml", "[".repeat(100_000));
    hostile.deploy("bomb", &json!({}));
    hostile.deploy("deep", &json!({"valuesFilesEncrypted": ["deep.yaml"]}));
    // Deeper than a JSON parser goes by default, and so able to break the watch for everyone.
    let mut release = hostile
        .release_manifest("nested", &json!({"values": {"a": "HOLE"}}))
        .to_string();
    release = release.replace(
        "\"HOLE\"",
        &format!("{}1{}", "{\"a\":".repeat(300), "}".repeat(300)),
    );
    e2e::process::run_with_input(
        world
            .cluster()
            .command("kubectl")
            .args(["create", "--filename=-"]),
        &release,
    );

    team.deploy_password("CANARY-1", &json!({}));
    assert_contains(
        &hostile.wait_for("bomb", "ValuesDecrypted", "DecryptionFailed"),
        &["limit exceeded", "aliases"],
    );
    assert_contains(
        &hostile.wait_for("deep", "ValuesDecrypted", "DecryptionFailed"),
        &["limit exceeded", "nesting"],
    );

    // This file's Vault never answers, so its reconciliation lasts for as long as the connection is
    // kept.
    let key = json!({"vault_address": address, "engine_path": "transit", "key_name": "a", "enc": "vault:v1:a"});
    hostile.write(
        "charts/shop/slow.json",
        json!({"sops": {"hc_vault": [key], "lastmodified": "2026-01-01T00:00:00Z"}}).to_string(),
    );
    hostile.set_secret("sops-keys", &json!({"sops.vault-token": "token"}));
    hostile.commit();
    hostile.deploy("slow", &json!({"valuesFilesEncrypted": ["slow.json"]}));
    vault.set_nonblocking(true).unwrap();
    let _unanswered = e2e::eventually("the call to Vault", || {
        vault.accept().map_err(|error| error.to_string())
    });
    team.push_password("CANARY-2");
    team.wait_for_password(SHOP, "CANARY-2");
    assert_ne!(
        e2e::kubernetes::cluster::condition(&hostile.release("slow"), "ValuesDecrypted")["status"],
        "False"
    );
    hostile.delete("HelmRelease", "nested");
}
