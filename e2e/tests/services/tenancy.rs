//! What a tenant cannot do: use another's keys or the controller's, or send the controller
//! somewhere.

use axum::response::{IntoResponse, Redirect};
use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::kubernetes::control_plane::RUNTIME_NAMESPACE;
use e2e::process::{scratch, unique};
use e2e::tenant::{AgeKey, with_password};
use e2e::{Json, Trial, json, trials};

use crate::servers::google::{self, DECRYPTER, Google};
use crate::servers::microsoft::{CLIENT, CLIENT_SECRET, DIRECTORY, Microsoft};
use crate::servers::moto::{self, Aws, OWN_ACCOUNT};
use crate::servers::stand_in::{StandIn, reply};
use crate::servers::tokens::REGISTERED;
use crate::servers::vault::{ROOT_TOKEN, VAULT};
use crate::support::{Cli, Release, Unwrapped, allow, saved, start_world, with};

pub fn trials() -> Vec<Trial> {
    trials![
        an_address_nobody_allowed_gets_no_request,
        a_warm_cache_serves_only_its_own_credential,
        the_controllers_identity_needs_the_flag,
        the_shared_age_key_serves_those_who_name_no_secret,
        a_credential_cannot_name_a_file_or_a_command,
    ]
}

fn an_address_nobody_allowed_gets_no_request() {
    let (bystander, google, microsoft) =
        (StandIn::bystander(), Google::start(), Microsoft::start());
    let (foreign, target) = (&bystander.url, bystander.url.clone());
    let redirecting = StandIn::start(move |_| Redirect::temporary(&target).into_response());
    let environment = [&google.environment()[..], &microsoft.environment()].concat();
    let world = start_world(
        "flux",
        &[&allow(&redirecting.url), &allow(&microsoft.0.url)],
        &environment,
    );
    let (tenant, file) = (world.tenant(), Unwrapped::new("CANARY-unsent"));
    let vault_at = |address: &str| json!([{"vault_address": address, "engine_path": "transit", "key_name": "a", "enc": "vault:v1:AAAA"}]);
    let refusal = format!("the address {foreign} is not allowed and was not called");
    let azure = json!({"tenantId": DIRECTORY, "clientId": CLIENT, "clientSecret": CLIENT_SECRET, "authorityHost": foreign});
    let keystone = json!({"OS_AUTH_URL": foreign, "OS_APPLICATION_CREDENTIAL_ID": "a", "OS_APPLICATION_CREDENTIAL_SECRET": "CANARY-b"});
    let entries = json!({
        "sops.vault-token": "CANARY-token",
        "sops.azure-kv": azure.to_string(),
        "sops.gcp-kms": with(&google.key_file(DECRYPTER), &json!({"token_uri": foreign})).to_string(),
        "sops.barbican": keystone.to_string(),
    });
    for (name, keys) in [
        ("vault", json!({"hc_vault": vault_at(foreign)})),
        (
            "key-vault",
            json!({"azure_kv": [{"vault_url": foreign, "name": "a", "version": "b", "enc": "AAAA"}]}),
        ),
        ("authority", json!({"azure_kv": microsoft.wrap(&file)})),
        ("token-url", json!({"gcp_kms": google::wrap(&file)})),
        (
            "keystone",
            json!({"barbican": [{"secret_ref": "a", "enc": "a"}]}),
        ),
    ] {
        Release::with_keys(&tenant, name, &file.with_keys(&keys), &entries)
            .is_denied(&[&refusal, "--allow-endpoint"]);
    }
    for (name, settings) in [
        (
            "kv",
            json!({"AVP_TYPE": "vault", "VAULT_ADDR": foreign, "VAULT_TOKEN": "CANARY-token"}),
        ),
        (
            "delinea",
            json!({"AVP_TYPE": "delineasecretserver", "AVP_DELINEA_URL": foreign}),
        ),
        (
            "secrets",
            json!({"AVP_TYPE": "azurekeyvault", "AZURE_KEYVAULT_ADDRESS": foreign}),
        ),
    ] {
        Release::with_references(&tenant, name, "a: <path:1#b>", &settings, &json!({}))
            .is_denied(&[&refusal]);
    }
    let redirected = file.with_keys(&json!({"hc_vault": vault_at(&redirecting.url)}));
    Release::with_keys(&tenant, "redirect", &redirected, &entries)
        .is_denied(&["Vault redirects", &refusal]);
    for server in [&bystander, &google.0, &microsoft.0] {
        server.assert_untouched();
    }
}

