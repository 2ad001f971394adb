//! What a leader knows of its mail to one peer.
//!
//! Small mail follows earlier mail without waiting for its answer. The peer refuses whatever follows
//! a gap, so after a failure nothing is sent until all answers are in, and then all is sent again.

use nearby_proto::shard::Mail;

/// Nothing follows this much mail, since the link may let small mail overtake large.
const LOAD_BYTES_MAX: usize = 64 << 10;
/// Each piece of mail counts as this much at least, so that four at most are on their way.
const PARCEL_BYTES_MIN: usize = LOAD_BYTES_MAX / 4;

#[derive(Default)]
pub struct Route {
    taken: u64,
    /// The last message that is on its way. `None` if some mail has failed.
    sent: Option<u64>,
    load_bytes: usize,
}

/// A piece of mail that is on its way.
pub struct Parcel {
    bytes: usize,
}

impl Route {
    /// The last message that the peer is known to have.
    pub fn taken(&self) -> u64 {
        self.taken
    }

    /// The number of the message that the next mail follows, if any may be sent now.
    pub fn open_after(&self) -> Option<u64> {
        match self.load_bytes {
            0 => Some(self.taken),
            1..LOAD_BYTES_MAX => self.sent,
            _ => None,
        }
    }

    pub fn send(&mut self, mail: &Mail, last: u64) -> Parcel {
        let bytes = mail.messages.len().max(PARCEL_BYTES_MIN);
        (self.sent, self.load_bytes) = (Some(last), self.load_bytes + bytes);
        Parcel { bytes }
    }

    /// Takes the peer's answer, if it took the mail. Returns how many more messages it now has.
    pub fn end(&mut self, parcel: Parcel, taken: Option<u64>) -> u64 {
        self.load_bytes -= parcel.bytes;
        self.sent = taken.and(self.sent);
        let more = taken.map_or(0, |taken| taken.saturating_sub(self.taken));
        self.taken += more;
        more
    }
}

#[cfg(test)]
mod tests {
    use nearby_proto::map::ShardId;

    use super::*;

    fn send(route: &mut Route, bytes: usize, last: u64) -> Parcel {
        let mail = Mail {
            from: ShardId(0),
            first: route.open_after().unwrap() + 1,
            messages: vec![0; bytes].into(),
        };
        route.send(&mail, last)
    }

    #[test]
    fn mail_after_a_gap_is_sent_again_once_all_answers_are_in() {
        let mut route = Route::default();
        let [first, second, third] = [2, 5, 6].map(|last| send(&mut route, 10, last));
        assert_eq!(route.open_after(), Some(6));
        route.end(second, None);
        assert_eq!(route.end(first, Some(2)), 2);
        assert_eq!(route.open_after(), None);
        route.end(third, None);
        assert_eq!(route.open_after(), Some(2));

        let large = send(&mut route, LOAD_BYTES_MAX, 9);
        assert_eq!(route.open_after(), None);
        assert_eq!(route.end(large, Some(9)), 7);
        assert_eq!(route.open_after(), Some(9));
    }
}
