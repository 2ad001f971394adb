//! Makes the groups that a node leads replicate in step.
//!
//! A replicated entry costs as much as dozens of writes, and most of that can be shared: the frames
//! to the followers and back, their syncs, the wake-ups. So groups make their entries together, and
//! the next ones when all of those have been applied. With none under way, a command leaves at once.

use std::{convert::Infallible, iter, sync::Arc};

use tokio::{sync::mpsc, task::yield_now, time::timeout};

use super::timing::CONVOY_WAIT_MAX;

/// A group with commands that wait for the next convoy.
pub trait Passenger: Send + Sync {
    fn depart(self: Arc<Self>, berth: Berth);
}

/// Holds the next convoy back until it is dropped.
pub type Berth = mpsc::Sender<Infallible>;

#[derive(Clone)]
pub struct Convoy(mpsc::UnboundedSender<Arc<dyn Passenger>>);

impl Convoy {
    /// The convoy, and the work of sending it off again and again.
    pub fn new() -> (Self, impl Future<Output = ()>) {
        // A group books one place at a time.
        let (bookings, mut booked) = mpsc::unbounded_channel::<Arc<dyn Passenger>>();
        let run = async move {
            while let Some(first) = booked.recv().await {
                // The tasks that can run now may bring more commands.
                yield_now().await;
                let others = Vec::from_iter(iter::from_fn(|| booked.try_recv().ok()));
                let (berth, mut vacated) = mpsc::channel(1);
                for passenger in iter::once(first).chain(others) {
                    passenger.depart(berth.clone());
                }
                drop(berth);
                timeout(CONVOY_WAIT_MAX, vacated.recv()).await.ok();
            }
        };
        (Self(bookings), run)
    }

    pub fn book(&self, passenger: Arc<dyn Passenger>) {
        // If the host has stopped, it has failed the passenger's commands.
        self.0.send(passenger).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Traveller(mpsc::UnboundedSender<Berth>);

    impl Passenger for Traveller {
        fn depart(self: Arc<Self>, berth: Berth) {
            self.0.send(berth).unwrap();
        }
    }

    #[tokio::test]
    async fn those_who_wait_leave_together_even_if_an_earlier_one_never_arrives() {
        let (convoy, run) = Convoy::new();
        tokio::spawn(run);
        let (departures, mut departed) = mpsc::unbounded_channel();
        let book = || convoy.book(Arc::new(Traveller(departures.clone())));
        book();
        let stuck = departed.recv().await.unwrap();
        book();
        yield_now().await;
        book();
        let second = departed.recv().await.unwrap();
        let third = departed.recv().await.unwrap();
        assert!(second.same_channel(&third) && !second.same_channel(&stuck));
    }
}
