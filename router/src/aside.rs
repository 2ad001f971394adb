//! Keeps long computations off the threads that serve requests.

use tokio::sync::Semaphore;

const THREADS_MAX: usize = 4;

/// Runs short work at once, and long work on one of a few threads.
pub async fn aside_if<T: Send + 'static>(
    long: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    static THREADS: Semaphore = Semaphore::const_new(THREADS_MAX);
    if !long {
        return work();
    }
    let thread = THREADS.acquire().await;
    let work = move || {
        let _thread = thread;
        work()
    };
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}
