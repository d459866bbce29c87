//! Key services and secret managers: the real servers where one can run on loopback, and stand-ins
//! elsewhere.

mod argocd;
mod argocd_setups;
mod argocd_syncs;
mod connections;
mod faults;
mod leases;
mod providers;
mod references;
mod servers;
mod strain;
mod support;
mod tenancy;

use e2e::{run_trials, skip_if};

fn main() -> std::process::ExitCode {
    if cfg!(target_os = "linux") {
        e2e::process::enter_own_network();
    }
    // The scenarios that wait for a clock come first, so that the others fill the time.
    let trials = [
        faults::trials(),
        leases::trials(),
        strain::trials(),
        providers::barbican::trials(),
        providers::transit::trials(),
        providers::vault_client::trials(),
        providers::vault_logins::trials(),
        providers::age_plugin::trials(),
        connections::trials(),
        providers::aws::trials(),
        tenancy::trials(),
        references::trials(),
        providers::gcp::trials(),
        providers::azure::trials(),
        providers::delinea::trials(),
        argocd::trials(),
        argocd_setups::trials(),
        argocd_syncs::trials(),
    ];
    let reason = std::env::var_os("FLUX_SOPS_NO_SERVICES")
        .map(|_| "this build has no key services".to_owned());
    run_trials(skip_if(reason, trials.into_iter().flatten().collect()))
}
