//! The controller and the CLI against a real API server, real helm and real sops.

mod admission;
mod annotation_on_laptop;
mod bad_input;
mod busy_repository;
mod chaos;
mod flux_commands;
mod flux_delivery;
mod following;
mod gate;
mod guarantees;
mod harm;
mod helm_delivery;
mod helm_options;
mod helm_storage;
mod helm_tenancy;
mod image;
mod installation;
mod laptop;
mod layouts;
mod load;
mod manual;
mod monorepo;
mod operation;
mod outage;
mod real_flux;
mod sops_secret;
mod sources;
mod target_path;
mod upgrade;
mod waiting_helms;

fn main() -> std::process::ExitCode {
    let modules = [
        admission::trials(),
        annotation_on_laptop::trials(),
        bad_input::trials(),
        busy_repository::trials(),
        chaos::trials(),
        flux_commands::trials(),
        flux_delivery::trials(),
        following::trials(),
        gate::trials(),
        guarantees::trials(),
        harm::trials(),
        helm_delivery::trials(),
        helm_options::trials(),
        helm_storage::trials(),
        helm_tenancy::trials(),
        image::trials(),
        installation::trials(),
        laptop::trials(),
        layouts::trials(),
        load::trials(),
        manual::trials(),
        monorepo::trials(),
        operation::trials(),
        outage::trials(),
        real_flux::trials(),
        sops_secret::trials(),
        sources::trials(),
        target_path::trials(),
        upgrade::trials(),
        waiting_helms::trials(),
    ];
    e2e::run_trials(modules.into_iter().flatten().collect())
}
