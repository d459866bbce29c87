//! Google Cloud KMS and Secret Manager, against a stand-in.

use e2e::tenant::with_password;
use e2e::{Json, Trial, json, trials};

use crate::servers::google::{
    self, ACCESS_TOKEN, ACTIONS_TOKENS, DECRYPTER, DELEGATE, Google, KEY, PROVIDER, REFRESH_TOKEN,
};
use crate::servers::tokens::STRANGER;
use crate::support::{Cli, Release, Unwrapped, allow, encrypt, saved, start_world, with};

pub fn trials() -> Vec<Trial> {
    trials![
        each_credential_file_decrypts,
        workload_identity_decrypts,
        github_actions_logs_in_without_a_key,
        sops_endpoint_and_the_quota_project_apply,
        secrets_resolve
    ]
}

fn each_credential_file_decrypts() {
    let google = Google::start();
    let url = &google.0.url;
    // Google's own client encrypts. The proxy is a closed port, in case a sops ignores the
    // endpoint.
    let token = ("GOOGLE_OAUTH_ACCESS_TOKEN", ACCESS_TOKEN);
    let sops = [
        token,
        ("SOPS_GCP_KMS_ENDPOINT", url),
        ("SOPS_GCP_KMS_CLIENT_TYPE", "rest"),
        ("HTTPS_PROXY", "http://127.0.0.1:1"),
    ];
    let file = encrypt(&["--gcp-kms", KEY], &sops, &with_password("CANARY-gcp"));
    let cli = |variable: (&str, &str)| {
        Cli::values(
            &file,
            &[],
            &[&google.environment()[..], &[variable]].concat(),
        )
    };
    let with_file = |credential: &Json| {
        cli((
            "GOOGLE_APPLICATION_CREDENTIALS",
            &saved(&credential.to_string()),
        ))
    };

    let key = google.key_file(DECRYPTER);
    cli(token).gives("CANARY-gcp");
    cli(("GOOGLE_CREDENTIALS", &key.to_string())).gives("CANARY-gcp");
    with_file(&key).gives("CANARY-gcp");
    with_file(&with(&key, &json!({"private_key": STRANGER.key}))).fails(&["UNAUTHENTICATED"]);
    with_file(&google.key_file(DELEGATE))
        .fails(&[KEY, "(PERMISSION_DENIED, IAM_PERMISSION_DENIED)"]);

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
        "delegates": ["projects/-/serviceAccounts/between@shop.example.com"],
    });
    let delegates = impersonating["delegates"].clone();
    with_file(&user).gives("CANARY-gcp");
    with_file(&with(&user, &json!({"refresh_token": "CANARY-expired"})))
        .fails(&["login", "invalid_grant"]);
    with_file(&impersonating).gives("CANARY-gcp");
    let world = start_world("flux", &[&allow(url)], &google.environment());
    let tenant = world.tenant();
    let entries = |credential: &Json| json!({"sops.gcp-kms": credential.to_string()});
    for (name, credential) in [
        ("key", key),
        ("user", user),
        ("impersonating", impersonating),
    ] {
        Release::with_keys(&tenant, name, &file, &entries(&credential)).delivers("CANARY-gcp");
    }
    let mut impersonations = google.0.requests();
    impersonations.retain(|request| request.uri.path().ends_with(":generateAccessToken"));
    let chains = Vec::from_iter(
        impersonations
            .iter()
            .map(|request| request.json()["delegates"].clone()),
    );
    assert_eq!(
        chains,
        [delegates.clone(), delegates],
        "the CLI's, and the tenant's"
    );
    Release::with_keys(
        &tenant,
        "denied",
        &file,
        &entries(&google.key_file(DELEGATE)),
    )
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
    Release::with_account(
        &tenant,
        "indirect",
        &file,
        &with(&federated, &impersonating),
    )
    .delivers("CANARY-workload");
    Release::with_account(&tenant, "denied", &file, &federated).is_denied(&["PERMISSION_DENIED"]);
    let strict = json!({"gcp.auth.fluxcd.io/workload-identity-provider": google::STRICT_PROVIDER});
    Release::with_account(&tenant, "strict", &file, &with(&strict, &impersonating))
        .delivers("CANARY-workload");
    assert_eq!(google.0.count("computeMetadata"), 0);

    Release::with_account(&tenant, "gke", &file, &impersonating).delivers("CANARY-workload");
    assert_eq!(
        google.0.count("service-accounts/default"),
        0,
        "on GKE, only the cluster's name is read"
    );
}

fn encrypted(password: &str) -> String {
    let file = Unwrapped::new(password);
    file.with_keys(&json!({"gcp_kms": google::wrap(&file)}))
}

