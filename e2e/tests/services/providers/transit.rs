//! Vault's transit engine, and files with keys of several kinds.

use e2e::kubernetes::control_plane::VAULT_CONFIG_MAP;
use e2e::process::{command, run, scratch, write_file};
use e2e::tenant::{AgeKey, sops_encrypt, with_password};
use e2e::{Trial, json, trials};

use crate::servers::moto::{self, Aws, OWN_ACCOUNT};
use crate::servers::stand_in::StandIn;
use crate::servers::vault::{self, ROOT_TOKEN, VAULT};
use crate::support::{Cli, Release, Unwrapped, allow, encrypt, saved, start_world, with};

pub fn trials() -> Vec<Trial> {
    trials![
        a_token_decrypts_and_its_namespace_is_sent,
        a_service_account_logs_in,
        a_private_authority_is_trusted_only_when_given,
        the_cli_uses_the_users_vault,
        key_groups_mix_services,
        each_key_that_failed_has_a_line,
    ]
}

fn a_token_decrypts_and_its_namespace_is_sent() {
    // Only Vault Enterprise has namespaces, so the header is read on its way.
    let (key, front) = (
        VAULT.transit_key(),
        StandIn::start(|request| request.forward(&VAULT.url)),
    );
    let world = start_world("helm", &[&allow(&VAULT.url), &allow(&front.url)], &[]);
    let (tenant, file) = (world.tenant(), key.encrypt("CANARY-transit"));

    let release = Release::with_keys(
        &tenant,
        "token",
        &file,
        &json!({"sops.vault-token": "CANARY-wrong"}),
    );
    release.is_denied(&["HTTP 403", "token.yaml", &format!("hc_vault {}", key.uri)]);
    release.set_secret(&json!({"sops.vault-token": format!("{}\n", key.token)}));
    release.delivers("CANARY-transit");

    let entries = with(&key.entries(), &json!({"sops.vault-namespace": "teams/a"}));
    Release::with_keys(
        &tenant,
        "namespaced",
        &file.replace(&VAULT.url, &front.url),
        &entries,
    )
    .delivers("CANARY-transit");
    assert_eq!(front.requests()[0].header("x-vault-namespace"), "teams/a");
}

fn a_service_account_logs_in() {
    let key = VAULT.transit_key();
    // The ConfigMap alone allows the address.
    let flags = [
        &*format!("--sops-vault-configmap={VAULT_CONFIG_MAP}"),
        "--default-decryption-service-account=deployer",
    ];
    let world = start_world("flux", &flags, &[]);
    let (owner, other, file) = (world.tenant(), world.tenant(), key.encrypt("CANARY-login"));
    VAULT.trust(&owner, "reader", &key.policy);
    VAULT.trust(&owner, "deployer", &key.policy);
    Release::with_account(&owner, "reader", &file, &json!({})).delivers("CANARY-login");
    Release::decrypting(&owner, "by-default", &file, &json!({})).delivers("CANARY-login");

    // The same account name in another namespace is another role, with the cache warm.
    let role = format!("role {}_reader", other.namespace);
    Release::with_account(&other, "reader", &file, &json!({}))
        .is_denied(&["invalid role name", &role]);
    Release::decrypting(
        &other,
        "absent",
        &file,
        &json!({"serviceAccountName": "absent"}),
    )
    .is_denied(&["absent\" not found"]);
}

fn a_private_authority_is_trusted_only_when_given() {
    let folder = scratch("tls");
    let (address, _server) = vault::start(&[
        "-dev-tls".as_ref(),
        "-dev-tls-cert-dir".as_ref(),
        folder.as_ref(),
    ]);
    let (url, authority) = (format!("https://{address}"), folder.join("vault-ca.pem"));
    let environment = [
        ("VAULT_ADDR", &*url),
        ("VAULT_TOKEN", ROOT_TOKEN),
        ("VAULT_CACERT", authority.to_str().unwrap()),
    ];
    run(command("vault")
        .args(["secrets", "enable", "transit"])
        .envs(environment));
    let flags = ["--hc-vault-transit", &format!("{url}/v1/transit/keys/shop")];
    let file = encrypt(&flags, &environment, &with_password("CANARY-tls"));
    Cli::values(&file, &[], &environment).gives("CANARY-tls");

    let world = start_world("flux", &[&allow(&url)], &[]);
    let (tenant, token) = (world.tenant(), json!({"sops.vault-token": ROOT_TOKEN}));
    let release = Release::with_keys(&tenant, "shop", &file, &token);
    release.is_denied(&["cannot reach", "certificate"]);
    release.set_secret(&with(
        &token,
        &json!({"sops.vault-ca": std::fs::read_to_string(&authority).unwrap()}),
    ));
    release.delivers("CANARY-tls");
}

