//! Stores the rows that a reader gives, and accounts for the cluster's answers.

use std::{cell::RefCell, collections::VecDeque, pin::pin, time::Instant};

use anyhow::Result;
use futures::{StreamExt, stream};
use nearby_client::Client;
use nearby_proto::model::{Change, ErrorKind, Expiry, Id, Key, Outcome, Put, Write};
use tokio::sync::mpsc;

use super::{
    report::{Problem, Report},
    sink::{Batch, Record},
};

pub struct Target {
    pub client: Client,
    pub collection: Id,
    pub expiry: Expiry,
}

/// What became of the rows that were sound.
#[derive(Default)]
pub struct Sent {
    pub created: u64,
    pub updated: u64,
    pub outdated: u64,
    /// In a dry run, the rows that would have been sent, and the first of them.
    held_back: u64,
    pub first: Option<Record>,
}

impl Sent {
    pub fn rows(&self) -> u64 {
        self.created + self.updated + self.outdated + self.held_back
    }

    pub async fn count(&mut self, mut batches: mpsc::Receiver<Batch>) {
        while let Some(batch) = batches.recv().await {
            self.held_back += batch.len() as u64;
            self.first = self
                .first
                .take()
                .or(batch.into_iter().next().map(|(_, record)| record));
        }
    }
}

impl Target {
    /// Goes on past a row that the cluster finds invalid, and stops at any other failure.
    pub async fn store(
        self,
        mut batches: mpsc::Receiver<Batch>,
        report: &Report,
        sent: &mut Sent,
    ) -> Result<()> {
        let (started_ms, started) = (self.client.now_ms().await?, Instant::now());
        // The line numbers of the batches in flight, and the expired rows that were left out.
        let in_flight = RefCell::new(VecDeque::new());
        let writes = stream::poll_fn(|context| batches.poll_recv(context)).map(|batch| {
            let now_ms = started_ms + started.elapsed().as_millis() as u64;
            let (mut lines, mut expired) = (Vec::with_capacity(batch.len()), Vec::new());
            let mut writes = Vec::with_capacity(batch.len());
            for (line, record) in batch {
                if record.expires_at_ms.is_some_and(|at_ms| at_ms <= now_ms)
                    && self.expiry == Expiry::Keep
                {
                    expired.push(line);
                } else {
                    lines.push(line);
                    writes.push(self.write(record, now_ms));
                }
            }
            in_flight.borrow_mut().push_back((lines, expired));
            writes
        });
        let mut answers = pin!(self.client.write_batches(writes));
        while let Some(answers) = answers.next().await {
            let (lines, expired) = in_flight
                .borrow_mut()
                .pop_front()
                .expect("each batch has one answer");
            for line in expired {
                report.add(line, Problem::Expired.because(""))?;
            }
            for (line, answer) in lines.into_iter().zip(answers) {
                match answer.map(|written| written.outcome) {
                    Ok(Outcome::Created) => sent.created += 1,
                    Ok(Outcome::Outdated) => {
                        sent.outdated += 1;
                        report.add(line, Problem::Outdated.because(""))?;
                    }
                    Ok(_) => sent.updated += 1,
                    Err(error) if error.kind() == ErrorKind::Invalid => {
                        report.add(line, Problem::Refused.because(error))?;
                    }
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn write(&self, record: Record, now_ms: u64) -> Write {
        let Record {
            id,
            point,
            attributes,
            observed_at_ms,
            expires_at_ms,
        } = record;
        let expiry = match (self.expiry, expires_at_ms) {
            (Expiry::Keep, Some(at_ms)) => Expiry::AfterMs(at_ms - now_ms),
            (expiry, _) => expiry,
        };
        let change = Change::Put(Put {
            attributes,
            expiry,
            ..Put::new(point)
        });
        Write {
            observed_at_ms,
            ..Write::new(Key::new(&self.collection, id), change)
        }
    }
}
