//! Keys and secrets in Azure Key Vault, against a stand-in.

use e2e::process::{command, run};
use e2e::{Json, Trial, json, trials};

use crate::servers::microsoft::{CHAIN_CLIENT, CLIENT, CLIENT_SECRET, DIRECTORY, Microsoft, OLD_VERSION};
use crate::servers::tokens::{REGISTERED, STRANGER};
use crate::support::{Cli, Release, Unwrapped, allow, saved, start_world, variables, with};

pub fn trials() -> Vec<Trial> {
    trials![each_credential_form_decrypts, the_cli_reads_azures_variables, secrets_resolve]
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
    let world = start_world("flux", &[&allow(&microsoft.0.url), &allow(&other_cloud.0.url)], &microsoft.environment());
    let (tenant, file) = (world.tenant(), encrypted(&microsoft));
    let deploy =
        |name, file: &str, entry: String| Release::with_keys(&tenant, name, file, &json!({"sops.azure-kv": entry}));
    let client = |fields| with(&json!({"tenantId": DIRECTORY, "clientId": CLIENT}), &fields).to_string();
    let pem = format!("{}{}", REGISTERED.key, REGISTERED.certificate);
    for (name, entry) in [
        ("secret", format!("tenantId: {DIRECTORY}\nclientId: {CLIENT}\nclientSecret: {CLIENT_SECRET}\n")),
        (
            "az",
            json!({"tenant": DIRECTORY, "appId": CLIENT, "password": CLIENT_SECRET, "displayName": "shop"}).to_string(),
        ),
        ("certificate", client(json!({"clientCertificate": pem}))),
        (
            "chain",
            client(json!({"clientId": CHAIN_CLIENT, "clientCertificate": pem, "clientCertificateSendChain": true})),
        ),
    ] {
        deploy(name, &file, entry).delivers("CANARY-azure");
    }
    let elsewhere = client(json!({"clientSecret": CLIENT_SECRET, "authorityHost": other_cloud.0.url}));
    deploy("authority", &encrypted(&other_cloud), elsewhere).delivers("CANARY-azure");
    let forged = client(json!({"clientCertificate": format!("{}{}", STRANGER.key, REGISTERED.certificate)}));
    deploy("forged", &file, forged).is_denied(&["invalid_client"]);

    Release::with_account(&tenant, "workload", &file, &annotations()).delivers("CANARY-azure");
    Release::with_account(&tenant, "untrusted", &file, &annotations()).is_denied(&["invalid_client"]);
    assert_eq!(microsoft.0.count("metadata"), 0);
}

fn the_cli_reads_azures_variables() {
    let microsoft = Microsoft::start();
    let (file, client) = (encrypted(&microsoft), [("AZURE_TENANT_ID", DIRECTORY), ("AZURE_CLIENT_ID", CLIENT)]);
    let cli = |proof: &[(&str, &str)]| {
        Cli::values(&file, &[&allow(&microsoft.0.url)], &[&microsoft.environment()[..], &client, proof].concat())
    };
    cli(&[("AZURE_CLIENT_SECRET", CLIENT_SECRET)]).gives("CANARY-azure");
    cli(&[("AZURE_CLIENT_SECRET", "CANARY-wrong")]).fails(&["azure_kv", "login", "invalid_client"]);

    let (archive, mut openssl) = (saved(""), command("openssl"));
    openssl.args("pkcs12 -export -inkey key.pem -in certificate.pem -passout pass:CANARY-p12 -out".split(' '));
    run(openssl.arg(&archive).current_dir(&REGISTERED.folder));
    let with_password =
        |password| cli(&[("AZURE_CLIENT_CERTIFICATE_PATH", &archive), ("AZURE_CLIENT_CERTIFICATE_PASSWORD", password)]);
    with_password("CANARY-p12").gives("CANARY-azure");
    with_password("CANARY-wrong").fails(&["its password is wrong"]);
}

fn secrets_resolve() {
    let microsoft = Microsoft::start();
    let vault =
        json!({"AVP_TYPE": "azurekeyvault", "AZURE_KEYVAULT_ADDRESS": format!("{}/{{vault}}", microsoft.0.url)});
    let settings = with(
        &vault,
        &json!({"AZURE_TENANT_ID": DIRECTORY, "AZURE_CLIENT_ID": CLIENT, "AZURE_CLIENT_SECRET": CLIENT_SECRET}),
    );
    let file = format!("db:\n  password: <path:shop#db-password>\n  old: <path:shop#db-password#{OLD_VERSION}>\n");
    let resolve =
        |file: &str| Cli::values(file, &["--resolve"], &[&microsoft.environment()[..], &variables(&settings)].concat());
    assert_eq!(resolve(&file).output(), json!({"db": {"password": "CANARY-latest", "old": "CANARY-old"}}));
    assert_eq!(microsoft.0.count("oauth2"), 1, "the reads share a login");
    resolve("a: <path:shop#absent>").fails(&["shop has no key \"absent\""]);
    resolve("a: <path:shop#disabled>").fails(&["HTTP 403", "Forbidden"]);
    resolve("a: <path:shop/keys#sops>").fails(&["only letters, digits and hyphens"]);

    let world = start_world("flux", &[&allow(&microsoft.0.url)], &microsoft.environment());
    let tenant = world.tenant();
    Release::with_references(&tenant, "secret", &file, &settings, &json!({})).delivers("CANARY-latest");
    tenant.apply("v1", "ServiceAccount", "workload", &json!({"metadata": {"annotations": annotations()}}));
    let account = json!({"valuesReferences": {"serviceAccountName": "workload"}});
    Release::with_references(&tenant, "workload", &file, &vault, &account).delivers("CANARY-latest");
}
