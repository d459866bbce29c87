//! Keys and secrets in Azure Key Vault, against a stand-in.

use std::os::unix::fs::PermissionsExt;

use e2e::process::{command, flux_sops, output, run, scratch, write_file};
use e2e::{Json, Trial, json, parse_yaml, trials};

use crate::servers::microsoft::{
    CHAIN_CLIENT, CLIENT, CLIENT_SECRET, DIRECTORY, Microsoft, OLD_VERSION, USER_TOKEN,
};
use crate::servers::tokens::{REGISTERED, STRANGER};
use crate::support::{Cli, Release, Unwrapped, allow, saved, start_world, variables, with};

pub fn trials() -> Vec<Trial> {
    trials![
        each_credential_form_decrypts,
        the_cli_reads_azures_variables,
        secrets_resolve,
        the_users_az_login_comes_before_the_machine,
        remove_missing_drops_a_disabled_secret
    ]
}

fn encrypted(microsoft: &Microsoft) -> String {
    let file = Unwrapped::new("CANARY-azure");
    file.with_keys(&json!({"azure_kv": microsoft.wrap(&file)}))
}

fn annotations() -> Json {
    json!({"azure.workload.identity/tenant-id": DIRECTORY, "azure.workload.identity/client-id": CLIENT})
}

fn each_credential_form_decrypts() {
    let (microsoft, other_cloud) = (Microsoft::start(), Microsoft::start());
    let world = start_world(
        "flux",
        &[&allow(&microsoft.0.url), &allow(&other_cloud.0.url)],
        &microsoft.environment(),
    );
    let (tenant, file) = (world.tenant(), encrypted(&microsoft));
    let deploy = |name, file: &str, entry: String| {
        Release::with_keys(&tenant, name, file, &json!({"sops.azure-kv": entry}))
    };
    let client =
        |fields| with(&json!({"tenantId": DIRECTORY, "clientId": CLIENT}), &fields).to_string();
    let pem = format!("{}{}", REGISTERED.key, REGISTERED.certificate);
    for (name, entry) in [
        ("secret", format!("tenantId: {DIRECTORY}\nclientId: {CLIENT}\nclientSecret: {CLIENT_SECRET}\n")),
        (
            "az",
            json!({"tenant": DIRECTORY, "appId": CLIENT, "password": CLIENT_SECRET, "displayName": "shop"}).to_string(),
        ),
        ("any-case", format!("TenantID: {DIRECTORY}\nclientID: {CLIENT}\nclientsecret: {CLIENT_SECRET}\n")),
        ("certificate", client(json!({"clientCertificate": pem}))),
        ("bundle", client(json!({"clientCertificate": format!("{}{pem}", STRANGER.certificate)}))),
        (
            "chain",
            client(json!({"clientId": CHAIN_CLIENT, "clientCertificate": pem, "clientCertificateSendChain": true})),
        ),
    ] {
        deploy(name, &file, entry).delivers("CANARY-azure");
    }
    let elsewhere =
        client(json!({"clientSecret": CLIENT_SECRET, "authorityHost": other_cloud.0.url}));
    deploy("authority", &encrypted(&other_cloud), elsewhere).delivers("CANARY-azure");
    deploy(
        "misspelt",
        &file,
        client(json!({"client_secret": CLIENT_SECRET})),
    )
    .fails(&["needs clientSecret"]);
    let forged =
        client(json!({"clientCertificate": format!("{}{}", STRANGER.key, REGISTERED.certificate)}));
    deploy("forged", &file, forged)
        .is_denied(&["no certificate belongs to the client's private key"]);
    let unknown =
        client(json!({"clientCertificate": format!("{}{}", STRANGER.key, STRANGER.certificate)}));
    deploy("unknown", &file, unknown).is_denied(&["invalid_client"]);

    Release::with_account(&tenant, "workload", &file, &annotations()).delivers("CANARY-azure");
    Release::with_account(&tenant, "untrusted", &file, &annotations())
        .is_denied(&["invalid_client"]);
    assert_eq!(microsoft.0.count("metadata"), 0);
}

fn the_cli_reads_azures_variables() {
    let microsoft = Microsoft::start();
    let (file, client) = (
        encrypted(&microsoft),
        [("AZURE_TENANT_ID", DIRECTORY), ("AZURE_CLIENT_ID", CLIENT)],
    );
    let cli = |proof: &[(&str, &str)]| {
        Cli::values(
            &file,
            &[&allow(&microsoft.0.url)],
            &[&microsoft.environment()[..], &client, proof].concat(),
        )
    };
    cli(&[("AZURE_CLIENT_SECRET", CLIENT_SECRET)]).gives("CANARY-azure");
    cli(&[("AZURE_CLIENT_SECRET", "CANARY-wrong")]).fails(&[
        "azure_kv",
        "login",
        "invalid_client, AADSTS7000215",
    ]);

    let (archive, mut openssl) = (saved(""), command("openssl"));
    openssl.args(
        "pkcs12 -export -inkey key.pem -in certificate.pem -passout pass:CANARY-p12 -out"
            .split(' '),
    );
    run(openssl.arg(&archive).current_dir(&REGISTERED.folder));
    let with_password = |password| {
        cli(&[
            ("AZURE_CLIENT_CERTIFICATE_PATH", &archive),
            ("AZURE_CLIENT_CERTIFICATE_PASSWORD", password),
        ])
    };
    with_password("CANARY-p12").gives("CANARY-azure");
    with_password("CANARY-wrong").fails(&["its password is wrong"]);
}

