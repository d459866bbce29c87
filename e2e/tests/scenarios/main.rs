//! The controller and the CLI against a real API server, real helm and real sops.

mod bad_input;
mod commands;
mod flux_2_10;
mod flux_delivery;
mod helm;
mod installing;
mod load;
mod operation;
mod pairing;
mod real_flux;
mod sops_secret;
mod sources;
mod target_path;

fn main() -> std::process::ExitCode {
    let modules = [
        bad_input::trials(),
        flux_2_10::trials(),
        flux_delivery::trials(),
        pairing::trials(),
        helm::trials(),
        installing::trials(),
        commands::trials(),
        load::trials(),
        operation::trials(),
        real_flux::trials(),
        sops_secret::trials(),
        sources::trials(),
        target_path::trials(),
    ];
    e2e::run_trials(modules.into_iter().flatten().collect())
}
