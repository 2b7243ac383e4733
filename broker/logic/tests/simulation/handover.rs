//! What this broker writes in each version of the hand-over, and what it refuses to.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use fims_broker_logic::handover::{self, Export, Import, Sink};
use fims_broker_logic::record::{Hello, Record, Version};
use fims_broker_logic::{Bus, Credentials, Received, Settings, Worker};
use fims_wire::extension::Features;
use fims_wire::{Dialect, Frame};

use crate::driver::{FakeSocket, FakeWriter, Wire};

/// All that the first release sent in one takeover.
const VERSION_1: &[u8] = include_bytes!("../sockets/takeover/version-1.bin");

/// Each record as it would cross the channel, with its raw bytes, and whether a socket goes with it.
#[derive(Default)]
struct Lines(Vec<(String, bool)>);

impl Sink<FakeSocket> for Lines {
    fn put(
        &mut self,
        record: Record,
        raw: &[&[u8]],
        socket: Option<&FakeSocket>,
    ) -> std::io::Result<()> {
        let bytes = [serde_json::to_vec(&record)?, b"\n".into(), raw.concat()].concat();
        self.0.push((bytes.escape_ascii().to_string(), socket.is_some()));
        Ok(())
    }
}

fn socket() -> FakeSocket {
    FakeSocket::open(&Rc::new(RefCell::new(Wire { capacity: 100, ..Wire::default() })))
}

#[expect(clippy::arc_with_non_send_sync, reason = "one thread plays every worker")]
fn bus() -> Arc<Bus<FakeSocket>> {
    Arc::new(Bus::new(Settings { workers: 2, ..Settings::default() }))
}

/// Takes the next record, its raw bytes, and all its bytes as they were written.
fn next_record<'a>(stream: &mut &'a [u8]) -> (Record, &'a [u8], &'a [u8]) {
    let line = stream.iter().position(|&byte| byte == b'\n').unwrap() + 1;
    let record: Record = serde_json::from_slice(&stream[..line]).unwrap();
    let whole = stream.split_off(..line + record.raw_bytes() as usize).unwrap();
    (record, &whole[line..], whole)
}

/// Imports the next round, and gives it as it was written.
fn import_round(stream: &mut &[u8], import: &mut Import<FakeSocket>, now: Instant) -> Lines {
    let mut lines = Lines::default();
    while !import.is_complete() {
        let (record, raw, whole) = next_record(stream);
        lines.0.push((whole.escape_ascii().to_string(), matches!(record, Record::Opened { .. })));
        if matches!(record, Record::Copied) {
            break;
        }
        import.apply(record, raw, Some(socket()), now).unwrap();
    }
    lines
}

