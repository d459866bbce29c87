//! AWS KMS, STS and Secrets Manager, against moto.

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::response::IntoResponse;
use e2e::process::{command, run, scratch, unique, write_file};
use e2e::stand_ins::sources::sha256;
use e2e::tenant::AgeKey;
use e2e::{RUNTIME, Trial, json, merge, trials};

use crate::servers::moto::{
    self, Aws, OTHER_ACCOUNT, OTHER_ROLE, OWN_ACCOUNT, create_key, encrypt_password,
};
use crate::servers::stand_in::{StandIn, reply};
use crate::servers::tokens::service_account_of;
use crate::support::{Cli, Environment, Release, allow, encrypt, saved, start_world};

pub fn trials() -> Vec<Trial> {
    trials![
        a_static_credential_decrypts,
        roles_are_assumed,
        the_cli_uses_the_environment_or_the_files_profile,
        a_key_file_leaves_irsa_and_pod_identity_on,
        passing_faults_are_retried,
        the_identity_is_the_one_that_sops_takes,
        signatures_hold,
        a_profiles_endpoint_and_retries_count,
        a_session_of_aws_login_is_used_and_refreshed,
        a_wrong_clock_is_corrected,
        an_accounts_sts_address_must_be_allowed,
        secrets_resolve,
    ]
}

fn a_static_credential_decrypts() {
    let aws = Aws::start();
    let world = start_world("flux", &[], &aws.environment());
    let (tenant, entries, arn) = (
        world.tenant(),
        moto::entries("tenant"),
        create_key(OWN_ACCOUNT, "eu-west-1"),
    );

    let file = encrypt_password(
        &[
            "--kms",
            &arn,
            "--encryption-context",
            "team:shop,stage:live",
        ],
        "CANARY-context",
    );
    Release::with_keys(&tenant, "context", &file, &entries).delivers("CANARY-context");
    assert_eq!(aws.last_caller(), "tenant eu-west-1");
    // The first release's data key is cached, and must not answer for another context.
    Release::with_keys(
        &tenant,
        "edited",
        &file.replace("stage: live", "stage: test"),
        &entries,
    )
    .is_denied(&["InvalidCiphertextException"]);

    let alias = format!("alias/{}", unique("shop"));
    moto::kms(
        OWN_ACCOUNT,
        "eu-west-1",
        "CreateAlias",
        &json!({"AliasName": alias, "TargetKeyId": arn}),
    );
    let file = encrypt_password(
        &[
            "--kms",
            &format!("arn:aws:kms:eu-west-1:{OWN_ACCOUNT}:{alias}"),
        ],
        "CANARY-alias",
    );
    Release::with_keys(&tenant, "alias", &file, &entries).delivers("CANARY-alias");

    let file = encrypt_password(
        &["--kms", &create_key(OWN_ACCOUNT, "cn-north-1")],
        "CANARY-china",
    );
    let session = "aws_access_key_id: session\naws_secret_access_key: CANARY-aws\naws_session_token: CANARY-session\n";
    Release::with_keys(&tenant, "china", &file, &json!({"sops.aws-kms": session}))
        .delivers("CANARY-china");
    assert!(aws.decryptions().iter().any(|call| {
        call.header("x-amz-security-token") == "CANARY-session"
            && call.header("authorization").contains("/cn-north-1/kms/")
    }));

    let shouted =
        json!({"sops.aws-kms": "AWS_ACCESS_KEY_ID: tenant\nAws_Secret_Access_Key: CANARY-aws"});
    Release::with_keys(&tenant, "any-case", &file, &shouted).delivers("CANARY-china");
    let incomplete = json!({"sops.aws-kms": "aws_secret_access_key: CANARY-aws"});
    Release::with_keys(&tenant, "incomplete", &file, &incomplete)
        .is_denied(&["aws_access_key_id is missing"]);
}

