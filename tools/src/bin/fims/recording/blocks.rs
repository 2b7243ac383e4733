//! The black box's format, version 2, which docs/operations.md describes.
//!
//! Each block stands alone, so damage costs only the blocks that it touches. A block's header has
//! its times, so a reader passes over what it does not want without unpacking it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use fims_client::Frame;
use fims_wire::{Dialect, MESSAGE_BYTES_MAX};
use zstd::bulk::Compressor;
use zstd::stream::raw::CParameter;

use super::{Item, Recorded, Time};

/// To zstd, a header is a skippable frame of 32 bytes.
const SIGNATURE: &[u8; 12] = b"\x50\x2a\x4d\x18\x20\0\0\0fims";
const HEADER_BYTES: usize = 40;
const VERSION: u32 = 2;

/// A block is full with this much, before it is packed.
const FULL_BYTES: usize = 1 << 20;

/// No block is larger, packed or not.
pub const BLOCK_BYTES_MAX: usize = 2 << 20;
const _: () = assert!(FULL_BYTES + MESSAGE_BYTES_MAX + (64 << 10) < BLOCK_BYTES_MAX);

/// The end of the year 9998.
const MICROSECONDS_MAX: u64 = 253_370_764_800_000_000;

const MESSAGE: u8 = 0;
const GAP: u8 = 1;
const STEP: u8 = 2;
const START: u8 = 3;

#[derive(Default)]
pub struct Block {
    records: Vec<u8>,
    /// The earliest and the latest time.
    span: Option<[SystemTime; 2]>,
    pub messages: u64,
}

pub struct Packer(Compressor<'static>, Vec<u8>);

struct Header {
    version: u32,
    packed_bytes: usize,
    span: [SystemTime; 2],
}

pub struct BlockReader {
    input: BufReader<File>,
    is_pipe: bool,
    pub bytes_read: u64,
    /// The present block's first byte, and what is left of it.
    start: u64,
    items: VecDeque<Item>,
    /// The next block's header, if that had to be searched for.
    found: Option<Header>,
}

impl Block {
    pub fn is_full(&self) -> bool {
        self.records.len() >= FULL_BYTES
    }

    pub fn add_message(&mut self, time: SystemTime, frame: &Frame<'_>) -> Result<()> {
        let bytes = frame.encoded_len(Dialect::Long);
        ensure!(bytes <= MESSAGE_BYTES_MAX, "a message of {bytes} bytes is larger than any can be");
        frame.header(Dialect::Long)?;
        self.add(MESSAGE, time, frame);
        self.messages += 1;
        Ok(())
    }

    pub fn add_gap(&mut self, time: SystemTime, notice: &str) {
        let body = &notice.as_bytes()[..notice.len().min(4096)];
        self.add(GAP, time, &Frame { body, ..Frame::default() });
    }

    pub fn add_step(&mut self, was: SystemTime, time: SystemTime) {
        self.add(STEP, time, &Frame { body: &encode_time(was), ..Frame::default() });
    }

    pub fn add_start(&mut self, time: SystemTime) {
        self.add(START, time, &Frame::default());
    }

    fn add(&mut self, kind: u8, time: SystemTime, frame: &Frame<'_>) {
        let [earliest, latest] = self.span.unwrap_or([time; 2]);
        self.span = Some([earliest.min(time), latest.max(time)]);
        self.records.push(kind);
        self.records.extend(encode_time(time));
        frame.append_to(&mut self.records, Dialect::Long).expect("its lengths were checked");
    }
}

impl Packer {
    pub fn new() -> io::Result<Self> {
        let mut compressor = Compressor::new(1)?;
        compressor.set_parameter(CParameter::ChecksumFlag(true))?;
        Ok(Self(compressor, Vec::with_capacity(BLOCK_BYTES_MAX)))
    }

    /// Appends the block as it is stored.
    pub fn pack(&mut self, block: &Block, output: &mut Vec<u8>) -> io::Result<()> {
        let (Self(compressor, packed), Some(span)) = (self, block.span) else { return Ok(()) };
        packed.clear();
        compressor.compress_to_buffer(&block.records, packed)?;
        let start = output.len();
        output.extend(SIGNATURE);
        output.extend([VERSION, packed.len() as u32].map(u32::to_le_bytes).as_flattened());
        output.extend(span.map(encode_time).as_flattened());
        output.extend(crc32fast::hash(&output[start..]).to_le_bytes());
        output.extend_from_slice(packed);
        Ok(())
    }
}

impl Header {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let rest = bytes.strip_prefix(SIGNATURE)?;
        let word = |at: usize| Some(u32::from_le_bytes(*rest.get(at..)?.first_chunk()?));
        if word(24)? != crc32fast::hash(&bytes[..HEADER_BYTES - 4]) {
            return None;
        }
        let span = [decode_time(&rest[8..])?, decode_time(&rest[16..])?];
        let packed_bytes = Some(word(4)? as usize).filter(|&bytes| bytes <= BLOCK_BYTES_MAX)?;
        Some(Self { version: word(0)?, packed_bytes, span })
    }
}

