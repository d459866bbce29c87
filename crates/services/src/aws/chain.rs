//! The process's own AWS credentials, when its environment has no keys. The order is that of sops.

use aws_config::Region;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_sts::config::{Credentials, ProvideCredentials};
use aws_sdk_sts::error::ProvideErrorMetadata;
use aws_sdk_sts::operation::assume_role::AssumeRoleError;
use aws_sdk_sts::operation::assume_role_with_web_identity::AssumeRoleWithWebIdentityError;

use super::profile::Profile;
use super::sdk::{self, transport_fault};
use super::transport::for_sdk;
use crate::transport::fault::causes;
use crate::{Ambient, Error, Scope};

/// `chosen` is the profile that the file names.
pub(super) async fn credentials(
    scope: &Scope,
    region: &str,
    chosen: Option<&str>,
) -> Result<Credentials, Error> {
    let chain = chain(scope, region, chosen).await?;
    let provide = || async {
        chain
            .provide_credentials()
            .await
            .map_err(|error| reworded(&error))
    };
    // The chain has retries of its own.
    scope
        .with_retries(Some(0))
        .call("AWS's credential chain", provide)
        .await
}

async fn chain(
    scope: &Scope,
    region: &str,
    chosen: Option<&str>,
) -> Result<CredentialsProviderChain, Error> {
    let settings = sdk::config(scope, region, chosen, None).await?;
    let profile = Profile::load(scope, chosen).await;
    if profile.is_missing {
        let name = profile.name;
        return Err(Error::new(format!(
            "there is no AWS profile {name:.60}; add it, or name another"
        )));
    }
    let in_region = |region: &str| Some(Region::new(region.to_owned()));
    let config = ProviderConfig::default()
        .with_region(in_region(region))
        .with_http_client(for_sdk(scope)?)
        .with_use_fips(settings.use_fips())
        .with_use_dual_stack(settings.use_dual_stack())
        .with_retry_config(profile.retries);
    // A session of `aws login` can be refreshed only in the region where it began.
    let profile_region = profile.login_region.as_deref().unwrap_or(region);
    let of_profile = ProfileFileCredentialsProvider::builder()
        .configure(&config.clone().with_region(in_region(profile_region)))
        .profile_name(profile.name)
        .build();
    if chosen.is_some() {
        return Ok(CredentialsProviderChain::first_try("Profile", of_profile));
    }
    let web_identity = WebIdentityTokenCredentialsProvider::builder().configure(&config);
    let container = EcsCredentialsProvider::builder().configure(&config);
    let chain = CredentialsProviderChain::first_try("WebIdentityToken", web_identity.build())
        .or_else("Profile", of_profile)
        .or_else("Container", container.build());
    if scope.config().ambient != Ambient::Everything {
        return Ok(chain);
    }
    let instance = ImdsCredentialsProvider::builder().configure(&config);
    Ok(chain.or_else("InstanceMetadata", instance.build()))
}

/// The SDK's own words can quote a profile or a program's output.
fn reworded(error: &CredentialsError) -> Error {
    let denial = causes(error).find_map(|cause| {
        let of_role = cause.downcast_ref().map(AssumeRoleError::code);
        let of_web_identity = cause
            .downcast_ref()
            .map(AssumeRoleWithWebIdentityError::code);
        of_role.or(of_web_identity)
    });
    if let Some(code) = denial {
        let code = code.unwrap_or("an error");
        return Error::new(format!(
            "AWS answered {code:.60} when a role was assumed; check the role's trust policy"
        ));
    }
    let cause = match error {
        CredentialsError::CredentialsNotLoaded(_) => {
            "no AWS credential was found; set AWS_ACCESS_KEY_ID, or log in to the profile"
        }
        CredentialsError::InvalidConfiguration(_) => {
            "the AWS profile or an AWS_* variable is not valid; check it, and that a profile with \
             sso_session has no sso_start_url or sso_region"
        }
        _ => {
            "AWS credentials could not be obtained; log in to the profile again, or check its credential_process"
        }
    };
    transport_fault(error).unwrap_or_else(|| Error::new(cause))
}