fn the_cli_uses_the_users_vault() {
    let (key, bystander) = (VAULT.transit_key(), StandIn::bystander());
    let (file, address, token) = (
        key.encrypt("CANARY-cli"),
        ("VAULT_ADDR", &*VAULT.url),
        ("VAULT_TOKEN", &*key.token),
    );
    Cli::values(&file, &[], &[address, token]).gives("CANARY-cli");
    Cli::values(&file, &[&allow(&VAULT.url)], &[token]).gives("CANARY-cli");
    Cli::values(&file, &[], &[address]).fails(&["no credential", "VAULT_TOKEN"]);

    let home = scratch("home");
    write_file(&home.join(".vault-token"), &key.token);
    Cli::values(&file, &[], &[address, ("HOME", home.to_str().unwrap())]).gives("CANARY-cli");

    // A file from a pull request must not collect the reviewer's token.
    Cli::values(
        &file.replace(&VAULT.url, &bystander.url),
        &[],
        &[address, token],
    )
    .fails(&["is not allowed", "--allow-endpoint"]);
    bystander.assert_untouched();
}

fn key_groups_mix_services() {
    let (aws, key, arn) = (
        Aws::start(),
        VAULT.transit_key(),
        moto::create_key(OWN_ACCOUNT, "eu-west-1"),
    );
    let world = start_world("flux", &[&allow(&VAULT.url)], &aws.environment());
    let tenant = world.tenant();
    let groups =
        json!([{"hc_vault": [key.uri]}, {"kms": [{"arn": arn}]}, {"age": [tenant.key.recipient]}]);
    let config = saved(
        &json!({"creation_rules": [{"shamir_threshold": 2, "key_groups": groups}]}).to_string(),
    );
    let mut sops = command("sops");
    sops.args(["--config", &config, "encrypt"])
        .envs(moto::sops_environment())
        .env("VAULT_TOKEN", ROOT_TOKEN);
    let file = sops_encrypt(&mut sops, &with_password("CANARY-groups"));

    let release = Release::with_keys(&tenant, "remote", &file, &key.entries());
    release.is_denied(&[
        "1 opened, the Shamir threshold is 2",
        &format!("kms {arn}: no credential"),
    ]);
    release.set_secret(&with(&key.entries(), &moto::entries("tenant")));
    release.delivers("CANARY-groups");
    let entries = with(&key.entries(), &json!({"age.agekey": tenant.key.identity}));
    Release::with_keys(&tenant, "mixed", &file, &entries).delivers("CANARY-groups");
}

fn each_key_that_failed_has_a_line() {
    let (aws, arn) = (Aws::start(), moto::create_key(OWN_ACCOUNT, "eu-west-1"));
    let file = Unwrapped::new("CANARY-none").with_keys(&json!({
        "age": [{"recipient": AgeKey::generate().recipient, "enc": "AAAA"}],
        "hc_vault": [{"vault_address": VAULT.url, "engine_path": "transit", "key_name": "absent", "enc": "vault:v1:AAAA"}],
        "kms": [{"arn": arn, "enc": "AAAA"}],
        "hckms": [{"key_id": "tr-west-1:1234", "enc": "AAAA"}],
    }));
    let own = [("VAULT_ADDR", &*VAULT.url), ("VAULT_TOKEN", ROOT_TOKEN)];
    let environment = [&moto::sops_environment()[..], &aws.environment(), &own].concat();
    let message =
        Cli::values(&file, &[], &environment).fails(&["values.yaml", "no key can decrypt"]);
    for (key, cause) in [
        ("age ", "no age key"),
        ("hc_vault ", "encryption key not found"),
        ("kms ", "InvalidCiphertextException"),
        ("hckms", "this key type is unsupported"),
    ] {
        let lines: Vec<&str> = message
            .lines()
            .filter(|line| line.trim_start().starts_with(key))
            .collect();
        assert!(
            lines.len() == 1 && lines[0].contains(cause),
            "{key}: {message}"
        );
    }
}
