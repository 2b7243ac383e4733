//! Reading what was recorded, in constant memory: a file in any of the formats, or a folder of them.

pub mod blocks;
pub mod folder;
mod found;
mod gaps;
pub mod json_lines;
mod lines;
mod listen_text;
mod timeline;
mod window;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use fims_client::Frame;
use fims_tools::note;

use self::blocks::BlockReader;
use self::gaps::Time;
use self::lines::LineReader;
use self::timeline::Timeline;
pub use self::window::Bound;
use self::window::Window;
use crate::time::{Now, shown};

#[derive(Default)]
pub struct Recorded {
    pub method: Vec<u8>,
    pub uri: Vec<u8>,
    pub replyto: Vec<u8>,
    pub process_name: Vec<u8>,
    pub username: Vec<u8>,
    pub body: Vec<u8>,
}

/// What a recording gives its user.
pub enum Entry {
    Message(Recorded),
    /// The recorder's notice of messages that it missed.
    Gap(String),
    /// The recorder's clock was set, and would otherwise have shown this.
    Step(SystemTime),
    /// A sentence on messages that were recorded, and cannot be read.
    Damage(String),
    /// Worth a word, though no whole message is missing for it.
    Remark(String),
}

/// What the reader of one file finds.
enum Item {
    Message(Time, Recorded),
    Gap(SystemTime, String),
    Step {
        was: SystemTime,
        time: SystemTime,
    },
    /// A recorder began here.
    Start(SystemTime),
    /// A block that ends at this time was not wanted.
    Passed(SystemTime),
    /// Why one message cannot be read.
    Damage(String),
    /// Why some number of them cannot.
    Loss(String),
    Remark(String),
}

enum Reader {
    Lines(Box<LineReader>),
    Blocks(BlockReader),
}

pub struct Recording {
    files: Vec<PathBuf>,
    /// How many of them have been begun.
    begun: usize,
    reader: Option<Reader>,
    /// The line, or the block's first byte, of the last item.
    position: u64,
    timeline: Timeline,
    bytes: Option<u64>,
    earlier_files_bytes: u64,
}

impl Recorded {
    pub fn frame(&self) -> Frame<'_> {
        let Self { method, uri, replyto, process_name, username, body } = self;
        Frame { method, uri, replyto, process_name, username, body }
    }
}