#[test]
fn version_1_is_written_byte_for_byte_as_the_first_release_wrote_it() {
    let (bus, now, mut stream) = (bus(), Instant::now(), VERSION_1);
    let (offer, _, whole) = next_record(&mut stream);
    assert_eq!(serde_json::to_vec(&offer).unwrap(), whole.trim_ascii_end());

    bus.lifecycle.pause();
    let mut import = Import::new(Version::ONE, bus.clone());
    let mut export = Export::new(Version::ONE, &bus).unwrap();
    let (recorded, mut written) = (import_round(&mut stream, &mut import, now), Lines::default());
    export.copy(&bus, now, &mut written).unwrap();
    assert_eq!(written.0, recorded.0);

    let (mut recorded, mut written) =
        (import_round(&mut stream, &mut import, now), Lines::default());
    import.commit();
    assert!(export.pause(&bus).unwrap());
    for index in 0..2 {
        Worker::new(bus.clone(), index, now).handle_wake(&mut FakeWriter::reliable());
    }
    assert!(handover::is_at_rest(&bus));
    export.finish(&bus, now, &mut written).unwrap();
    // Connections are described in the order in which their workers parked them.
    let is_connection = |(line, _): &(String, bool)| line.starts_with(r#"{\"connection"#);
    for lines in [&mut written.0, &mut recorded.0] {
        lines.chunk_by_mut(|a, b| is_connection(a) && is_connection(b)).for_each(<[_]>::sort);
    }
    assert_eq!(written.0, recorded.0);
    assert_eq!(serde_json::to_vec(&Record::Commit).unwrap(), stream.trim_ascii_end());
}

#[test]
fn the_records_that_the_recording_lacks_are_as_the_first_release_wrote_them() {
    let hello = Record::Hello(Hello { versions: vec![1], supervisor: None });
    let refused = Record::Refused { why: "no".into() };
    assert_eq!(
        serde_json::to_string(&[hello, Record::Copy, Record::Pause, Record::Ready, refused])
            .unwrap(),
        r#"[{"hello":{"versions":[1],"supervisor":null}},"copy","pause","ready",{"refused":{"why":"no"}}]"#
    );
}

#[test]
fn what_version_2_adds_is_read_and_written_in_one_way() {
    let shed = r#""shed":{"backlog_full":1,"total_backlog_full":2,"oversized":3,"disconnected":4,"shutdown":5,"too_old":[6,7]}"#;
    let output = format!(
        r#""output":{{"features":"gap","position":0,"next_number":3,"is_stalled":false,"is_closed":false,"cut_off":null,"outbound":{{"deliveries":31,"written":0,"queued":3,"queued_bytes":9,{shed}}},"is_lagging":true,"progress":{{"written":0,"unread_bytes":768,"age_ms":20}}}}"#
    );
    let inbound = r#""inbound":{"received":0,"routed":0,"unrouted":0,"control":0,"malformed":0,"denied":0,"control_denied":0,"bytes":0}"#;
    for line in [
        r#"{"queued":{"id":1,"frames":[[0,"pub",{"own":[30,1500]}],[1,"command",{"shared":[40,9]}],[2,"lossless",{"again":0}]]}}"#,
        r#"{"kept":{"id":1,"range":{"start":2,"end":9},"numbers":[2,5]}}"#,
        r#"{"answer":{"id":1,"before":3,"grants":"","size":20,"has_allowance":true}}"#,
        &format!(
            r#"{{"connection":{{"id":1,"stage":"open","name":"a","age_ms":1,"worker":0,"has_sent_frame":true,"dialect":"long","features":"gap","asked":null,"hold":null,{inbound},{output}}}}}"#
        ),
    ] {
        let record: Record = serde_json::from_str(line).unwrap();
        assert!(Version::TWO.has(&record) && !Version::ONE.has(&record), "{line}");
        assert_eq!(serde_json::to_string(&Version::TWO.fit(record)).unwrap(), line);
    }
}

#[test]
fn a_later_release_may_offer_more_versions_and_say_more_in_its_hello() {
    let line = r#"{"hello":{"versions":[99,1,98],"supervisor":null,"novelty":true}}"#;
    let Ok(Record::Hello(hello)) = serde_json::from_str(line) else { panic!("it was not read") };
    assert_eq!(Version::agree(&hello.versions), Some(Version::ONE));
}

#[test]
fn a_feature_that_the_version_cannot_carry_is_named_whenever_it_was_granted() {
    let version = Version { features: Version::ONE.features - Features::LOSSLESS, ..Version::ONE };
    let (bus, now, writer) = (bus(), Instant::now(), &mut FakeWriter::reliable());
    let mut worker = Worker::new(bus.clone(), 0, now);
    worker.handle_accepted(writer, socket(), Credentials::default());
    let export = Export::new(version, &bus).unwrap();

    let mut request = Vec::new();
    Frame { method: b"sub+", uri: b"gap,lossless", process_name: b"p", ..Frame::default() }
        .append_to(&mut request, Dialect::Long)
        .unwrap();
    let packets = [&b"\x01\0\0\0\0\0\0\0"[..], b"logger", &request];
    worker.handle_packets(writer, &packets.map(|bytes| Received { key: 0, bytes }));

    let why = "\"logger\" (pid 0) uses lossless, which version 1 of the hand-over cannot carry";
    assert_eq!(Export::new(version, &bus).err().unwrap().to_string(), why);
    assert_eq!(export.pause(&bus).unwrap_err().to_string(), why);
    assert!(!bus.lifecycle.is_paused());
    let mut written = Lines::default();
    assert_eq!(export.finish(&bus, now, &mut written).unwrap_err().to_string(), why);
    assert!(written.0.is_empty());
}
