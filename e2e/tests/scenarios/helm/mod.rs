//! `helm` delivery.

pub mod helm_delivery;
mod helm_options;
mod helm_storage;
mod helm_tenancy;
mod waiting_helms;

pub fn trials() -> Vec<e2e::Trial> {
    let modules = [
        helm_delivery::trials(),
        helm_options::trials(),
        helm_storage::trials(),
        helm_tenancy::trials(),
        waiting_helms::trials(),
    ];
    modules.into_iter().flatten().collect()
}
