//! The bytes of the log's files.
//!
//! ```text
//! segment = frame* (seal | end) leftovers
//! frame   = header record*                  what one write added
//! header  = "nby" kind:u8 length:u32 crc(records):u32 crc(node id, position, the above):u32
//! record  = length:u32 crc:u32 postcard
//! ```
//!
//! A header is written only when everything before it is on disk, so a valid header is a witness:
//! a bad frame with one anywhere after it was complete once, and has been damaged since. A seal
//! is the witness for the last frame, and the next frame overwrites it. Because a header's
//! checksum covers its position, whatever a recycled file held before is never valid.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::group_log::Record;
use super::types::encode_into;
use super::{At, StorageError, files};

pub const HEADER_BYTES: usize = 16;
const RECORD_PREFIX_BYTES: usize = 8;
const MAGIC: &[u8] = b"nby";

/// A place in the log. Later places compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub segment: u32,
    pub offset: u32,
}

impl Position {
    pub fn start_of(segment: u32) -> Position {
        Position { segment, offset: 0 }
    }

    pub fn plus(self, bytes: usize) -> Position {
        let offset = u32::try_from(self.offset as usize + bytes).expect("a segment under 4 GiB");
        Position { offset, ..self }
    }
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Kind {
    Frame = b'F',
    /// The log ends here for now.
    Seal = b'S',
    /// The log goes on in the next segment, which exists.
    End = b'E',
}

pub struct Header {
    pub kind: Kind,
    pub body_bytes: usize,
    pub body_crc: u32,
}

/// The segment files of one node's log.
#[derive(Clone)]
pub struct Segments {
    dir: PathBuf,
    node_id: u64,
}

impl Segments {
    pub fn new(dir: PathBuf, node_id: u64) -> Segments {
        Segments { dir, node_id }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn path(&self, segment: u32) -> PathBuf {
        self.dir.join(format!("{segment:010}.log"))
    }

    /// The numbers of the segments on disk, in order.
    pub fn list(&self) -> Result<Vec<u32>, StorageError> {
        let names = files::list(&self.dir)?.into_iter();
        let mut numbers: Vec<u32> = names
            .filter_map(|(name, _)| name.strip_suffix(".log")?.parse().ok())
            .collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Starts the log with an empty frame, so that a log with no valid frame is always damaged.
    pub fn create_first(&self) -> Result<(), StorageError> {
        let start = Position::start_of(1);
        let frame = self.header(start, Kind::Frame, &[]);
        let seal = self.header(start.plus(HEADER_BYTES), Kind::Seal, &[]);
        files::write(&self.path(start.segment), &[frame, seal].concat())?;
        files::sync(&self.dir)
    }

    pub fn header(&self, at: Position, kind: Kind, body: &[u8]) -> [u8; HEADER_BYTES] {
        let mut header = [0; HEADER_BYTES];
        header[..3].copy_from_slice(MAGIC);
        header[3] = kind as u8;
        header[4..8].copy_from_slice(&(body.len() as u32).to_le_bytes());
        header[8..12].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
        let crc = self.header_crc(at, &header);
        header[12..].copy_from_slice(&crc.to_le_bytes());
        header
    }

    fn header_crc(&self, at: Position, header: &[u8]) -> u32 {
        let mut crc = crc32fast::Hasher::new();
        crc.update(&self.node_id.to_le_bytes());
        crc.update(&at.segment.to_le_bytes());
        crc.update(&at.offset.to_le_bytes());
        crc.update(&header[..12]);
        crc.finalize()
    }

    /// The valid header at `at`, given the whole content of that segment.
    pub fn parse_header(&self, content: &[u8], at: Position) -> Option<Header> {
        let header = content.get(at.offset as usize..)?.get(..HEADER_BYTES)?;
        let kinds = [Kind::Frame, Kind::Seal, Kind::End];
        let kind = kinds.into_iter().find(|kind| *kind as u8 == header[3])?;
        (word(header, 12) == self.header_crc(at, header)).then(|| Header {
            kind,
            body_bytes: word(header, 4) as usize,
            body_crc: word(header, 8),
        })
    }

    /// Whether a valid header starts at or after `from`.
    pub fn has_witness(&self, content: &[u8], from: Position) -> bool {
        let rest = content.get(from.offset as usize..).unwrap_or_default();
        memchr::memmem::find_iter(rest, MAGIC)
            .any(|found| self.parse_header(content, from.plus(found)).is_some())
    }

    /// Reads and checks the record at `at` of an open segment.
    pub fn read_record(&self, file: &File, at: Position) -> Result<Record, StorageError> {
        /// Most records fit, and so take one read.
        const FIRST_READ_BYTES: usize = 1024;
        const RECORD_BYTES_MAX: usize = 256 << 20;
        let path = || self.path(at.segment);
        let offset = u64::from(at.offset);
        let mut bytes = vec![0; FIRST_READ_BYTES];
        let read = match file.read_at(&mut bytes, offset) {
            Ok(read) => read,
            error => error.at(&path())?,
        };
        let whole = RECORD_PREFIX_BYTES + word(&bytes, 0) as usize;
        if (read + 1..RECORD_BYTES_MAX).contains(&whole) {
            bytes.resize(whole, 0);
            let rest = file.read_exact_at(&mut bytes[read..], offset + read as u64);
            rest.at(&path())?;
        }
        let record = parse_record(&bytes).map(|(record, _)| record);
        record.ok_or_else(|| {
            StorageError::damaged(&path(), format!("bad record at byte {}", at.offset))
        })
    }
}

pub fn push_record(frame: &mut Vec<u8>, record: &Record) {
    let start = frame.len();
    frame.extend_from_slice(&[0; RECORD_PREFIX_BYTES]);
    encode_into(frame, record);
    let (prefix, body) = frame[start..].split_at_mut(RECORD_PREFIX_BYTES);
    prefix[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
    prefix[4..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
}

/// The valid record that `bytes` start with, and its size.
pub fn parse_record(bytes: &[u8]) -> Option<(Record, usize)> {
    let (prefix, rest) = bytes.split_at_checked(RECORD_PREFIX_BYTES)?;
    let body = rest.get(..word(prefix, 0) as usize)?;
    if crc32fast::hash(body) != word(prefix, 4) {
        return None;
    }
    let record = postcard::from_bytes(body).ok()?;
    Some((record, RECORD_PREFIX_BYTES + body.len()))
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes[at..at + 4].try_into().expect("four bytes"))
}
