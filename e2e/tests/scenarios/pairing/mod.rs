//! Whole commits: the gate, and the layouts that fleets have.

mod busy_repository;
mod chaos;
mod flux_commands;
mod following;
mod gate;
mod guarantees;
mod layouts;

pub fn trials() -> Vec<e2e::Trial> {
    let modules = [
        busy_repository::trials(),
        chaos::trials(),
        flux_commands::trials(),
        following::trials(),
        gate::trials(),
        guarantees::trials(),
        layouts::trials(),
    ];
    modules.into_iter().flatten().collect()
}