fn roles_are_assumed() {
    let aws = Aws::start();
    let world = start_world("flux", &[], &aws.environment());
    let (tenant, arn) = (world.tenant(), create_key(OTHER_ACCOUNT, "us-east-1"));
    let with_role = encrypt_password(&["--kms", &format!("{arn}+{OTHER_ROLE}")], "CANARY-role");
    let without_role = with_role.replace(&format!("role: {OTHER_ROLE}"), "role: \"\"");
    let sts_call = |action: &str| {
        aws.server
            .requests()
            .into_iter()
            .find(|call| call.form("Action") == action)
            .unwrap()
    };

    Release::with_keys(&tenant, "role", &with_role, &moto::entries("tenant"))
        .delivers("CANARY-role");
    assert!(
        sts_call("AssumeRole")
            .header("authorization")
            .contains("Credential=tenant/")
    );
    assert_eq!(
        sts_call("AssumeRole").form("RoleSessionName"),
        format!("flux-sops.{}", tenant.namespace)
    );
    Release::with_keys(&tenant, "no-role", &without_role, &moto::entries("tenant"))
        .is_denied(&["AWS answered"]);

    let annotations = json!({"eks.amazonaws.com/role-arn": OTHER_ROLE});
    Release::with_account(&tenant, "workload", &without_role, &annotations).delivers("CANARY-role");
    let token = sts_call("AssumeRoleWithWebIdentity").form("WebIdentityToken");
    assert_eq!(
        service_account_of(&token, "sts.amazonaws.com"),
        Some(format!("{}:workload", tenant.namespace))
    );
    let session = sts_call("AssumeRoleWithWebIdentity").form("RoleSessionName");
    assert_eq!(
        session,
        format!("workload.{}.us-east-1.fluxcd.io", tenant.namespace)
    );
    Release::with_account(&tenant, &"long".repeat(10), &without_role, &annotations)
        .delivers("CANARY-role");
    assert!(
        aws.server
            .requests()
            .iter()
            .all(|call| call.form("RoleSessionName").len() <= 64)
    );
    Release::with_account(&tenant, "bare", &without_role, &json!({}))
        .is_denied(&["lacks the annotation eks.amazonaws.com/role-arn"]);
}

fn the_cli_uses_the_environment_or_the_files_profile() {
    let (aws, arn) = (Aws::start(), create_key(OWN_ACCOUNT, "eu-west-1"));
    let profile = |name: &str| {
        format!("[{name}]\naws_access_key_id = {name}-key\naws_secret_access_key = CANARY-aws\n")
    };
    let credentials = saved(&(profile("default") + &profile("live")));
    let [endpoint] = aws.environment();
    let profiles = [endpoint, ("AWS_SHARED_CREDENTIALS_FILE", &credentials)];

    let file = encrypt_password(&["--kms", &arn], "CANARY-cli");
    Cli::values(&file, &[], &[endpoint]).fails(&["no AWS credential"]);
    Cli::values(
        &file,
        &[],
        &[
            endpoint,
            ("AWS_ACCESS_KEY_ID", "mine"),
            ("AWS_SECRET_ACCESS_KEY", "CANARY-aws"),
        ],
    )
    .gives("CANARY-cli");
    assert_eq!(aws.last_caller(), "mine eu-west-1");
    Cli::values(&file, &[], &profiles).gives("CANARY-cli");
    assert_eq!(aws.last_caller(), "default-key eu-west-1");

    let environment = [moto::sops_environment()[0], profiles[1]];
    let file = crate::support::encrypt(
        &["--kms", &arn, "--aws-profile", "live"],
        &environment,
        "db: {password: CANARY-profile}",
    );
    Cli::values(&file, &[], &profiles).gives("CANARY-profile");
    assert_eq!(aws.last_caller(), "live-key eu-west-1");
}

