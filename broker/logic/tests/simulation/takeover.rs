//! Takeovers that begin, advance and fail at any moment of a run.

use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use fims_broker_logic::Placement;
use fims_broker_logic::handover::{self, Export, Import, Sink};
use fims_broker_logic::record::{Hello, Record};
use fims_broker_logic::{Bus, Settings};

use crate::driver::FakeSocket;
use crate::store::Retention;
use crate::world::{Coverage, new_bus};

struct Successor {
    bus: Arc<Bus<FakeSocket>>,
    import: Import<FakeSocket>,
    now: Instant,
}

enum Attempt {
    None,
    Copying(Export, Successor),
    Pausing(Export, Successor),
    Ready(Successor),
}

/// What the world must do next.
#[expect(clippy::large_enum_variant, reason = "it is used as soon as it is made")]
pub enum Consequence {
    Nothing,
    WakeAll,
    /// Start workers on this paused bus, and only then commit.
    Replace(Arc<Bus<FakeSocket>>, Settings, Import<FakeSocket>),
}

pub struct Takeovers {
    rng: Rng,
    settings: Settings,
    retention: Retention,
    attempt: Attempt,
    pub coverage: Coverage,
}

impl Takeovers {
    pub fn new(seed: u64, settings: Settings, retention: Retention) -> Self {
        let events = [
            "takeovers",
            "takeovers undone",
            "carried: drained",
            "carried: kept",
            "carried: shared",
            "carried: closed",
            "carried: answer",
            "carried: hold",
            "carried: lane",
            "carried: descriptor",
            "carried: terms",
            "carried: deadline",
            "carried: ungreeted",
            "carried: last values",
            "carried: snapshot",
        ];
        let coverage = events.into_iter().map(|event| (event, 0)).collect();
        let (rng, attempt) = (Rng::with_seed(!seed), Attempt::None);
        Self { rng, settings, retention, attempt, coverage }
    }

    pub fn step(&mut self, old: &Bus<FakeSocket>, now: Instant) -> Consequence {
        let luck = self.rng.usize(..100);
        let mut consequence = Consequence::Nothing;
        self.attempt = match std::mem::replace(&mut self.attempt, Attempt::None) {
            Attempt::None if luck < 2 => {
                self.settings.workers = self.rng.usize(1..=4);
                self.settings.placement =
                    if self.rng.bool() { Placement::Spread } else { Placement::Adaptive };
                let bus = new_bus(self.settings, self.retention);
                bus.lifecycle.pause();
                let successor = Successor { import: Import::new(bus.clone()), bus, now };
                let hello = Hello {
                    skips_unknown_fields: true,
                    derives_snapshots: true,
                    ..Hello::default()
                };
                Attempt::Copying(Export::new(&hello), successor)
            }
            Attempt::Pausing(..) | Attempt::Ready(_) if luck == 99 => {
                handover::carry_on(old);
                consequence = Consequence::WakeAll;
                *self.coverage.entry("takeovers undone").or_default() += 1;
                Attempt::None
            }
            Attempt::Copying(mut export, mut successor) if luck < 5 => {
                successor.now = now;
                export.copy(old, now, &mut (&mut successor, &mut self.coverage)).unwrap();
                Attempt::Copying(export, successor)
            }
            Attempt::Copying(export, successor) if luck < 8 => {
                consequence = Consequence::WakeAll;
                assert!(old.lifecycle.pause());
                Attempt::Pausing(export, successor)
            }
            Attempt::Pausing(export, mut successor) if handover::is_at_rest(old) => {
                successor.now = now;
                export.finish(old, now, &mut (&mut successor, &mut self.coverage)).unwrap();
                Attempt::Ready(successor)
            }
            // The old workers have had further turns meanwhile, in which they must do nothing.
            Attempt::Ready(Successor { bus, import, .. }) if luck < 10 => {
                assert_eq!(handover::commit(old, || Ok::<(), ()>(())), Some(Ok(())));
                consequence = Consequence::Replace(bus, self.settings, import);
                *self.coverage.entry("takeovers").or_default() += 1;
                Attempt::None
            }
            unchanged => unchanged,
        };
        consequence
    }
}

impl Sink<FakeSocket> for (&mut Successor, &mut Coverage) {
    fn put(
        &mut self,
        record: Record,
        raw: &[&[u8]],
        socket: Option<&FakeSocket>,
    ) -> std::io::Result<()> {
        let (successor, coverage) = self;
        let has_lane = socket.is_some_and(|socket| socket.0.borrow().lane.is_some());
        assert_eq!(record.has_lane(), has_lane);
        let event = match &record {
            _ if record.has_descriptor() => Some("carried: descriptor"),
            Record::Queued { terms, .. } if !terms.is_empty() => Some("carried: terms"),
            Record::Connection(connection) if !connection.deadline.is_empty() => {
                Some("carried: deadline")
            }
            _ if record.has_lane() => Some("carried: lane"),
            Record::Kept { .. } => Some("carried: kept"),
            Record::Queued { frames, .. } if frames.iter().any(|(.., one)| one.size() == 0) => {
                Some("carried: shared")
            }
            Record::Drained { .. } => Some("carried: drained"),
            Record::Closed { .. } => Some("carried: closed"),
            Record::Values { snapshot: None, .. } => Some("carried: last values"),
            Record::Values { .. } => Some("carried: snapshot"),
            Record::Answer { .. } => Some("carried: answer"),
            Record::Connection(connection) if connection.hold.is_some() => Some("carried: hold"),
            Record::Connection(connection) if connection.stage.is_none() => {
                Some("carried: ungreeted")
            }
            _ => None,
        };
        event.into_iter().for_each(|event| *coverage.entry(event).or_default() += 1);
        let record = serde_json::from_slice(&serde_json::to_vec(&record)?)?;
        let socket = socket.map(|socket| FakeSocket::open(&socket.0));
        socket.iter().for_each(|socket| socket.1.set(Record::has_lane(&record)));
        socket.iter().for_each(|socket| socket.2.set(record.has_descriptor()));
        successor
            .import
            .apply(record, &raw.concat(), socket, successor.now)
            .map_err(std::io::Error::other)
    }
}
