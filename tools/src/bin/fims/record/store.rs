//! A black box's folder: which file a block goes into, and which files make room for it.
//!
//! Its own files never fill the disk, since it keeps within nine tenths of the most room that it has
//! seen. When another program fills the disk it removes nothing for that, or a runaway log would
//! take the whole history with it.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use anyhow::bail;
use bytesize::ByteSize;
use fims_tools::note;
use rustix::fs::{Access, access, statvfs};

use crate::recording::folder;
use crate::time::Now;

/// What a file takes of the disk is a multiple of this.
const PAGE_BYTES: u64 = 4096;

/// How long the kernel may keep a block from the disk, where a power cut would take it.
const SYNC_INTERVAL: Duration = Duration::from_secs(2);

pub struct Limits {
    pub total_bytes: u64,
    pub file_bytes: u64,
    pub file_time: Duration,
}

pub struct Store {
    folder: PathBuf,
    _lock: File,
    limits: Limits,
    /// The most that the disk has had for it.
    room_bytes: u64,
    /// The finished files with their sizes, the oldest first, and the sum of those.
    files: VecDeque<(PathBuf, u64)>,
    files_bytes: u64,
    last_number: u64,
    current: Option<Current>,
    unsynced: Sender<PathBuf>,
}

struct Current {
    file: File,
    path: PathBuf,
    bytes: u64,
    begun: Duration,
}

impl Store {
    pub fn open(folder: &Path, limits: Limits) -> anyhow::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        access(folder, Access::WRITE_OK).map_err(io::Error::from)?;
        let lock = File::open(folder)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another recorder is using it"),
            outcome => outcome?,
        }
        let (unsynced, paths) = channel();
        std::thread::Builder::new().spawn(move || sync_files(&paths))?;
        let (files, current) = (VecDeque::new(), None);
        let [room_bytes, files_bytes, last_number] = [0; 3];
        let (folder, _lock) = (folder.into(), lock);
        let mut store = Self {
            folder,
            _lock,
            limits,
            room_bytes,
            files,
            files_bytes,
            last_number,
            current,
            unsynced,
        };
        store.survey()?;
        if store.room_bytes < store.limits.total_bytes {
            let (room, wanted) = (ByteSize(store.room_bytes), ByteSize(store.limits.total_bytes));
            note(format_args!("fims: the disk has no room for {wanted}, so {room} is kept"));
        }
        Ok(store)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Stores all of the bytes, or none.
    pub fn append(&mut self, now: Now, bytes: &[u8]) -> io::Result<()> {
        let length = bytes.len() as u64;
        let mut current = match self.current.take() {
            Some(current) if self.may_go_on(&current, now, length) => current,
            _ => self.begin_file(now)?,
        };
        let outcome = self
            .make_room((current.bytes + length).next_multiple_of(PAGE_BYTES))
            .and_then(|()| current.file.write_all_at(bytes, current.bytes));
        if outcome.is_ok() {
            current.bytes += length;
            let _ = self.unsynced.send(current.path.clone());
        } else {
            let _ = current.file.set_len(current.bytes);
        }
        // After a failure the fault may be this file's, so one that has blocks is finished.
        self.current = (outcome.is_ok() || current.bytes == 0).then_some(current);
        outcome
    }

    pub fn sync(&self) -> io::Result<()> {
        self.current.iter().try_for_each(|current| current.file.sync_all())
    }

    fn total_bytes_max(&self) -> u64 {
        self.limits.total_bytes.min(self.room_bytes)
    }

    fn may_go_on(&self, current: &Current, now: Now, more_bytes: u64) -> bool {
        let bytes_max = self.limits.file_bytes.min(self.total_bytes_max() / 8);
        let is_young = now.elapsed.saturating_sub(current.begun) < self.limits.file_time;
        // Someone may have removed it.
        current.file.metadata().is_ok_and(|it| it.nlink() > 0)
            && (current.bytes == 0 || is_young && current.bytes + more_bytes <= bytes_max)
    }

    fn begin_file(&mut self, now: Now) -> io::Result<Current> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        self.survey()?;
        let path = self.folder.join(folder::name(self.last_number.saturating_add(1), now.time));
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        self.last_number = self.last_number.saturating_add(1);
        Ok(Current { file, path, bytes: 0, begun: now.elapsed })
    }

    /// Files with other names are not its own, and are neither counted nor removed.
    fn survey(&mut self) -> io::Result<()> {
        self.files.clear();
        for path in folder::with_extension(&self.folder, "fims")? {
            if let Some((number, metadata)) = folder::number(&path).zip(path.metadata().ok()) {
                self.last_number = self.last_number.max(number);
                self.files.push_back((path, metadata.len().max(1).next_multiple_of(PAGE_BYTES)));
            }
        }
        self.files_bytes = self.files.iter().map(|(_, bytes)| bytes).sum();
        let disk = statvfs(&self.folder)?;
        let free_bytes = disk.f_bavail.saturating_mul(disk.f_frsize);
        // Some file systems state no size.
        let room =
            if disk.f_blocks == 0 { u64::MAX } else { free_bytes.saturating_add(self.files_bytes) };
        self.room_bytes = self.room_bytes.max(room / 10 * 9);
        Ok(())
    }

    fn make_room(&mut self, current_bytes: u64) -> io::Result<()> {
        while self.files_bytes + current_bytes > self.total_bytes_max()
            && let Some((path, bytes)) = self.files.front()
        {
            match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => self.files_bytes -= bytes,
            }
            self.files.pop_front();
        }
        Ok(())
    }
}

/// A sync can take seconds, so it has a thread of its own.
fn sync_files(paths: &Receiver<PathBuf>) {
    while let Ok(first) = paths.recv() {
        std::thread::sleep(SYNC_INTERVAL);
        for path in paths.try_iter().chain([first]).collect::<BTreeSet<_>>() {
            if let Ok(Err(error)) = File::open(&path).map(|file| file.sync_data()) {
                note(format_args!("fims: {} may not be on the disk: {error}", path.display()));
            }
        }
    }
}