fn a_warm_cache_serves_only_its_own_credential() {
    let (key, front) = (
        VAULT.transit_key(),
        StandIn::start(|request| request.forward(&VAULT.url)),
    );
    let world = start_world("flux", &[&allow(&front.url), "--key-cache-ttl=1h"], &[]);
    let (a, b, file) = (
        world.tenant(),
        world.tenant(),
        key.encrypt("CANARY-a").replace(&VAULT.url, &front.url),
    );
    Release::with_keys(&a, "first", &file, &key.entries()).delivers("CANARY-a");
    Release::with_keys(&a, "second", &file, &key.entries()).delivers("CANARY-a");
    assert_eq!(front.count("decrypt"), 1, "the cache is warm");
    Release::with_keys(&b, "shared-token", &file, &key.entries()).delivers("CANARY-a");
    assert_eq!(
        front.count("decrypt"),
        2,
        "even one token's entries belong to a namespace"
    );

    let (c, other) = (world.tenant(), VAULT.transit_key().entries());
    Release::with_keys(&c, "first", &file, &other).is_denied(&["permission denied"]);
    Release::with_keys(&c, "second", &file, &json!({})).is_denied(&["no credential"]);
    Release::with_keys(&a, "other-token", &file, &other).is_denied(&["permission denied"]);
}

/// EC2's instance metadata service, version 2.
fn ec2_metadata() -> StandIn {
    StandIn::start(|request| match request.uri.path() {
        "/latest/api/token" => (
            [("x-aws-ec2-metadata-token-ttl-seconds", "21600")],
            "session",
        )
            .into_response(),
        "/latest/meta-data/iam/security-credentials/" => "node".into_response(),
        "/latest/meta-data/iam/security-credentials/node" => reply(
            200,
            json!({
                "Code": "Success",
                "AccessKeyId": "node",
                "SecretAccessKey": "CANARY-node",
                "Token": "CANARY-session",
                "Expiration": "2100-01-01T00:00:00Z",
            }),
        ),
        _ => reply(404, Json::Null),
    })
}

fn the_controllers_identity_needs_the_flag() {
    let (aws, ec2, google, microsoft) = (
        Aws::start(),
        ec2_metadata(),
        Google::start(),
        Microsoft::start(),
    );
    let (key, vault) = (
        VAULT.transit_key(),
        StandIn::start(|request| request.forward(&VAULT.url)),
    );
    let own = [
        ("AWS_EC2_METADATA_DISABLED", "false"),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", &ec2.url),
        ("VAULT_ADDR", &vault.url),
        ("VAULT_TOKEN", ROOT_TOKEN),
    ];
    let environment = [
        &own[..],
        &aws.environment(),
        &google.environment(),
        &microsoft.environment(),
    ]
    .concat();
    let mut world = start_world(
        "flux",
        &[&allow(&vault.url), &allow(&microsoft.0.url)],
        &environment,
    );
    let (tenant, plain) = (world.tenant(), Unwrapped::new("CANARY-ambient"));
    let kms = moto::encrypt_password(
        &["--kms", &moto::create_key(OWN_ACCOUNT, "eu-west-1")],
        "CANARY-ambient",
    );
    let (gcp, azure) = (
        plain.with_keys(&json!({"gcp_kms": google::wrap(&plain)})),
        plain.with_keys(&json!({"azure_kv": microsoft.wrap(&plain)})),
    );
    let releases = [
        Release::with_keys(&tenant, "aws", &kms, &json!({})),
        Release::with_keys(&tenant, "gcp", &gcp, &json!({})),
        Release::with_keys(&tenant, "azure", &azure, &json!({})),
        Release::with_keys(
            &tenant,
            "bare-client",
            &azure,
            &json!({"sops.azure-kv": format!("clientId: {CLIENT}")}),
        ),
        Release::with_keys(
            &tenant,
            "vault",
            &key.encrypt("CANARY-ambient")
                .replace(&VAULT.url, &vault.url),
            &json!({}),
        ),
    ];
    for release in &releases {
        release.is_denied(&["needs --allow-ambient-credentials"]);
    }
    // With --key, the CLI leaves instance metadata alone too.
    let flags = [
        "--key",
        &saved(&tenant.key.identity),
        &allow(&microsoft.0.url),
    ];
    for file in [&kms, &gcp, &azure] {
        Cli::values(file, &flags, &environment).fails(&["no key can decrypt"]);
    }
    for server in [&aws.server, &ec2, &google.0, &microsoft.0, &vault] {
        server.assert_untouched();
    }

    world
        .controller
        .arguments
        .push("--allow-ambient-credentials".into());
    world.controller.start();
    for release in &releases {
        release.delivers("CANARY-ambient");
    }
    assert_eq!(aws.last_caller(), "node eu-west-1");
    assert!(
        microsoft
            .0
            .requests()
            .iter()
            .any(|request| request.query("client_id") == CLIENT)
    );
    // Its token goes to its own Vault only, not to any address that is allowed.
    let elsewhere = key.encrypt("CANARY").replace(&VAULT.url, &microsoft.0.url);
    Release::with_keys(&tenant, "elsewhere", &elsewhere, &json!({}))
        .is_denied(&["sent only to its VAULT_ADDR"]);
    assert_eq!(microsoft.0.count("transit"), 0);
    // References never borrow the controller's Vault token.
    let settings = json!({"AVP_TYPE": "vault", "VAULT_ADDR": vault.url});
    Release::with_references(&tenant, "kv", "a: <path:kv/a#b>", &settings, &json!({}))
        .is_denied(&["VAULT_TOKEN is missing"]);
}

