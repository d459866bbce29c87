//! The laptop commands that need a cluster or a server.

mod annotation_on_laptop;
mod laptop;
mod monorepo;

pub fn trials() -> Vec<e2e::Trial> {
    let modules = [
        annotation_on_laptop::trials(),
        laptop::trials(),
        monorepo::trials(),
    ];
    modules.into_iter().flatten().collect()
}
