//! The format of the hand-over, against a recording of what release 0.1.1 sent.

use fims_broker_logic::record::Record;
use serde_json::{Value, json};

const RECORDING: &[u8] = include_bytes!("version-2.bin");

#[test]
fn all_that_the_release_sent_is_read_and_written_alike_also_with_unknown_fields_at_every_depth() {
    let mut stream = RECORDING;
    while let Some(end) = stream.iter().position(|&byte| byte == b'\n') {
        let line = str::from_utf8(&stream[..end]).unwrap();
        let mut grown: Value = serde_json::from_str(line).unwrap();
        grown.as_object_mut().into_iter().flat_map(|record| record.values_mut()).for_each(grow);
        let records: [Record; 2] =
            [serde_json::from_str(line), serde_json::from_value(grown)].map(Result::unwrap);
        records.iter().for_each(|record| assert_eq!(serde_json::to_string(record).unwrap(), line));
        stream = &stream[end + 1 + records[0].raw_bytes() as usize..];
    }
    assert!(stream.is_empty() && RECORDING.ends_with(b"\"commit\"\n"));
}

/// Leaves lists alone, and the two objects that are no struct of the format's own.
fn grow(fields: &mut Value) {
    let Some(fields) = fields.as_object_mut() else { return };
    let structs = fields.iter_mut().filter(|(key, _)| !["disconnects", "range"].contains(&&***key));
    structs.for_each(|(_, inner)| grow(inner));
    fields.insert("novelty".into(), json!({"of": ["any", "shape"]}));
}

#[test]
fn absent_fields_have_their_defaults() {
    let read = |record| serde_json::from_value::<Record>(record).unwrap();
    assert!(!read(json!({"opened": {"id": 1, "pid": 2, "uid": 3, "gid": 4}})).has_lane());
    let Record::Connection(state) =
        read(json!({"connection": {"id": 1, "output": {"position": 2}}}))
    else {
        panic!()
    };
    assert_eq!(
        (state.id, state.age_ms, state.output.position, state.output.is_lagging),
        (1, 0, 2, false)
    );
    assert!(matches!(read(json!({"hello": {}})), Record::Hello(it) if !it.skips_unknown_fields));
    assert!(matches!(read(json!({"offer": {}})), Record::Offer(it) if it.safeguards.is_none()));
    assert!(matches!(read(json!({"totals": {}})), Record::Totals(it) if it.unheard.is_empty()));
}
