//! The laptop commands that need a cluster or a server.

mod annotation_on_laptop;
mod generated;
mod laptop;
mod migration;
mod monorepo;

pub fn trials() -> Vec<e2e::Trial> {
    let modules = [
        annotation_on_laptop::trials(),
        generated::trials(),
        laptop::trials(),
        migration::trials(),
        monorepo::trials(),
    ];
    modules.into_iter().flatten().collect()
}
