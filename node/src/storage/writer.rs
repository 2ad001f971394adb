//! The thread that writes the log: one write and one `fdatasync` for all that is waiting.
//!
//! A failed sync stops the log for good. The kernel may have dropped the data and cleared the
//! error, so a second attempt could succeed with nothing on disk.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nearby_proto::fault;

use super::log::Log;
use super::log_state::Work;
use super::metrics::METRICS;
use super::recovery::Recovered;
use super::segment::{HEADER_BYTES, Kind, Position, Segments};
use super::spares::Spares;
use super::{At, StorageError, files};

pub struct Writer {
    segments: Segments,
    spares: Arc<Spares>,
    file: File,
    path: PathBuf,
    file_bytes: u64,
    end: Position,
}

impl Writer {
    /// Makes what recovery read durable, and cuts off an unfinished write.
    pub fn resume(log: &Recovered, spares: Arc<Spares>) -> Result<Writer, StorageError> {
        let segments = log.segments.clone();
        for unused in segments.list()? {
            if unused > log.end.segment {
                fs::remove_file(segments.path(unused)).at(segments.dir())?;
            }
        }
        let path = segments.path(log.end.segment);
        let (file, file_bytes) = open(&path)?;
        let writer = Writer {
            segments,
            spares,
            file,
            path,
            file_bytes,
            end: log.end,
        };
        // After a failed sync, the page cache can show a frame that it will never write again.
        let mut last_frame = vec![0; (log.end.offset - log.last_frame.offset) as usize];
        let offset = log.last_frame.offset.into();
        let read = writer.file.read_exact_at(&mut last_frame, offset);
        read.at(&writer.path)?;
        writer.write(log.last_frame, &last_frame)?;
        writer.sync()?;
        writer.mark(Kind::Seal)?;
        Ok(writer)
    }

    pub fn run(mut self, log: &Log) {
        while let Some(mut work) = log.next_work() {
            if let Err(error) = self.write_frames(&mut work) {
                return log.fail(&error);
            }
            // First, so that the next sync runs while this one's writers are being answered.
            log.end_round(self.end);
            // Newest first: a group's newest callback covers its older ones, which then wake nobody.
            for append in work.appends.into_iter().rev() {
                append.io_completed(Ok(()));
            }
            for flush in work.flushes {
                flush.send(()).ok();
            }
            if let Some(segment) = work.keep_from {
                self.spares.release_before(segment);
            }
        }
        if let Err(error) = self.sync() {
            log.fail(&error);
        }
    }

    fn write_frames(&mut self, work: &mut Work) -> Result<(), StorageError> {
        if work.frames.is_empty() && work.sync_seal {
            self.sync()?;
        }
        for (at, frame) in &mut work.frames {
            if at.segment != self.end.segment {
                self.roll()?;
            }
            assert_eq!(*at, self.end, "frames follow one another");
            let (header, body) = frame.split_at_mut(HEADER_BYTES);
            header.copy_from_slice(&self.segments.header(*at, Kind::Frame, body));
            self.reserve(at.plus(frame.len() + HEADER_BYTES).offset.into())?;
            self.write(*at, frame)?;
            let timer = METRICS.fsync_seconds.start_timer();
            self.sync()?;
            timer.observe_duration();
            METRICS.written_bytes.inc_by(frame.len() as u64);
            self.end = at.plus(frame.len());
            self.mark(Kind::Seal)?;
        }
        Ok(())
    }

    fn roll(&mut self) -> Result<(), StorageError> {
        let next = self.end.segment + 1;
        let path = self.segments.path(next);
        files::rename(&self.spares.take()?, &path)?;
        fault::crash_point("segment-rolled");
        self.mark(Kind::End)?;
        self.sync()?;
        (self.file, self.file_bytes) = open(&path)?;
        self.path = path;
        self.end = Position::start_of(next);
        Ok(())
    }

    /// Stretches a new log's first segment, or one that a large entry overflows.
    fn reserve(&mut self, bytes: u64) -> Result<(), StorageError> {
        if bytes > self.file_bytes {
            let bytes = bytes.max(self.spares.segment_bytes());
            (self.spares).with_room(|| files::grow(&self.file, &self.path, bytes))?;
            self.file.sync_all().at(&self.path)?;
            self.file_bytes = bytes;
        }
        Ok(())
    }

    fn mark(&self, kind: Kind) -> Result<(), StorageError> {
        self.write(self.end, &self.segments.header(self.end, kind, &[]))
    }

    /// Overwriting can need room too, on a file system that copies on write.
    fn write(&self, at: Position, bytes: &[u8]) -> Result<(), StorageError> {
        let offset = at.offset.into();
        (self.spares).with_room(|| self.file.write_all_at(bytes, offset).at(&self.path))
    }

    fn sync(&self) -> Result<(), StorageError> {
        if fault::planted("no-fsync") {
            return Ok(());
        }
        self.file.sync_data().at(&self.path)
    }
}

fn open(path: &Path) -> Result<(File, u64), StorageError> {
    let file = File::options().read(true).write(true).open(path).at(path)?;
    let bytes = file.metadata().at(path)?.len();
    Ok((file, bytes))
}