impl Recording {
    /// A dash is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        let failed = || format!("cannot read {}", path.display());
        if path == Path::new("-") {
            return Ok(Self::of(vec![path.into()], None));
        }
        let metadata = path.metadata().with_context(failed)?;
        if !metadata.is_dir() {
            return Ok(Self::of(vec![path.into()], metadata.is_file().then_some(metadata.len())));
        }
        let files = folder::recordings(path).with_context(failed)?;
        ensure!(!files.is_empty(), "{} has no file that ends in .fims or .jsonl", path.display());
        let bytes = files.iter().filter_map(|file| file.metadata().ok()).map(|it| it.len()).sum();
        Ok(Self::of(files, Some(bytes)))
    }

    fn of(files: Vec<PathBuf>, bytes: Option<u64>) -> Self {
        let timeline = Timeline::new(Window::default());
        Self { files, begun: 0, reader: None, position: 0, timeline, bytes, earlier_files_bytes: 0 }
    }

    /// Leaves out all before and after. Where it has to choose a day, it says which.
    pub fn between(mut self, from: Option<Bound>, to: Option<Bound>) -> Result<Self> {
        let window = Window::resolve(from, to, || self.span())?;
        if [from, to].iter().flatten().any(|bound| matches!(bound, Bound::TimeOfDay(_))) {
            let end = |time: Option<_>, open: &str| time.map_or(open.into(), |it| shown(it, true));
            let (from, to) = (end(window.from, "the start"), end(window.to, "the end"));
            note(format_args!("fims: reading from {from} to {to}"));
        }
        self.timeline = Timeline::new(window);
        Ok(self)
    }

    /// A pipe has no size.
    pub fn bytes(&self) -> Option<u64> {
        self.bytes
    }

    pub fn bytes_read(&self) -> u64 {
        self.earlier_files_bytes
            + match &self.reader {
                Some(Reader::Lines(lines)) => lines.bytes_read,
                Some(Reader::Blocks(blocks)) => blocks.bytes_read,
                None => 0,
            }
    }

    pub fn file_count(&self) -> usize {
        self.files.len()
    }

    /// The moment of the last entry or, after all of them, of the end.
    pub fn now(&self) -> Now {
        self.timeline.now
    }

    /// Where the last entry stands.
    pub fn place(&self) -> String {
        let file = self.files[self.begun.saturating_sub(1)].display();
        match self.reader {
            Some(Reader::Lines(_)) if self.files.len() == 1 => format!("line {}", self.position),
            Some(Reader::Lines(_)) => format!("{file}, line {}", self.position),
            Some(Reader::Blocks(_)) => format!("{file}, byte {}", self.position),
            None => file.to_string(),
        }
    }

    pub fn next(&mut self) -> Result<Option<Entry>> {
        loop {
            if let Some(entry) = self.timeline.pop() {
                return Ok(Some(entry));
            }
            match self.next_item()? {
                Some(item) => self.timeline.push(item),
                None => return Ok(self.timeline.end()),
            }
        }
    }

    fn next_item(&mut self) -> Result<Option<Item>> {
        loop {
            let found = match &mut self.reader {
                Some(Reader::Lines(lines)) => lines.next(),
                Some(Reader::Blocks(blocks)) => blocks.next(|span| self.timeline.may_pass(span)),
                None => Ok(None),
            };
            let failed = |file: &Path| format!("cannot read {}", file.display());
            if let Some((position, item)) =
                found.with_context(|| failed(&self.files[self.begun - 1]))?
            {
                self.position = position;
                return Ok(Some(item));
            }
            let Some(file) = self.files.get(self.begun) else { return Ok(None) };
            let previous = self.files[..self.begun].last();
            (self.earlier_files_bytes, self.position) = (self.bytes_read(), 0);
            self.begun += 1;
            self.reader = None;
            match open(file) {
                // A running black box removes its oldest.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    return Ok(Some(Item::Loss("the file has been removed meanwhile".into())));
                }
                input => {
                    let reader = input.map_err(Into::into).and_then(|it| self.reader_of(file, it));
                    self.reader = Some(reader.with_context(|| failed(file))?);
                }
            }
            if let Some((before, number)) =
                previous.and_then(|it| folder::number(it)).zip(folder::number(file))
                && number.saturating_sub(before) > 1
            {
                return Ok(Some(Item::Loss("the file before this one is missing".into())));
            }
        }
    }

    fn reader_of(&self, path: &Path, input: File) -> Result<Reader> {
        let (mut input, is_pipe) = (BufReader::new(input), self.bytes.is_none());
        // The name still tells when the first bytes are damaged.
        Ok(if folder::number(path).is_some() || blocks::is_start(input.fill_buf()?) {
            Reader::Blocks(BlockReader::new(input, is_pipe))
        } else {
            Reader::Lines(LineReader::new(input, is_pipe)?.into())
        })
    }

    /// Its first and last times.
    fn span(&self) -> Result<[SystemTime; 2]> {
        ensure!(
            self.bytes.is_some(),
            "a pipe cannot be read twice, so give the time with its date"
        );
        let time = |file: &PathBuf, wants_last: bool| {
            let mut part = Self::of(vec![file.clone()], self.bytes);
            part.timeline = Timeline::new(Window::nothing());
            while (wants_last || part.timeline.last_time().is_none())
                && let Some(item) = part.next_item()?
            {
                part.timeline.push(item);
            }
            anyhow::Ok(part.timeline.last_time())
        };
        let first = self.files.iter().find_map(|file| time(file, false).transpose());
        let last = self.files.iter().rev().find_map(|file| time(file, true).transpose());
        let (first, last) = first.zip(last).context("there is no message in the recording")?;
        Ok([first?, last?])
    }
}

fn open(path: &Path) -> io::Result<File> {
    match path == Path::new("-") {
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => File::open(path),
    }
}
