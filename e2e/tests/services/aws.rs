//! AWS KMS and STS, against moto.

use e2e::process::unique;
use e2e::{Trial, json, trials};

use crate::servers::moto::{self, Aws, OTHER_ACCOUNT, OTHER_ROLE, OWN_ACCOUNT, create_key, encrypt_password};
use crate::servers::tokens::service_account_of;
use crate::support::{Cli, Release, saved, start_world};

pub fn trials() -> Vec<Trial> {
    trials![a_static_credential_decrypts, roles_are_assumed, the_cli_uses_the_environment_or_the_files_profile]
}

fn a_static_credential_decrypts() {
    let aws = Aws::start();
    let world = start_world("flux", &[], &aws.environment());
    let (tenant, entries, arn) = (world.tenant(), moto::entries("tenant"), create_key(OWN_ACCOUNT, "eu-west-1"));

    let file = encrypt_password(&["--kms", &arn, "--encryption-context", "team:shop,stage:live"], "CANARY-context");
    Release::with_keys(&tenant, "context", &file, &entries).delivers("CANARY-context");
    assert_eq!(aws.last_caller(), "tenant eu-west-1");
    // The first release's data key is cached, and must not answer for another context.
    Release::with_keys(&tenant, "edited", &file.replace("stage: live", "stage: test"), &entries)
        .is_denied(&["InvalidCiphertextException"]);

    let alias = format!("alias/{}", unique("shop"));
    moto::kms(OWN_ACCOUNT, "eu-west-1", "CreateAlias", &json!({"AliasName": alias, "TargetKeyId": arn}));
    let file = encrypt_password(&["--kms", &format!("arn:aws:kms:eu-west-1:{OWN_ACCOUNT}:{alias}")], "CANARY-alias");
    Release::with_keys(&tenant, "alias", &file, &entries).delivers("CANARY-alias");

    let file = encrypt_password(&["--kms", &create_key(OWN_ACCOUNT, "cn-north-1")], "CANARY-china");
    let session = "aws_access_key_id: session\naws_secret_access_key: CANARY-aws\naws_session_token: CANARY-session\n";
    Release::with_keys(&tenant, "china", &file, &json!({"sops.aws-kms": session})).delivers("CANARY-china");
    assert!(aws.decryptions().iter().any(|call| {
        call.header("x-amz-security-token") == "CANARY-session"
            && call.header("authorization").contains("/cn-north-1/kms/")
    }));

    let incomplete = json!({"sops.aws-kms": "aws_secret_access_key: CANARY-aws"});
    Release::with_keys(&tenant, "incomplete", &file, &incomplete).is_denied(&["aws_access_key_id is missing"]);
}

fn roles_are_assumed() {
    let aws = Aws::start();
    let world = start_world("flux", &[], &aws.environment());
    let (tenant, arn) = (world.tenant(), create_key(OTHER_ACCOUNT, "us-east-1"));
    let with_role = encrypt_password(&["--kms", &format!("{arn}+{OTHER_ROLE}")], "CANARY-role");
    let without_role = with_role.replace(&format!("role: {OTHER_ROLE}"), "role: \"\"");
    let sts_call = |action: &str| aws.server.requests().into_iter().find(|call| call.form("Action") == action).unwrap();

    Release::with_keys(&tenant, "role", &with_role, &moto::entries("tenant")).delivers("CANARY-role");
    assert!(sts_call("AssumeRole").header("authorization").contains("Credential=tenant/"));
    Release::with_keys(&tenant, "no-role", &without_role, &moto::entries("tenant")).is_denied(&["AWS answered"]);

    let annotations = json!({"eks.amazonaws.com/role-arn": OTHER_ROLE});
    Release::with_account(&tenant, "workload", &without_role, &annotations).delivers("CANARY-role");
    let token = sts_call("AssumeRoleWithWebIdentity").form("WebIdentityToken");
    assert_eq!(service_account_of(&token, "sts.amazonaws.com"), Some(format!("{}:workload", tenant.namespace)));
    Release::with_account(&tenant, "bare", &without_role, &json!({}))
        .is_denied(&["lacks the annotation eks.amazonaws.com/role-arn"]);
}

fn the_cli_uses_the_environment_or_the_files_profile() {
    let (aws, arn) = (Aws::start(), create_key(OWN_ACCOUNT, "eu-west-1"));
    let profile =
        |name: &str| format!("[{name}]\naws_access_key_id = {name}-key\naws_secret_access_key = CANARY-aws\n");
    let credentials = saved(&(profile("default") + &profile("live")));
    let [endpoint] = aws.environment();
    let profiles = [endpoint, ("AWS_SHARED_CREDENTIALS_FILE", &credentials)];

    let file = encrypt_password(&["--kms", &arn], "CANARY-cli");
    Cli::values(&file, &[], &[endpoint]).fails(&["no AWS credential"]);
    Cli::values(&file, &[], &[endpoint, ("AWS_ACCESS_KEY_ID", "mine"), ("AWS_SECRET_ACCESS_KEY", "CANARY-aws")])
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