fn github_actions_logs_in_without_a_key() {
    let (google, file) = (Google::start(), encrypted("CANARY-actions"));
    let url = &google.0.url;
    let credential = json!({
        "type": "external_account",
        "audience": format!("//iam.googleapis.com/{PROVIDER}"),
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{url}/v1/token"),
        "service_account_impersonation_url": format!("{url}/v1/projects/-/serviceAccounts/{DECRYPTER}:generateAccessToken"),
        "credential_source": {
            "url": format!("{url}/actions?audience=shop"),
            "headers": {"Authorization": format!("Bearer {}", ACTIONS_TOKENS[0])},
            "format": {"type": "json", "subject_token_field_name": "value"},
        },
    });
    let cli = |source: Json| {
        let path = saved(&with(&credential, &json!({"credential_source": source})).to_string());
        Cli::values(
            &file,
            &[],
            &[
                &google.environment()[..],
                &[("GOOGLE_APPLICATION_CREDENTIALS", &path)],
            ]
            .concat(),
        )
    };
    cli(json!({})).gives("CANARY-actions");
    cli(json!({"url": null, "headers": null, "format": null, "file": saved(ACTIONS_TOKENS[1])}))
        .gives("CANARY-actions");
    // Google's crate would quote the reply, which holds the token.
    cli(json!({"format": {"subject_token_field_name": "other"}})).fails(&["credential_source"]);

    let calls = google.0.requests().len();
    let world = start_world("flux", &[&allow(url)], &google.environment());
    Release::with_keys(
        &world.tenant(),
        "shop",
        &file,
        &json!({"sops.gcp-kms": credential.to_string()}),
    )
    .is_denied(&["which is refused here"]);
    assert_eq!(google.0.requests().len(), calls);
}

fn sops_endpoint_and_the_quota_project_apply() {
    let (google, file) = (Google::start(), encrypted("CANARY-quota"));
    let key = with(
        &google.key_file(DECRYPTER),
        &json!({"quota_project_id": "in-file"}),
    )
    .to_string();
    for (named, billed) in [("", "in-file"), ("named", "named")] {
        let environment = [
            ("SOPS_GCP_KMS_ENDPOINT", &*google.0.url),
            ("GOOGLE_CREDENTIALS", &key),
            ("GOOGLE_CLOUD_QUOTA_PROJECT", named),
        ];
        Cli::values(&file, &[], &environment).gives("CANARY-quota");
        assert_eq!(
            google
                .0
                .requests()
                .pop()
                .unwrap()
                .header("x-goog-user-project"),
            billed
        );
    }
    let bare_host = [
        ("SOPS_GCP_KMS_ENDPOINT", "127.0.0.1:1"),
        ("GOOGLE_OAUTH_ACCESS_TOKEN", ACCESS_TOKEN),
    ];
    Cli::values(&file, &[], &bare_host).fails(&["cannot reach https://127.0.0.1:1"]);
}

fn secrets_resolve() {
    let google = Google::start();
    let file = "db:\n  password: <path:projects/shop/secrets/db#db | jsonPath {.password}>\n  \
        first: <path:projects/shop/secrets/db#db#1>\n  store: <path:projects/shop/secrets/store#store | base64encode>\n";
    let expected =
        json!({"db": {"password": "CANARY-latest", "first": "CANARY-first", "store": "/wD+"}});
    let own = [
        ("AVP_TYPE", "gcpsecretmanager"),
        ("GOOGLE_OAUTH_ACCESS_TOKEN", ACCESS_TOKEN),
    ];
    let environment = [&google.environment()[..], &own].concat();
    let resolve = |file: &str| Cli::values(file, &["--resolve"], &environment);
    assert_eq!(resolve(file).output(), expected);
    resolve("a: <path:projects/shop/secrets/store#store>").fails(&["not UTF-8", "base64encode"]);
    resolve("a: <path:projects/shop/secrets/db#password>").fails(&["has no key \"password\""]);
    resolve("a: <path:projects/shop/secrets/absent#absent>").fails(&["NOT_FOUND"]);
    resolve("a: <path:projects/shop/locations/global#a>").fails(&["projects/PROJECT/secrets/ID"]);

    let world = start_world("flux", &[&allow(&google.0.url)], &environment);
    let tenant = world.tenant();
    let settings = json!({"AVP_TYPE": "gcpsecretmanager", "GOOGLE_CREDENTIALS": google.key_file(DECRYPTER).to_string()});
    assert_eq!(
        Release::with_references(&tenant, "key", file, &settings, &json!({}))
            .delivers("CANARY-latest")
            .values(),
        expected
    );
    let annotations = json!({"gcp.auth.fluxcd.io/workload-identity-provider": PROVIDER});
    let settings = json!({"AVP_TYPE": "gcpsecretmanager"});
    let as_account = |name| {
        tenant.apply(
            "v1",
            "ServiceAccount",
            name,
            &json!({"metadata": {"annotations": annotations}}),
        );
        Release::with_references(
            &tenant,
            name,
            file,
            &settings,
            &json!({"valuesReferences": {"serviceAccountName": name}}),
        )
    };
    as_account("direct").delivers("CANARY-latest");
    as_account("denied").is_denied(&["PERMISSION_DENIED"]);
}
