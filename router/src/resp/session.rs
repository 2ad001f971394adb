//! One client's state, and the order in which its commands run.
//!
//! A transaction is not copied: its commands stay in the input, and `EXEC` reads them again.

use super::{
    arguments::Arguments,
    client::Client,
    command::Command,
    keys,
    pipeline::{Pipeline, Runs},
    ranges,
    reply::{Refusal, Replies},
    request::{Broken, Requests},
    server,
};
use crate::Router;

/// Other tasks get a turn after this many commands.
const COMMANDS_PER_TURN: u32 = 512;

pub struct Session {
    client: Client,
    runs: Runs,
    transaction: Transaction,
}

/// Why a session has stopped running commands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    Starved,
    Backlogged,
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transaction {
    None,
    Queueing { commands: usize, failed: bool },
    Running,
}

impl Session {
    pub fn new(router: Router, id: usize) -> Self {
        Self {
            client: Client::new(router, id),
            runs: Runs::default(),
            transaction: Transaction::None,
        }
    }

    pub fn is_logged_in(&self) -> bool {
        self.client.router().is_some()
    }

    /// Runs the commands that have arrived.
    pub async fn run(&mut self, requests: &mut Requests, replies: &mut Replies) -> Pause {
        let mut commands = 0u32;
        loop {
            let queueing = matches!(self.transaction, Transaction::Queueing { .. });
            let router = self.client.router().filter(|_| !queueing);
            let mut pipeline = router.map(|router| (router, Pipeline::new(router, &mut self.runs)));
            // Feeds the pipeline until a pause, or a command that runs alone.
            let alone = loop {
                if replies.is_backlogged() {
                    break Err(Ok(Pause::Backlogged));
                }
                commands += 1;
                if commands.is_multiple_of(COMMANDS_PER_TURN) {
                    tokio::task::yield_now().await;
                }
                let mut arguments = match requests.next() {
                    Ok(Some(arguments)) => arguments,
                    Ok(None) => break Err(Ok(Pause::Starved)),
                    Err(broken) => break Err(Err(broken)),
                };
                let parsed = Command::parse(&mut arguments);
                let (Ok(&command), Some((router, pipeline))) = (parsed.as_ref(), &mut pipeline)
                else {
                    break Ok((parsed, arguments));
                };
                match pipeline.must_settle_before(command) {
                    None => break Ok((parsed, arguments)),
                    Some(true) => pipeline.settle(replies).await,
                    Some(false) => {}
                }
                match pipeline.add(command, arguments, replies) {
                    Ok(None) => {}
                    Ok(Some(search)) => {
                        pipeline.settle(replies).await;
                        match Box::pin(search.store(router)).await {
                            Ok(count) => replies.count(count),
                            Err(refusal) => replies.refuse(refusal),
                        }
                    }
                    Err(refusal) => {
                        pipeline.settle(replies).await;
                        replies.refuse(refusal);
                    }
                }
            };
            if let Some((_, pipeline)) = &mut pipeline {
                pipeline.settle(replies).await;
            }
            drop(pipeline);

            let outcome = match alone {
                Ok((Ok(Command::Quit), _)) => {
                    replies.ok();
                    return Pause::Closed;
                }
                Ok((Ok(command), _)) if command.needs_login() && !self.is_logged_in() => {
                    Err(Refusal::coded("NOAUTH Authentication required."))
                }
                Ok((Ok(command @ (Command::Multi | Command::Exec | Command::Discard)), _)) => {
                    self.transact(command, requests, replies)
                }
                Ok((Ok(Command::Reset), _)) => {
                    self.transaction = Transaction::None;
                    requests.unmark();
                    self.client.reset(replies);
                    Ok(())
                }
                Ok((Ok(command), _)) if queueing => self.queue(command, replies),
                Ok((Ok(command), arguments)) => {
                    Box::pin(self.run_alone(command, arguments, replies)).await
                }
                Ok((Err(refusal), _)) => Err(refusal),
                Err(Ok(pause)) => return pause,
                Err(Err(Broken::Protocol(cause))) => {
                    replies.refuse(Refusal::err(format_args!("Protocol error: {cause}")));
                    return Pause::Closed;
                }
                Err(Err(Broken::Foreign)) => {
                    replies.refuse(Refusal::err("this port speaks RESP, not HTTP, gRPC or TLS"));
                    return Pause::Closed;
                }
            };
            if let Err(refusal) = outcome {
                if let Transaction::Queueing { failed, .. } = &mut self.transaction {
                    *failed = true;
                }
                replies.refuse(refusal);
            }
        }
    }

    fn queue(&mut self, command: Command, replies: &mut Replies) -> Result<(), Refusal> {
        match &mut self.transaction {
            Transaction::Queueing { commands, .. } if command.needs_login() => *commands += 1,
            _ => return Err(command.not_in_transaction()),
        }
        replies.status("QUEUED");
        Ok(())
    }

    fn transact(
        &mut self,
        command: Command,
        requests: &mut Requests,
        replies: &mut Replies,
    ) -> Result<(), Refusal> {
        let before = std::mem::replace(&mut self.transaction, Transaction::None);
        match (command, before) {
            (Command::Multi, Transaction::None) => {
                self.transaction = Transaction::Queueing {
                    commands: 0,
                    failed: false,
                };
                requests.mark();
                replies.ok();
            }
            (Command::Multi, _) => {
                self.transaction = before;
                return Err(command.not_in_transaction());
            }
            (Command::Exec, Transaction::None) => return Err(Refusal::err("EXEC without MULTI")),
            (Command::Exec, Transaction::Running) => {}
            (Command::Exec, Transaction::Queueing { failed: true, .. }) => {
                requests.unmark();
                return Err(Refusal::coded(
                    "EXECABORT Transaction discarded because of previous errors.",
                ));
            }
            (Command::Exec, Transaction::Queueing { commands, .. }) => {
                self.transaction = Transaction::Running;
                requests.rewind();
                replies.array(commands);
            }
            (_, Transaction::None) => return Err(Refusal::err("DISCARD without MULTI")),
            _ => {
                requests.unmark();
                replies.ok();
            }
        }
        Ok(())
    }

    /// Each of these writes its reply only once it cannot fail.
    async fn run_alone(
        &mut self,
        command: Command,
        arguments: Arguments<'_>,
        replies: &mut Replies,
    ) -> Result<(), Refusal> {
        use Command::*;
        let Some(router) = self.client.router().filter(|_| command.needs_login()) else {
            return self.client.introduce(command, arguments, replies);
        };
        match command {
            ZRange | ZRevRange | ZRangeByScore => {
                ranges::range(router, command, arguments, replies).await
            }
            ZScan => ranges::scan(router, arguments, replies).await,
            ZCard | Type | Ttl | PTtl | Persist | Memory => {
                keys::inspect(router, command, arguments, replies).await
            }
            Expire | PExpire | ExpireAt | PExpireAt => {
                keys::expire(router, command, arguments, replies).await
            }
            Exists => keys::exists(router, arguments, replies).await,
            Del | Unlink => keys::delete(router, arguments, replies).await,
            FlushAll | FlushDb => keys::flush(router, arguments, replies).await,
            Scan | Keys | DbSize => keys::list(router, command, arguments, replies).await,
            Client => self.client.manage(arguments, replies),
            _ => server::answer(router, command, arguments, replies).await,
        }
    }
}
