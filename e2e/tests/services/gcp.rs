//! Google Cloud KMS, against a stand-in.

use e2e::tenant::with_password;
use e2e::{Json, Trial, json, trials};

use crate::servers::google::{self, ACCESS_TOKEN, DECRYPTER, DELEGATE, Google, KEY, PROVIDER, REFRESH_TOKEN};
use crate::servers::tokens::STRANGER;
use crate::support::{Cli, Release, Unwrapped, allow, encrypt, saved, start_world, with};

pub fn trials() -> Vec<Trial> {
    trials![each_credential_file_decrypts, workload_identity_decrypts]
}

fn each_credential_file_decrypts() {
    let google = Google::start();
    let url = &google.0.url;
    // Google's own client encrypts. The proxy is a closed port, in case a sops ignores the endpoint.
    let token = ("GOOGLE_OAUTH_ACCESS_TOKEN", ACCESS_TOKEN);
    let sops = [
        token,
        ("SOPS_GCP_KMS_ENDPOINT", url),
        ("SOPS_GCP_KMS_CLIENT_TYPE", "rest"),
        ("HTTPS_PROXY", "http://127.0.0.1:1"),
    ];
    let file = encrypt(&["--gcp-kms", KEY], &sops, &with_password("CANARY-gcp"));
    let cli = |variable: (&str, &str)| Cli::values(&file, &[], &[&google.environment()[..], &[variable]].concat());
    let with_file = |credential: &Json| cli(("GOOGLE_APPLICATION_CREDENTIALS", &saved(&credential.to_string())));

    let key = google.key_file(DECRYPTER);
    cli(token).gives("CANARY-gcp");
    cli(("GOOGLE_CREDENTIALS", &key.to_string())).gives("CANARY-gcp");
    with_file(&key).gives("CANARY-gcp");
    with_file(&with(&key, &json!({"private_key": STRANGER.key}))).fails(&["login", "invalid_grant"]);
    with_file(&google.key_file(DELEGATE)).fails(&[KEY, "PERMISSION_DENIED"]);

    let user = json!({
        "type": "authorized_user",
        "client_id": "gcloud",
        "client_secret": "CANARY-client",
        "refresh_token": REFRESH_TOKEN,
        "token_uri": key["token_uri"],
    });
    let impersonating = json!({
        "type": "impersonated_service_account",
        "service_account_impersonation_url": format!("{url}/v1/projects/-/serviceAccounts/{DECRYPTER}:generateAccessToken"),
        "source_credentials": google.key_file(DELEGATE),
    });
    let world = start_world("flux", &[&allow(url)], &google.environment());
    let tenant = world.tenant();
    let entries = |credential: &Json| json!({"sops.gcp-kms": credential.to_string()});
    for (name, credential) in [("key", key), ("user", user), ("impersonating", impersonating)] {
        Release::with_keys(&tenant, name, &file, &entries(&credential)).delivers("CANARY-gcp");
    }
    Release::with_keys(&tenant, "denied", &file, &entries(&google.key_file(DELEGATE)))
        .is_denied(&["PERMISSION_DENIED"]);
    assert_eq!(google.0.count("computeMetadata"), 0);
}

fn workload_identity_decrypts() {
    let (google, file) = (Google::start(), Unwrapped::new("CANARY-workload"));
    let file = file.with_keys(&json!({"gcp_kms": google::wrap(&file)}));
    let world = start_world("flux", &[], &google.environment());
    let tenant = world.tenant();
    let federated = json!({"gcp.auth.fluxcd.io/workload-identity-provider": PROVIDER});
    let impersonating = json!({"iam.gke.io/gcp-service-account": DECRYPTER});

    Release::with_account(&tenant, "direct", &file, &federated).delivers("CANARY-workload");
    Release::with_account(&tenant, "indirect", &file, &with(&federated, &impersonating)).delivers("CANARY-workload");
    Release::with_account(&tenant, "denied", &file, &federated).is_denied(&["PERMISSION_DENIED"]);
    assert_eq!(google.0.count("computeMetadata"), 0);

    Release::with_account(&tenant, "gke", &file, &impersonating).delivers("CANARY-workload");
    assert_eq!(google.0.count("service-accounts/default"), 0, "on GKE, only the cluster's name is read");
}