pub fn is_start(bytes: &[u8]) -> bool {
    bytes.starts_with(&SIGNATURE[..4])
}

impl BlockReader {
    pub(super) fn new(input: BufReader<File>, is_pipe: bool) -> Self {
        Self { input, is_pipe, bytes_read: 0, start: 0, items: VecDeque::new(), found: None }
    }

    /// With the first byte of its block. `may_pass` is given each block's earliest and latest time.
    pub(super) fn next(
        &mut self,
        may_pass: impl Fn([SystemTime; 2]) -> bool,
    ) -> Result<Option<(u64, Item)>> {
        while self.items.is_empty() {
            let Some(Header { version, packed_bytes, span }) = self.found.take() else {
                self.find_header()?;
                if self.found.is_none() && self.items.is_empty() {
                    return Ok(None);
                }
                continue;
            };
            ensure!(
                version == VERSION,
                "this is version {version} of the format, and this program reads versions 1 and 2"
            );
            self.start = self.bytes_read - HEADER_BYTES as u64;
            let mut packed = Vec::new();
            if !self.is_pipe && may_pass(span) {
                self.input.seek_relative(packed_bytes as i64)?;
                self.bytes_read += packed_bytes as u64;
                self.items.push_back(Item::Passed(span[1]));
            } else if !self.read(packed_bytes, &mut packed)? {
                self.items.push_back(cut_off());
            } else if self.unpack(&packed).is_none() {
                self.items = [Item::Loss("the block is damaged".into())].into();
            }
        }
        Ok(self.items.pop_front().map(|item| (self.start, item)))
    }

    /// Says whether there was that much.
    fn read(&mut self, bytes: usize, output: &mut Vec<u8>) -> io::Result<bool> {
        let read = (&mut self.input).take(bytes as u64).read_to_end(output)?;
        self.bytes_read += read as u64;
        Ok(read == bytes)
    }

    fn find_header(&mut self) -> io::Result<()> {
        self.start = self.bytes_read;
        let mut bytes = Vec::with_capacity(HEADER_BYTES);
        while self.read(HEADER_BYTES - bytes.len(), &mut bytes)? {
            self.found = Header::parse(&bytes);
            if self.found.is_some() {
                break;
            }
            let next = memchr::memchr(SIGNATURE[0], &bytes[1..]).map_or(HEADER_BYTES, |at| at + 1);
            bytes.drain(..next);
        }
        let header_bytes = if self.found.is_some() { HEADER_BYTES } else { 0 };
        match (self.bytes_read - self.start) as usize - header_bytes {
            0 => {}
            ..HEADER_BYTES if self.found.is_none() => self.items.push_back(cut_off()),
            stray => self.items.push_back(Item::Loss(format!("{stray} bytes are no block"))),
        }
        Ok(())
    }

    fn unpack(&mut self, packed: &[u8]) -> Option<()> {
        let records = zstd::bulk::decompress(packed, BLOCK_BYTES_MAX).ok()?;
        let mut rest = &records[..];
        while let Some(&kind) = rest.split_off_first() {
            let time = decode_time(rest.split_off(..8)?)?;
            let frame;
            (frame, rest) = Frame::split_first(rest, Dialect::Long).ok()?;
            let [method, uri, replyto, process_name, username, body] =
                frame.parts(Dialect::Long).map(<[u8]>::to_vec);
            self.items.push_back(match kind {
                MESSAGE => Item::Message(
                    Time::Universal(time),
                    Recorded { method, uri, replyto, process_name, username, body },
                ),
                GAP => Item::Gap(time, String::from_utf8_lossy(&body).into()),
                STEP => Item::Step { was: decode_time(&body)?, time },
                START => Item::Start(time),
                _ => return None,
            });
        }
        Some(())
    }
}

fn cut_off() -> Item {
    Item::Loss("the file's last block is cut off".into())
}

fn encode_time(time: SystemTime) -> [u8; 8] {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    (since.as_micros().min(MICROSECONDS_MAX.into()) as u64).to_le_bytes()
}

fn decode_time(bytes: &[u8]) -> Option<SystemTime> {
    let microseconds = u64::from_le_bytes(*bytes.first_chunk()?);
    let time = || SystemTime::UNIX_EPOCH + Duration::from_micros(microseconds);
    (microseconds <= MICROSECONDS_MAX).then(time)
}
