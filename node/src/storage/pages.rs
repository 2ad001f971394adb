//! Numbered pages in a sled database. Nothing else in the project knows sled.
//!
//! sled syncs nothing, writes to a database merely by opening it, and may still be tidying up after
//! it is closed. So it only ever sees a throwaway directory; [`super::checkpoint`] copies files
//! in and out.

use std::io;
use std::path::Path;

/// Pages are written once and read once, so a cache would only hold memory.
const CACHE_BYTES: u64 = 1 << 20;

fn open(path: &Path) -> io::Result<sled::Db> {
    let config = sled::Config::new()
        .path(path)
        .cache_capacity(CACHE_BYTES)
        .flush_every_ms(None);
    Ok(config.open()?)
}

pub fn write(path: &Path, pages: Vec<Vec<u8>>) -> io::Result<()> {
    let db = open(path)?;
    for (number, page) in (0u64..).zip(pages) {
        db.insert(number.to_be_bytes(), page)?;
    }
    db.flush()?;
    Ok(())
}

/// Visits the pages in order.
pub fn read(path: &Path, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    for page in open(path)?.iter().values() {
        visit(&page?)?;
    }
    Ok(())
}
