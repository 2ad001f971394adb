//! Finds which of the harness's processes opened a loopback connection. Linux only.
//!
//! The kernel is asked for that one socket (see `sock_diag(7)`). Reading all of `/proc/net/tcp`
//! takes so long that connections time out, come again, and bury the machine.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Read, Write},
    net::{Ipv4Addr, TcpListener},
    os::fd::FromRawFd,
    path::PathBuf,
};

const AF_NETLINK: i32 = 16;
const NETLINK_SOCK_DIAG: i32 = 4;
const SOCK_CLOEXEC: i32 = 0o2_000_000;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const REQUEST_BYTES: u32 = 72;
/// Where `idiag_inode` is in the reply. The reply that tells of an error has another type.
const INODE_AT: usize = 84;

/// Tries it out on a socket of its own.
pub fn check_supported() -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    let stream = std::net::TcpStream::connect(address)?;
    inode(stream.local_addr()?.port(), address.port()).map(drop)
}

/// The name of the process that holds the socket from one port to the other.
pub fn among<T: Copy>(process_ids: &HashMap<T, u32>, from_port: u16, to_port: u16) -> Option<T> {
    let socket = PathBuf::from(format!("socket:[{}]", inode(from_port, to_port).ok()?));
    let holds = |process_id: u32| {
        let files = fs::read_dir(format!("/proc/{process_id}/fd"));
        let mut files = files.into_iter().flatten().flatten();
        files.any(|file| fs::read_link(file.path()).is_ok_and(|to| to == socket))
    };
    let holder = process_ids.iter().find(|(_, id)| holds(**id));
    holder.map(|(name, _)| *name)
}

fn inode(from_port: u16, to_port: u16) -> io::Result<u32> {
    let loopback = [&Ipv4Addr::LOCALHOST.octets()[..], &[0; 12]].concat();
    let request: [&[u8]; _] = [
        // nlmsghdr
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &[0; 8],
        // inet_diag_req_v2: TCP in any state, these ends, any interface, no cookie
        &[libc::AF_INET as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &[0xff; 4],
        &from_port.to_be_bytes(),
        &to_port.to_be_bytes(),
        &loopback,
        &loopback,
        &[0; 4],
        &[0xff; 8],
    ];
    // SAFETY: `socket` takes no pointer, and nothing else owns the descriptor that it returns.
    let mut kernel = unsafe {
        match libc::socket(
            AF_NETLINK,
            libc::SOCK_DGRAM | SOCK_CLOEXEC,
            NETLINK_SOCK_DIAG,
        ) {
            -1 => return Err(io::Error::last_os_error()),
            descriptor => File::from_raw_fd(descriptor),
        }
    };
    kernel.write_all(&request.concat())?;
    let mut reply = [0; 1024];
    let length = kernel.read(&mut reply)?;
    let found = reply[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes();
    let rest = reply[..length].get(INODE_AT..).filter(|_| found);
    let inode = rest
        .and_then(<[u8]>::first_chunk)
        .ok_or(io::ErrorKind::NotFound)?;
    Ok(u32::from_ne_bytes(*inode))
}
