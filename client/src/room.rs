//! How much goes into one request.

use nearby_proto::model::limits::BATCH_WRITES_MAX;

/// Well below the limit of a request, since escaping can make a name four times as long.
const BYTES_MAX: usize = 2 << 20;

/// What a request holds so far.
#[derive(Default)]
pub struct Room {
    items: usize,
    bytes: usize,
}

impl Room {
    /// Makes room for more, if there is any. An empty request takes anything, so that what is too
    /// large fails alone.
    #[inline]
    pub fn take(&mut self, items: usize, bytes: usize) -> bool {
        let is_empty = self.items == 0;
        self.items += items;
        self.bytes += bytes;
        is_empty || self.items <= BATCH_WRITES_MAX && self.bytes <= BYTES_MAX
    }
}

/// How many of the items go into the next request.
pub fn fitting<T>(items: &[T], size_bytes: impl Fn(&T) -> usize) -> usize {
    let mut room = Room::default();
    let fits = |item: &&T| room.take(1, size_bytes(item));
    items.iter().take_while(fits).count()
}