fn secrets_resolve() {
    let microsoft = Microsoft::start();
    let vault = json!({"AVP_TYPE": "azurekeyvault", "AZURE_KEYVAULT_ADDRESS": format!("{}/{{vault}}", microsoft.0.url)});
    let settings = with(
        &vault,
        &json!({"AZURE_TENANT_ID": DIRECTORY, "AZURE_CLIENT_ID": CLIENT, "AZURE_CLIENT_SECRET": CLIENT_SECRET}),
    );
    let file = format!(
        "db:\n  password: <path:shop#db-password>\n  old: <path:shop#db-password#{OLD_VERSION}>\n"
    );
    let resolve = |file: &str| {
        Cli::values(
            file,
            &["--resolve"],
            &[&microsoft.environment()[..], &variables(&settings)].concat(),
        )
    };
    assert_eq!(
        resolve(&file).output(),
        json!({"db": {"password": "CANARY-latest", "old": "CANARY-old"}})
    );
    assert_eq!(microsoft.0.count("oauth2"), 1, "the reads share a login");
    resolve("a: <path:shop#absent>").fails(&["shop has no key \"absent\""]);
    resolve("a: <path:shop#disabled>").fails(&["\"disabled\" in shop is disabled"]);
    resolve("a: <path:shop#denied>").fails(&["HTTP 403", "Forbidden, ForbiddenByRbac"]);
    resolve("a: <path:shop/keys#sops>").fails(&["only letters, digits and hyphens"]);

    let world = start_world(
        "flux",
        &[&allow(&microsoft.0.url)],
        &microsoft.environment(),
    );
    let tenant = world.tenant();
    Release::with_references(&tenant, "secret", &file, &settings, &json!({}))
        .delivers("CANARY-latest");
    tenant.apply(
        "v1",
        "ServiceAccount",
        "workload",
        &json!({"metadata": {"annotations": annotations()}}),
    );
    let account = json!({"valuesReferences": {"serviceAccountName": "workload"}});
    Release::with_references(&tenant, "workload", &file, &vault, &account)
        .delivers("CANARY-latest");
}

fn the_users_az_login_comes_before_the_machine() {
    let microsoft = Microsoft::start();
    let file = encrypted(&microsoft);
    let with_az = |script: &str| {
        let folder = scratch("az");
        write_file(&folder.join("az"), format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(folder.join("az"), PermissionsExt::from_mode(0o755)).unwrap();
        let environment = [
            &microsoft.environment()[..],
            &[("PATH", folder.to_str().unwrap())],
        ]
        .concat();
        Cli::values(&file, &[&allow(&microsoft.0.url)], &environment)
    };
    let token =
        json!({"accessToken": USER_TOKEN, "expires_on": 4102444800u64, "tokenType": "Bearer"});
    let for_the_vaults_tenant =
        format!(r#"case "$*" in *"--tenant {DIRECTORY}"*) echo '{token}' ;; esac"#);
    with_az(&for_the_vaults_tenant).gives("CANARY-azure");
    with_az("echo 'ERROR: AADSTS700082: CANARY has expired.' >&2; exit 1").fails(&[
        "has expired",
        "AADSTS700082",
        "az login",
    ]);
    assert_eq!(microsoft.0.count("metadata"), 0);
    with_az("echo 'ERROR: Please run az login to setup account.' >&2; exit 1")
        .gives("CANARY-azure");
    assert_eq!(microsoft.0.count("metadata"), 1);
}

fn remove_missing_drops_a_disabled_secret() {
    let microsoft = Microsoft::start();
    let generate = |other: &str| {
        let annotations =
            json!({"avp.kubernetes.io/path": "shop", "avp.kubernetes.io/remove-missing": "true"});
        let data = json!({"kept": "<db-password>", "other": format!("<{other}>")});
        let secret = json!({"kind": "Secret", "metadata": {"name": "a", "annotations": annotations}, "stringData": data});
        let mut plugin = command(flux_sops());
        plugin
            .args(["argocd", "generate", "-"])
            .envs(microsoft.environment())
            .env("AVP_TYPE", "azurekeyvault");
        plugin.env(
            "AZURE_KEYVAULT_ADDRESS",
            format!("{}/{{vault}}", microsoft.0.url),
        );
        plugin.envs([
            ("AZURE_TENANT_ID", DIRECTORY),
            ("AZURE_CLIENT_ID", CLIENT),
            ("AZURE_CLIENT_SECRET", CLIENT_SECRET),
        ]);
        output(&mut plugin, &secret.to_string())
    };
    let printed = String::from_utf8(generate("disabled").stdout).unwrap();
    assert_eq!(
        parse_yaml(&printed)[0]["stringData"],
        json!({"kept": "CANARY-latest"})
    );
    assert_eq!(generate("denied").status.code(), Some(1));
}