fn the_shared_age_key_serves_those_who_name_no_secret() {
    let (shared, name, key) = (AgeKey::generate(), unique("shared"), VAULT.transit_key());
    let mut world = start_world("flux", &[&allow(&VAULT.url)], &[]);
    world.cluster().apply(&json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": RUNTIME_NAMESPACE},
        "data": {"age.agekey": BASE64_STANDARD.encode(&shared.identity), "sops.vault-token": BASE64_STANDARD.encode(&key.token)},
    }));
    let (tenant, file, no_secret) = (
        world.tenant(),
        shared.encrypt(&with_password("CANARY-shared")),
        json!({"secretRef": null}),
    );
    let release = Release::decrypting(&tenant, "shared", &file, &no_secret);
    release.is_denied(&["no --sops-age-secret"]);

    world
        .controller
        .arguments
        .push(format!("--sops-age-secret={name}"));
    world.controller.start();
    release.delivers("CANARY-shared");
    Release::decrypting(&tenant, "own-keys", &file, &json!({})).is_denied(&[&shared.recipient]);
    Release::decrypting(
        &tenant,
        "age-only",
        &key.encrypt("CANARY-vault"),
        &no_secret,
    )
    .is_denied(&["no credential"]);
}

fn a_credential_cannot_name_a_file_or_a_command() {
    let (server, google) = (StandIn::bystander(), Google::start());
    let environment = [
        &google.environment()[..],
        &[("AZURE_AUTHORITY_HOST", &*server.url)],
    ]
    .concat();
    let world = start_world(
        "flux",
        &[&allow(&server.url), "--allow-ambient-credentials"],
        &environment,
    );
    let (tenant, plain) = (world.tenant(), Unwrapped::new("CANARY-unread"));
    let (private, marker) = (
        saved(&format!("{}{}", REGISTERED.key, REGISTERED.certificate)),
        scratch("marker").join("ran"),
    );

    let file = plain.with_keys(&json!({"gcp_kms": google::wrap(&plain)}));
    let command = json!({"executable": {"command": format!("touch {}", marker.display())}});
    for (name, source) in [
        ("file", json!({"file": private})),
        ("url", json!({"url": server.url})),
        ("command", command),
    ] {
        let account = json!({"type": "external_account", "audience": "a", "token_url": server.url, "credential_source": source});
        Release::with_keys(
            &tenant,
            name,
            &file,
            &json!({"sops.gcp-kms": account.to_string()}),
        )
        .is_denied(&["which is refused here"]);
    }

    let vault = json!({"AVP_TYPE": "vault", "VAULT_ADDR": server.url, "AVP_AUTH_TYPE": "k8s", "AVP_K8S_ROLE": "a"});
    let azure = json!({"AVP_TYPE": "azurekeyvault", "AZURE_KEYVAULT_ADDRESS": server.url, "AZURE_TENANT_ID": DIRECTORY, "AZURE_CLIENT_ID": CLIENT});
    let release =
        Release::with_references(&tenant, "settings", "a: <path:a#b>", &json!({}), &json!({}));
    for (settings, name) in [
        (&vault, "AVP_K8S_TOKEN_PATH"),
        (&vault, "VAULT_CACERT"),
        (&azure, "AZURE_FEDERATED_TOKEN_FILE"),
        (&azure, "AZURE_CLIENT_CERTIFICATE_PATH"),
    ] {
        release.set_secret(&with(settings, &json!({name: private})));
        release.is_denied(&[&format!("{name} names a file")]);
    }
    assert!(!marker.exists());
    server.assert_untouched();
    google.0.assert_untouched();
}