fn a_key_file_leaves_irsa_and_pod_identity_on() {
    let (aws, key) = (Aws::start(), saved(&AgeKey::generate().identity));
    let file = encrypt_password(
        &["--kms", &create_key(OWN_ACCOUNT, "eu-west-1")],
        "CANARY-pod",
    );
    let cli = |identity: &Environment| {
        Cli::values(
            &file,
            &["--key", &key],
            &[&aws.environment(), identity].concat(),
        )
    };
    let (token, role) = (
        saved("CANARY-projected"),
        format!("arn:aws:iam::{OWN_ACCOUNT}:role/pod"),
    );
    cli(&[
        ("AWS_WEB_IDENTITY_TOKEN_FILE", &token),
        ("AWS_ROLE_ARN", &role),
    ])
    .gives("CANARY-pod");
    assert_eq!(
        aws.server.requests()[0].form("WebIdentityToken"),
        "CANARY-projected"
    );

    let agent = StandIn::start(|request| match request.header("authorization") {
        "CANARY-projected" => reply(
            200,
            json!({"AccessKeyId": "pod", "SecretAccessKey": "CANARY", "Token": "CANARY", "Expiration": "2100-01-01T00:00:00Z"}),
        ),
        _ => reply(403, json!({})),
    });
    cli(&[
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &agent.url),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &token),
    ])
    .gives("CANARY-pod");
    assert_eq!(aws.last_caller(), "pod eu-west-1");
}

fn the_identity_is_the_one_that_sops_takes() {
    let aws = Aws::start();
    let file = encrypt_password(
        &["--kms", &create_key(OWN_ACCOUNT, "eu-west-1")],
        "CANARY-same",
    );
    let keys = |name: &str| format!("aws_access_key_id = {name}\naws_secret_access_key = CANARY\n");
    let config = saved(&format!(
        "[default]\n{}[profile work]\n{}[profile broken]\ncredential_process = false\n",
        keys("usual"),
        keys("work")
    ));
    let (token, role) = (
        saved("CANARY-projected"),
        format!("arn:aws:iam::{OWN_ACCOUNT}:role/pod"),
    );
    let settings = [
        ("AWS_CONFIG_FILE", &*config),
        ("HTTPS_PROXY", "http://127.0.0.1:1"),
    ];
    let environment = [&aws.environment()[..], &settings].concat();
    for (variable, caller) in [
        (("AWS_DEFAULT_PROFILE", "work"), "work eu-west-1"),
        (("AWS_PROFILE", ""), "usual eu-west-1"),
    ] {
        let environment = [&environment[..], &[variable]].concat();
        run(command("sops")
            .args(["decrypt", &saved(&file)])
            .envs(environment.clone()));
        assert_eq!(aws.last_caller(), caller);
        Cli::values(&file, &[], &environment).gives("CANARY-same");
        assert_eq!(aws.last_caller(), caller);
    }
    // sops is left out here: it would ask AWS's own STS, whatever the endpoint.
    let web_identity = [
        ("AWS_WEB_IDENTITY_TOKEN_FILE", &*token),
        ("AWS_ROLE_ARN", &role),
    ];
    Cli::values(&file, &[], &[&environment[..], &web_identity].concat()).gives("CANARY-same");
    assert!(aws.last_caller().starts_with("ASIA"));
    for (profile, cause) in [
        ("broken", "its credential_process"),
        ("absent", "no AWS profile absent"),
    ] {
        Cli::values(
            &file,
            &[],
            &[&environment[..], &[("AWS_PROFILE", profile)]].concat(),
        )
        .fails(&[cause]);
    }
}

fn passing_faults_are_retried() {
    let file = encrypt_password(
        &["--kms", &create_key(OWN_ACCOUNT, "eu-west-1")],
        "CANARY-retried",
    );
    let cli = |failures: usize, attempts: &str, check: &dyn Fn(Cli)| {
        let count = AtomicUsize::new(0);
        let front = StandIn::start(move |request| {
            match count.fetch_add(1, Ordering::Relaxed) < failures {
                true => reply(
                    500,
                    json!({"__type": "com.amazonaws.kms#KMSInternalException", "message": "CANARY"}),
                ),
                false => RUNTIME.block_on(moto::forward(request)),
            }
        });
        let own = [
            ("AWS_ENDPOINT_URL", &*front.url),
            ("AWS_MAX_ATTEMPTS", attempts),
        ];
        check(Cli::values(
            &file,
            &[],
            &[&moto::sops_environment()[..], &own].concat(),
        ));
    };
    cli(2, "", &|cli| cli.gives("CANARY-retried"));
    cli(3, "", &|cli| {
        drop(cli.fails(&["KMSInternalException (HTTP 500)"]))
    });
    cli(1, "1", &|cli| drop(cli.fails(&["KMSInternalException"])));
}

