//! The installation: its policies, its image, its upgrade, and the docs' steps.

mod admission;
mod harm;
mod image;
mod installation;
mod manual;
mod outage;
mod reference;
mod upgrade;

pub fn trials() -> Vec<e2e::Trial> {
    let modules = [
        admission::trials(),
        harm::trials(),
        image::trials(),
        installation::trials(),
        manual::trials(),
        outage::trials(),
        reference::trials(),
        upgrade::trials(),
    ];
    modules.into_iter().flatten().collect()
}
