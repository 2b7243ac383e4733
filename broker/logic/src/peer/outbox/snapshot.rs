//! Writing a snapshot of last values. It waits in the backlog as an answer does, so it is never shed
//! and later messages come after it. It leaves in short steps, so other clients keep their turns.

use std::borrow::Cow;
use std::time::Instant;

use fims_wire::{Dialect, Frame};
use itertools::Itertools;

use super::{Outbox, write_answer};
use crate::types::{
    Answer, Key, LastValue, Packets, Reason, Settings, Snapshot, Transport, Writer, Written,
};

/// A step ends with this many values, or with the one that takes it past this size.
const STEP_VALUES_MAX: usize = 32;
const STEP_BYTES: usize = 32 * 1024;

/// A client that asks for more without reading them is cut off.
const SNAPSHOTS_MAX: usize = 16;

/// What one step is to do.
struct Step<'a> {
    values: Vec<(&'a Key, &'a LastValue)>,
    /// It has no values, and passes over one that is too large in the reader's dialect.
    skips_one: bool,
    /// Where the step after it begins.
    next: Option<&'a Key>,
}

impl Outbox {
    /// Queues an answer that has a snapshot.
    pub fn push_snapshot(&mut self, answer: Answer) {
        if self.backlog.snapshot_count() >= SNAPSHOTS_MAX {
            self.cut_off_for(Reason::UnreadAnswers);
        } else if !self.is_closed {
            self.backlog.push_answer(answer);
        }
    }

    /// Gives `None` unless last values are next.
    pub(super) fn write_snapshot_step<T: Transport>(
        &mut self,
        (writer, transport): (&mut impl Writer<T>, &T),
        settings: &Settings,
        now: Instant,
    ) -> Option<Written> {
        let (dialect, gather_bytes_max) =
            (self.dialect, self.gather_bytes_max(transport, settings));
        let (snapshot, end) = self.backlog.next_snapshot()?;
        let Step { values, skips_one, next } = plan(snapshot, dialect, settings.message_bytes_max);
        if snapshot.announced == 0 && !values.is_empty() {
            let ages = values.iter().map(|(_, value)| value.age(now).as_millis()).join(",");
            let notice =
                Frame { body: ages.as_bytes(), ..Frame::parse(end, dialect).unwrap_or_default() };
            if let stop @ Some(_) = write_answer(writer, transport, &Answer::new(notice, dialect)) {
                return Some(Written { packets: 0, stop });
            }
        }
        let (count, charge, written) = if values.is_empty() {
            // A step that only searched has got on too.
            (0, 0, Written { packets: 1, stop: None })
        } else {
            let frames = values.iter().map(|(_, value)| in_dialect(value, dialect)).collect_vec();
            let mut packets = Packets::new(gather_bytes_max);
            frames.iter().all(|frame| packets.push(frame, 1));
            let written = writer.write(transport, &packets);
            let charge = transport.charge_for(written.packets, packets.bytes_in(written.packets));
            (packets.frames_in(written.packets), charge, written)
        };
        let unwritten = &values[count as usize..];
        (snapshot.next, snapshot.announced) =
            (unwritten.first().map(|&(key, _)| key).or(next).cloned(), unwritten.len());
        let is_last = snapshot.next.is_none();
        self.counts.deliveries += count + u64::from(skips_one);
        if count > 0 {
            self.writing.unread.note(self.counts.written, charge, now);
        }
        if is_last {
            self.writing.unread.end_stretch();
        }
        self.counts.written += count;
        if skips_one {
            self.backlog.push_gap();
            self.counts.shed.oversized += 1;
        }
        Some(written)
    }
}

/// Values whose ages have been sent must be the next frames, so those are planned again as they were.
fn plan(snapshot: &Snapshot, dialect: Dialect, message_bytes_max: usize) -> Step<'_> {
    let Snapshot { selection, values, next, announced, .. } = snapshot;
    let mut step = Step { values: Vec::new(), skips_one: false, next: None };
    let mut bytes = 0;
    let candidates = selection.candidates(values, next.as_deref().unwrap_or_default());
    for (looked_at, (key, value)) in candidates.enumerate() {
        let is_complete = match *announced {
            0 => step.skips_one || bytes >= STEP_BYTES || looked_at == selection.step_max(),
            announced => step.values.len() == announced,
        };
        if is_complete || step.values.len() == STEP_VALUES_MAX {
            return Step { next: Some(key), ..step };
        }
        if !selection.hears(key) {
            continue;
        }
        if value.dialect == dialect || value.frame().encoded_len(dialect) <= message_bytes_max {
            bytes += value.bytes().len();
            step.values.push((key, value));
        } else if step.values.is_empty() {
            step.skips_one = true;
        } else {
            return Step { next: Some(key), ..step };
        }
    }
    step
}

fn in_dialect(value: &LastValue, dialect: Dialect) -> Cow<'_, [u8]> {
    if value.dialect == dialect {
        return value.bytes().into();
    }
    let mut bytes = Vec::new();
    value.frame().append_to(&mut bytes, dialect).expect("the fields came out of a frame");
    bytes.into()
}