/// The signed request passes through our own HTTP client, so here a moto checks signatures.
fn signatures_hold() {
    let (url, _server) = moto::start();
    let post = |path: &str, service: &str, kind: &str, body: String| {
        let request = reqwest::Client::builder()
            .no_proxy()
            .build()
            .unwrap()
            .post(format!("{url}/{path}"))
            .body(body);
        let request = request
            .header("authorization", moto::authorization("us-east-1", service))
            .header("content-type", kind);
        RUNTIME
            .block_on(async { request.send().await?.error_for_status()?.text().await })
            .unwrap()
    };
    let iam = |action: &str| {
        post(
            "",
            "iam",
            "application/x-www-form-urlencoded",
            format!("UserName=shop&Action={action}"),
        )
    };
    iam("CreateUser");
    let policy = json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]});
    iam(&format!(
        "PutUserPolicy&PolicyName=all&PolicyDocument={policy}"
    ));
    let created = iam("CreateAccessKey");
    let field = |name: &str| {
        created
            .split(&format!("<{name}>"))
            .nth(1)
            .unwrap()
            .split('<')
            .next()
            .unwrap()
    };
    let environment = |secret| {
        [
            ("AWS_ENDPOINT_URL", &*url),
            ("AWS_ACCESS_KEY_ID", field("AccessKeyId")),
            ("AWS_SECRET_ACCESS_KEY", secret),
        ]
    };
    let key = moto::call(
        &url,
        OWN_ACCOUNT,
        &moto::authorization("us-east-1", "kms"),
        "TrentService.CreateKey",
        &json!({}),
    );
    let flags = [
        "--kms",
        key["KeyMetadata"]["Arn"].as_str().unwrap(),
        "--encryption-context",
        "team:bücher",
    ];
    let file = encrypt(
        &flags,
        &environment("unchecked"),
        "db: {password: CANARY-signed}",
    );

    post("moto-api/reset-auth", "iam", "text/plain", "0".into());
    Cli::values(&file, &[], &environment(field("SecretAccessKey"))).gives("CANARY-signed");
    Cli::values(&file, &[], &environment("CANARY-wrong")).fails(&["HTTP 403"]);
}

