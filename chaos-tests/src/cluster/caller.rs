//! Finds which of the harness's processes opened a loopback connection, from Linux's `/proc`.

use std::{collections::HashMap, fs, path::Path};

const SOCKETS: &str = "/proc/net/tcp";
/// The table can skip a row if it changes while it is read.
const TRIES: usize = 3;

pub fn is_supported() -> bool {
    Path::new(SOCKETS).exists()
}

/// The name of the process that holds the socket from one port to the other. It blocks.
pub fn among<T: Copy>(process_ids: &HashMap<T, u32>, from_port: u16, to_port: u16) -> Option<T> {
    let inode = (0..TRIES).find_map(|_| inode(from_port, to_port))?;
    let socket = format!("socket:[{inode}]");
    let holds = |process_id: u32| {
        let files = fs::read_dir(format!("/proc/{process_id}/fd"));
        let mut files = files.into_iter().flatten().flatten();
        files.any(|file| fs::read_link(file.path()).is_ok_and(|to| to == Path::new(&socket)))
    };
    let holder = process_ids.iter().find(|(_, id)| holds(**id));
    holder.map(|(name, _)| *name)
}

fn inode(from_port: u16, to_port: u16) -> Option<String> {
    let table = fs::read_to_string(SOCKETS).ok()?;
    let ends = format!(":{from_port:04X} 0100007F:{to_port:04X} ");
    let row = table[table.find(&ends)?..].lines().next()?;
    row.split_whitespace().nth(8).map(str::to_owned)
}
