//! Who is on the other end of a connection: `AUTH`, `HELLO`, `RESET` and `CLIENT`.

use super::{
    arguments::{Arguments, Keyword},
    command::Command,
    reply::{Refusal, Replies, quoted},
    server::REDIS_VERSION,
};
use crate::Router;

const NAME_BYTES_MAX: usize = 1024;

pub struct Client {
    id: usize,
    name: String,
    anonymous: Router,
    /// `None` until the client has given a token, if one is needed.
    logged_in: Option<Router>,
}

impl Client {
    pub fn new(router: Router, id: usize) -> Self {
        Self {
            id,
            name: String::new(),
            logged_in: router.login(None).ok(),
            anonymous: router,
        }
    }

    #[inline]
    pub fn router(&self) -> Option<&Router> {
        self.logged_in.as_ref()
    }

    /// `AUTH` and `HELLO`.
    pub fn introduce(
        &mut self,
        command: Command,
        arguments: Arguments<'_>,
        replies: &mut Replies,
    ) -> Result<(), Refusal> {
        match command {
            Command::Hello => return self.hello(arguments, replies),
            _ if arguments.len() > 2 => return Err(Refusal::SYNTAX),
            _ => self.log_in(arguments.last().unwrap_or_default())?,
        }
        replies.ok();
        Ok(())
    }

    pub fn reset(&mut self, replies: &mut Replies) {
        *self = Self::new(self.anonymous.clone(), self.id);
        replies.resp3 = false;
        replies.status("RESET");
    }

    /// `CLIENT`. A connection knows only itself.
    pub fn manage(
        &mut self,
        mut arguments: Arguments<'_>,
        replies: &mut Replies,
    ) -> Result<(), Refusal> {
        let subcommand = Keyword::new(arguments.bytes()?);
        match subcommand.get() {
            b"id" => replies.count(self.id),
            b"getname" if self.name.is_empty() => replies.null(),
            b"getname" => replies.bulk(&self.name),
            b"setname" => {
                self.name = client_name(arguments.bytes()?)?;
                replies.ok();
            }
            b"info" | b"list" => {
                let (id, name, resp) = (self.id, &self.name, 2 + u8::from(replies.resp3));
                replies.text(&format!("id={id} name={name} db=0 resp={resp}\n"));
            }
            // The first only labels the client, and nothing is ever evicted.
            b"setinfo" | b"no-evict" | b"no-touch" => replies.ok(),
            _ => return Err(Command::Client.unknown_subcommand(&subcommand)),
        }
        Ok(())
    }

    /// `HELLO [version [AUTH user token] [SETNAME name]]`
    fn hello(
        &mut self,
        mut arguments: Arguments<'_>,
        replies: &mut Replies,
    ) -> Result<(), Refusal> {
        let resp3 = match arguments.peek().map(|_| arguments.integer()) {
            None => replies.resp3,
            Some(Ok(version @ 2..=3)) => version == 3,
            Some(Ok(_)) => return Err(Refusal::coded("NOPROTO unsupported protocol version")),
            Some(Err(_)) => {
                return Err(Refusal::err(
                    "Protocol version is not an integer or out of range",
                ));
            }
        };
        let (mut token, mut name) = (None, None);
        while let Some(option) = arguments.next() {
            match Keyword::new(option).get() {
                b"auth" if arguments.len() >= 2 => token = arguments.nth(1),
                b"setname" if arguments.len() >= 1 => name = Some(client_name(arguments.bytes()?)?),
                _ => {
                    let option = quoted(option);
                    return Err(Refusal::err(format_args!(
                        "Syntax error in HELLO option '{option}'"
                    )));
                }
            }
        }
        if let Some(token) = token {
            self.log_in(token)?;
        }
        if self.logged_in.is_none() {
            return Err(Refusal::coded(
                "NOAUTH HELLO must be called with the client already authenticated, \
                 otherwise the HELLO <proto> AUTH <user> <pass> option can be used",
            ));
        }
        if let Some(name) = name {
            self.name = name;
        }
        replies.resp3 = resp3;
        replies.map(7);
        for text in ["server", "nearby", "version", REDIS_VERSION, "proto"] {
            replies.bulk(text);
        }
        replies.count(2 + usize::from(resp3));
        replies.bulk("id");
        replies.count(self.id);
        for text in ["mode", "standalone", "role", "master", "modules"] {
            replies.bulk(text);
        }
        replies.array(0);
        Ok(())
    }

    /// The password is a token. The user name plays no part.
    fn log_in(&mut self, token: &[u8]) -> Result<(), Refusal> {
        let router = self.anonymous.login(Some(&String::from_utf8_lossy(token)));
        self.logged_in = Some(router.map_err(|_| {
            Refusal::coded("WRONGPASS invalid username-password pair or user is disabled.")
        })?);
        Ok(())
    }
}

fn client_name(bytes: &[u8]) -> Result<String, Refusal> {
    if bytes.len() > NAME_BYTES_MAX {
        return Err(Refusal::err(format_args!(
            "a client's name takes at most {NAME_BYTES_MAX} bytes"
        )));
    }
    if !bytes.iter().all(u8::is_ascii_graphic) {
        return Err(Refusal::err(
            "Client names cannot contain spaces, newlines or special characters.",
        ));
    }
    Ok(String::from_utf8_lossy(bytes).into_owned())
}
