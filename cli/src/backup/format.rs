//! The backup file: records in checksummed blocks.
//!
//! ```text
//! "NEARBY-BACKUP\n"  version (u16)  block*  empty block
//! block = length (u32)  records (postcard)  checksum (u64)
//! ```
//!
//! Integers are little-endian. Each checksum is an XXH3 seeded with the one before it, so a block
//! that is changed, lost, repeated or moved is noticed, and the last checksum names the whole file.

use std::io::{ErrorKind, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use nearby_proto::model::{Id, Memo, MemoKey, Object};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const MAGIC: &[u8; 14] = b"NEARBY-BACKUP\n";
const VERSION: u16 = 1;
/// A block ends with the record that takes it past this size.
const BLOCK_BYTES: usize = 512 << 10;
const BLOCK_BYTES_MAX: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// When the backup began. The first record.
    Taken {
        at_ms: u64,
    },
    Memo(MemoKey, Memo),
    Object {
        collection: Id,
        object: Object,
    },
    Expiry {
        collection: Id,
        at_ms: u64,
    },
    /// Something that an offline backup may lack, for people to read.
    Caveat(String),
}

pub struct Writer<W> {
    out: W,
    block: Vec<u8>,
    checksum: u64,
}

/// Gives out no record before its block has passed its check.
pub struct Reader<R> {
    input: R,
    offset: usize,
    checksum: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W) -> Result<Self> {
        out.write_all(MAGIC)?;
        out.write_all(&VERSION.to_le_bytes())?;
        Ok(Self {
            out,
            block: Vec::new(),
            checksum: VERSION.into(),
        })
    }

    pub fn add(&mut self, record: &Record) -> Result<()> {
        postcard::to_extend(record, &mut self.block)?;
        if self.block.len() >= BLOCK_BYTES {
            self.end_block()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<W> {
        if !self.block.is_empty() {
            self.end_block()?;
        }
        self.end_block()?;
        Ok(self.out)
    }

    fn end_block(&mut self) -> Result<()> {
        assert!(
            self.block.len() <= BLOCK_BYTES_MAX,
            "a record is over the model's limits"
        );
        self.checksum = xxh3_64_with_seed(&self.block, self.checksum);
        self.out
            .write_all(&(self.block.len() as u32).to_le_bytes())?;
        self.out.write_all(&self.block)?;
        self.out.write_all(&self.checksum.to_le_bytes())?;
        self.block.clear();
        Ok(())
    }
}

impl<R: Read> Reader<R> {
    pub fn new(mut input: R) -> Result<Self> {
        let mut magic = Vec::new();
        input
            .by_ref()
            .take(MAGIC.len() as u64)
            .read_to_end(&mut magic)?;
        ensure!(
            magic == MAGIC,
            "it is not a file that `nearby backup` wrote (`nearby import` reads CSV and GeoJSON)"
        );
        let mut reader = Self {
            input,
            offset: MAGIC.len(),
            checksum: VERSION.into(),
        };
        let version = u16::from_le_bytes(reader.array()?);
        ensure!(
            version == VERSION,
            "it has format version {version}, and this release of nearby reads version {VERSION}"
        );
        Ok(reader)
    }

    /// The next block's records, or `None` at the proper end of the file.
    pub fn block(&mut self) -> Result<Option<Vec<Record>>> {
        let start = self.offset;
        let damage = || format!("it is damaged in the block at byte {start}");
        let length = u32::from_le_bytes(self.array()?) as usize;
        ensure!(length <= BLOCK_BYTES_MAX, damage());
        let mut block = vec![0; length];
        self.fill(&mut block)?;
        self.checksum = xxh3_64_with_seed(&block, self.checksum);
        ensure!(u64::from_le_bytes(self.array()?) == self.checksum, damage());
        if block.is_empty() {
            let is_end = self.input.read(&mut [0])? == 0;
            ensure!(
                is_end,
                "it is damaged: more follows its end at byte {}",
                self.offset
            );
            return Ok(None);
        }
        let (mut records, mut rest) = (Vec::new(), &block[..]);
        while !rest.is_empty() {
            let record;
            (record, rest) = postcard::take_from_bytes(rest).with_context(damage)?;
            records.push(record);
        }
        Ok(Some(records))
    }

    /// A digest of all that has been read.
    pub fn checksum(&self) -> u64 {
        self.checksum
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        match self.input.read_exact(bytes) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                bail!("it is cut off after byte {}", self.offset)
            }
            read => read?,
        }
        self.offset += bytes.len();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use nearby_geo::Point;

    use super::*;

    fn written(objects: u32) -> (Vec<Record>, Vec<u8>) {
        let record = |n: u32| Record::Object {
            collection: "shops".into(),
            object: Object::new(
                n.to_string().into(),
                Point::new(1.5, 2.5).unwrap(),
                n.into(),
            ),
        };
        let records: Vec<_> = (0..objects).map(record).collect();
        let mut writer = Writer::new(Vec::new()).unwrap();
        records
            .iter()
            .for_each(|record| writer.add(record).unwrap());
        (records, writer.finish().unwrap())
    }

    fn read(file: &[u8]) -> Result<Vec<Record>> {
        let mut reader = Reader::new(file)?;
        let mut records = Vec::new();
        while let Some(block) = reader.block()? {
            records.extend(block);
        }
        Ok(records)
    }

    #[test]
    fn any_cut_or_flipped_bit_is_refused() {
        let (records, file) = written(3);
        assert_eq!(read(&file).unwrap(), records);
        for at in 0..file.len() {
            assert!(read(&file[..at]).is_err(), "cut at {at}");
            for bit in 0..8 {
                let mut flipped = file.clone();
                flipped[at] ^= 1 << bit;
                assert!(read(&flipped).is_err(), "bit {bit} of byte {at}");
            }
        }
        assert!(read(&[&file[..], b"\n"].concat()).is_err());
    }

    #[test]
    fn a_lost_block_is_noticed() {
        let (records, mut file) = written(20_000);
        assert_eq!(read(&file).unwrap(), records);
        let length = u32::from_le_bytes(file[16..20].try_into().unwrap()) as usize;
        file.drain(16..16 + 4 + length + 8);
        let error = read(&file).unwrap_err().to_string();
        assert_eq!(error, "it is damaged in the block at byte 16");
    }
}
