//! Long computations, kept off the threads that serve other tenants.

/// Does work that would stall other tenants' tasks on another thread. `None` if it panics there.
/// A single-threaded runtime is a command line's: it has no other tenant, and a thread would cost
/// it time.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    match tokio::runtime::Handle::current().runtime_flavor() {
        tokio::runtime::RuntimeFlavor::CurrentThread => Some(work()),
        _ => tokio::task::spawn_blocking(work).await.ok(),
    }
}