fn secrets_resolve() {
    let (aws, name) = (Aws::start(), unique("team/shop"));
    let create = |region: &str, name: &str, field: &str, content: &str| {
        moto::secrets_manager(
            region,
            "CreateSecret",
            &json!({"Name": name, field: content}),
        )
    };
    let first = create(
        "us-east-2",
        &name,
        "SecretString",
        r#"{"password": "CANARY-old"}"#,
    );
    let next =
        json!({"SecretId": name, "SecretString": r#"{"password": "CANARY-new", "port": 5432}"#});
    moto::secrets_manager("us-east-2", "PutSecretValue", &next);
    let elsewhere = create("eu-west-1", &name, "SecretBinary", "/wD+");
    create(
        "us-east-2",
        &format!("{name}/plain"),
        "SecretString",
        "CANARY-plain",
    );
    let (version, arn) = (
        first["VersionId"].as_str().unwrap(),
        elsewhere["ARN"].as_str().unwrap(),
    );
    let file = json!({"db": {
        "password": format!("<path:{name}#password>"),
        "port": format!("<path:{name}#port>"),
        "previous": format!("<path:{name}#password#AWSPREVIOUS>"),
        "pinned": format!("<path:{name}#password#{version}>"),
        "store": format!("<path:{arn}#SecretBinary>"),
    }})
    .to_string();
    let expected = json!({"db": {"password": "CANARY-new", "port": 5432, "previous": "CANARY-old", "pinned": "CANARY-old", "store": "/wD+"}});
    let environment = [
        &moto::sops_environment()[..],
        &[("AVP_TYPE", "awssecretsmanager ")],
    ]
    .concat();
    let resolve = |file: &str| Cli::values(file, &["--resolve"], &environment);
    assert_eq!(resolve(&file).output(), expected);
    resolve(&format!("a: <path:{name}/plain#a>")).fails(&["not a JSON object"]);
    resolve("a: <path:absent#a>").fails(&["cannot read absent", "ResourceNotFoundException"]);
    resolve("a: <path:arn:aws:secretsmanager:other.example/:1:secret:a#a>")
        .fails(&["region must look like"]);

    // The controller's own keys are in its environment, and are not the tenant's to use.
    let world = start_world(
        "flux",
        &[],
        &[&moto::sops_environment()[..], &aws.environment()].concat(),
    );
    let tenant = world.tenant();
    let release = Release::with_references(
        &tenant,
        "shop",
        &file,
        &json!({"AVP_TYPE": "awssecretsmanager"}),
        &json!({}),
    );
    release.is_denied(&["lacks the annotation eks.amazonaws.com/role-arn"]);
    aws.server.assert_untouched();
    release.set_secret(
        &json!({"AVP_TYPE": "awssecretsmanager", "AWS_ACCESS_KEY_ID": "tenant", "AWS_SECRET_ACCESS_KEY": "CANARY"}),
    );
    assert_eq!(release.delivers("CANARY-new").values(), expected);

    let annotations =
        json!({"eks.amazonaws.com/role-arn": format!("arn:aws:iam::{OWN_ACCOUNT}:role/reader")});
    tenant.apply(
        "v1",
        "ServiceAccount",
        "deployer",
        &json!({"metadata": {"annotations": annotations}}),
    );
    Release::with_references(
        &tenant,
        "workload",
        &file,
        &json!({"AVP_TYPE": "awssecretsmanager"}),
        &json!({}),
    )
    .delivers("CANARY-new");
}

fn a_profiles_endpoint_and_retries_count() {
    let file = encrypt_password(&["--kms", &create_key(OWN_ACCOUNT, "eu-west-1")], "CANARY");
    let failing = StandIn::start(|_| reply(500, json!({"__type": "KMSInternalException"})));
    let config = saved(&format!(
        "[default]\naws_access_key_id = a\naws_secret_access_key = CANARY\nendpoint_url = {0}\nmax_attempts = 2\nretry_mode = legacy\n\
         [profile assuming]\nsource_profile = default\nrole_arn = {OTHER_ROLE}\nendpoint_url = {0}\nmax_attempts = 1\n",
        failing.url
    ));
    let cli = |profile: &str| {
        let mut cli = Cli::values(
            &file,
            &[],
            &[("AWS_CONFIG_FILE", &config), ("AWS_PROFILE", profile)],
        );
        // It would come before the profile's.
        cli.0
            .env_remove("AWS_ENDPOINT_URL")
            .env("HTTPS_PROXY", "http://127.0.0.1:1");
        cli
    };
    cli("default").fails(&["KMSInternalException"]);
    assert_eq!(failing.requests().len(), 2);
    cli("assuming").fails(&["when a role was assumed"]);
    assert_eq!(failing.requests()[2].form("Action"), "AssumeRole");
    assert_eq!(failing.requests().len(), 3);
}

fn a_session_of_aws_login_is_used_and_refreshed() {
    let aws = Aws::start();
    let key = create_key(OWN_ACCOUNT, "eu-west-1");
    let file = encrypt_password(&["--kms", &key], "CANARY-console");
    let credentials = |id: &str| json!({"accessKeyId": id, "secretAccessKey": "CANARY", "sessionToken": "CANARY"});
    let sign_in = StandIn::start(move |request| {
        if request.json()["refreshToken"] != "CANARY-valid" || request.header("dpop").is_empty() {
            let refusal = json!({"__type": "AccessDeniedException", "error": "TOKEN_EXPIRED", "message": "expired"});
            return reply(401, refusal);
        }
        let session = json!({
            "accessToken": credentials("refreshed"), "tokenType": "aws_sigv4", "expiresIn": 900, "refreshToken": "CANARY-next",
        });
        reply(200, session)
    });
    let session = format!("arn:aws:iam::{OWN_ACCOUNT}:user/a");
    let config = saved(&format!(
        "[default]\nlogin_session = {session}\nregion = us-west-2\n"
    ));
    let proof_key =
        run(command("openssl").args("ecparam -name prime256v1 -genkey -noout".split(' ')));
    let cache = scratch("login");
    let cli = |expiry: &str, refresh_token: &str| {
        let mut access = credentials("cached");
        merge(
            &mut access,
            &json!({"accountId": OWN_ACCOUNT, "expiresAt": expiry}),
        );
        let token = json!({
            "accessToken": access, "tokenType": "aws_sigv4", "refreshToken": refresh_token, "idToken": "a.b.c",
            "clientId": "arn:aws:signin:::devtools/same-device", "dpopKey": proof_key,
        });
        write_file(
            &cache.join(sha256(session.as_bytes()) + ".json"),
            token.to_string(),
        );
        let environment = [
            ("AWS_CONFIG_FILE", config.as_str()),
            ("AWS_LOGIN_CACHE_DIRECTORY", cache.to_str().unwrap()),
            ("AWS_ENDPOINT_URL_KMS", &aws.server.url),
            ("AWS_ENDPOINT_URL_SIGNIN", &sign_in.url),
            ("HTTPS_PROXY", "http://127.0.0.1:1"),
        ];
        Cli::values(&file, &[], &environment)
    };
    cli("2100-01-01T00:00:00Z", "CANARY-valid").gives("CANARY-console");
    assert_eq!(aws.last_caller(), "cached eu-west-1");
    sign_in.assert_untouched();
    cli("2020-01-01T00:00:00Z", "CANARY-valid").gives("CANARY-console");
    assert_eq!(aws.last_caller(), "refreshed eu-west-1");
    cli("2020-01-01T00:00:00Z", "CANARY-ended").fails(&["log in to the profile again"]);

    let proxy = StandIn::bystander();
    let mut at_aws = cli("2020-01-01T00:00:00Z", "CANARY-valid");
    at_aws
        .0
        .env_remove("AWS_ENDPOINT_URL")
        .env_remove("AWS_ENDPOINT_URL_SIGNIN");
    at_aws.0.env("HTTPS_PROXY", &proxy.url);
    at_aws.fails(&[]);
    assert!(proxy.requests()[0].header("host").starts_with("us-west-2."));
}

fn a_wrong_clock_is_corrected() {
    let file = encrypt_password(
        &["--kms", &create_key(OWN_ACCOUNT, "eu-west-1")],
        "CANARY-late",
    );
    let in_the_future = StandIn::start(|request| {
        if request.header("x-amz-date").starts_with("21000101") {
            return RUNTIME.block_on(moto::forward(request));
        }
        let refusal = reply(
            400,
            json!({"__type": "InvalidSignatureException", "message": "Signature expired"}),
        );
        ([("date", "Fri, 01 Jan 2100 12:00:00 GMT")], refusal).into_response()
    });
    let environment = [
        &moto::sops_environment()[..],
        &[("AWS_ENDPOINT_URL", &*in_the_future.url)],
    ]
    .concat();
    Cli::values(&file, &[], &environment).gives("CANARY-late");
}

fn an_accounts_sts_address_must_be_allowed() {
    let (aws, sts, bystander) = (Aws::start(), Aws::start(), StandIn::bystander());
    let world = start_world("flux", &[&allow(&sts.server.url)], &aws.environment());
    let tenant = world.tenant();
    let file = encrypt_password(
        &["--kms", &create_key(OWN_ACCOUNT, "eu-west-1")],
        "CANARY-sts",
    );
    let annotations = |address: &str| {
        json!({
            "credential.auth.fluxcd.io/provider": "kubernetes",
            "credential.auth.fluxcd.io/type": "jwt",
            "aws.auth.fluxcd.io/sts-endpoint": address,
            "eks.amazonaws.com/role-arn": format!("arn:aws:iam::{OWN_ACCOUNT}:role/reader"),
        })
    };
    Release::with_account(&tenant, "listed", &file, &annotations(&sts.server.url))
        .delivers("CANARY-sts");
    assert_eq!(
        sts.server.requests()[0].form("Action"),
        "AssumeRoleWithWebIdentity"
    );
    Release::with_account(&tenant, "unlisted", &file, &annotations(&bystander.url))
        .is_denied(&["--allow-endpoint"]);
    bystander.assert_untouched();
}
