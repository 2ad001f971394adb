//! Stores the rows that a reader gives, and accounts for the cluster's answers.

use std::{cell::RefCell, collections::VecDeque, pin::pin, time::Instant};

use anyhow::Result;
use foldhash::{HashMap, HashMapExt};
use futures::{StreamExt, stream};
use nearby_client::Client;
use nearby_proto::model::{Change, ErrorKind, Expiry, Id, Key, Outcome, Put, Write};
use tokio::sync::mpsc;

use super::{
    report::{Problem, Report, Trouble},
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
    /// Rows that gave way to another with their id before being sent.
    pub superseded: u64,
    /// In a dry run, the rows that would have been sent, and the first of them.
    held_back: u64,
    pub first: Option<Record>,
}

/// What is known of a batch while it is in flight.
#[derive(Default)]
struct Waybill {
    /// One for each write.
    lines: Vec<u64>,
    superseded: u64,
    left_out: Vec<(u64, Trouble)>,
}

impl Sent {
    pub fn rows(&self) -> u64 {
        self.created + self.updated + self.outdated + self.superseded + self.held_back
    }

    pub async fn count(&mut self, mut batches: mpsc::Receiver<Batch>) {
        while let Some(batch) = batches.recv().await {
            self.held_back += batch.len() as u64;
            let first = batch.into_iter().next().map(|(_, record)| record);
            self.first = self.first.take().or(first);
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
        let in_flight = RefCell::new(VecDeque::new());
        let writes = stream::poll_fn(|context| batches.poll_recv(context)).map(|batch| {
            let (writes, waybill) =
                self.pack(batch, started_ms + started.elapsed().as_millis() as u64);
            in_flight.borrow_mut().push_back(waybill);
            writes
        });
        let mut answers = pin!(self.client.write_batches(writes));
        while let Some(answers) = answers.next().await {
            let waybill = in_flight
                .borrow_mut()
                .pop_front()
                .expect("each batch has one answer");
            sent.superseded += waybill.superseded;
            for (line, trouble) in waybill.left_out {
                report.add(line, trouble)?;
            }
            for (line, answer) in waybill.lines.into_iter().zip(answers) {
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

    /// Writes to one object wait for each other, so of a vehicle's trace only the row that would
    /// stand is sent.
    fn pack(&self, batch: Batch, now_ms: u64) -> (Vec<Write>, Waybill) {
        let (mut writes, mut waybill) = (Vec::with_capacity(batch.len()), Waybill::default());
        let mut latest: HashMap<Id, usize> = HashMap::with_capacity(batch.len());
        for (line, record) in batch {
            let write = match self.write(record, now_ms) {
                Ok(write) => write,
                Err(trouble) => {
                    waybill.left_out.push((line, trouble));
                    continue;
                }
            };
            let at = latest.entry(write.key.id.clone()).or_insert(writes.len());
            if let Some(earlier) = writes
                .get_mut(*at)
                .filter(|earlier| sets_the_same(earlier, &write))
            {
                if write.observed_at_ms >= earlier.observed_at_ms {
                    *earlier = write;
                    waybill.lines[*at] = line;
                }
                waybill.superseded += 1;
            } else {
                *at = writes.len();
                writes.push(write);
                waybill.lines.push(line);
            }
        }
        (writes, waybill)
    }

    #[inline]
    fn write(&self, record: Record, now_ms: u64) -> Result<Write, Trouble> {
        let Record {
            id,
            point,
            attributes,
            observed_at_ms,
            expires_at_ms,
        } = record;
        let expiry = match (self.expiry, expires_at_ms) {
            (Expiry::Keep, Some(at_ms)) if at_ms <= now_ms => {
                return Err(Problem::Expired.because(""));
            }
            (Expiry::Keep, Some(at_ms)) => Expiry::AfterMs(at_ms - now_ms),
            (expiry, _) => expiry,
        };
        let change = Change::Put(Put {
            attributes,
            expiry,
            ..Put::new(point)
        });
        let write = Write {
            observed_at_ms,
            ..Write::new(Key::new(&self.collection, id), change)
        };
        write
            .validate(now_ms)
            .map_err(|error| Problem::Refused.because(error))?;
        Ok(write)
    }
}

/// Whether each of two puts would leave nothing of the other.
fn sets_the_same(a: &Write, b: &Write) -> bool {
    let fields = |write: &Write| match &write.change {
        Change::Put(put) => Some((
            put.attributes.is_some(),
            put.expiry == Expiry::Keep,
            write.observed_at_ms.is_some(),
        )),
        _ => None,
    };
    fields(a) == fields(b)
}
