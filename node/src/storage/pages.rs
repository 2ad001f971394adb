//! Numbered pages in a sled database. Nothing else in the project knows sled.
//!
//! sled syncs nothing, writes to a database merely by opening it, and may still be tidying up after
//! it is closed. So it only ever sees a throwaway directory; [`super::checkpoint`] copies files
//! in and out.

use std::io;
use std::path::Path;
use std::sync::mpsc;
use std::thread;

/// Pages are written once and read once, so a cache would only hold memory.
const CACHE_BYTES: u64 = 1 << 20;
/// Each frees up to eight batches of garbage, and takes some 50 ns when there is none.
const COLLECTIONS: usize = 10_000;
/// About 2 MiB, which is several of the nodes that sled reads at a time.
const READ_AHEAD_PAGES: usize = 64;

fn with_db(path: &Path, work: impl FnOnce(sled::Db) -> io::Result<()>) -> io::Result<()> {
    let config = sled::Config::new()
        .path(path)
        .cache_capacity(CACHE_BYTES)
        .flush_every_ms(None);
    let outcome = work(config.open()?);
    // sled leaves its pages to a collector that works only when it is used again, a little each time.
    for _ in 0..COLLECTIONS {
        crossbeam_epoch::pin().flush();
    }
    outcome
}

pub fn write(path: &Path, pages: Vec<Vec<u8>>) -> io::Result<()> {
    with_db(path, |db| {
        for (number, page) in (0u64..).zip(pages) {
            db.insert(number.to_be_bytes(), page)?;
            // A request that waits for this core would otherwise wait for a whole time slice.
            thread::yield_now();
        }
        db.flush()?;
        Ok(())
    })
}

/// Visits the pages in order, while another thread reads ahead.
pub fn read(path: &Path, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    with_db(path, |db| {
        let (sender, pages) = mpsc::sync_channel(READ_AHEAD_PAGES);
        thread::scope(|scope| {
            scope.spawn(move || db.iter().values().try_for_each(|page| sender.send(page)));
            pages.into_iter().try_for_each(|page| visit(&page?))
        })
    })
}
