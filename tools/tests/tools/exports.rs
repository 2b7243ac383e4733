//! `fims export`.

use std::fs;
use std::path::Path;

use crate::*;

/// Prints each message in the order of the index, and checks the file's checksums.
const READ_MCAP: &str = r#"
import json
from mcap.reader import make_reader
reader = make_reader(open("out.mcap", "rb"), validate_crcs=True)
for schema, channel, message in reader.iter_messages():
    assert (schema.encoding, channel.message_encoding) == ("jsonschema", "json")
    row = [channel.topic, channel.metadata["sender"], json.loads(message.data)]
    print(json.dumps({"row": row, "ns": message.log_time, "schema": json.loads(schema.data)}))
print(reader.get_summary().statistics.message_count)
"#;

const MESSAGES: [[&str; 3]; 7] = [
    ["pub", "/ess/1", r#"{"soc":87.50,"cells":[{"v":3}],"mode":"007"}"#],
    ["set", "/ess/1", "-5"],
    ["pub", "/ess//1", r#"{"on":true,"soc":null}"#],
    ["get", "/ess/1", ""],
    ["set", "/_reply/5f/1", "=text"],
    ["pub", "/other", "1"],
    ["pub", "/ess/\x1b", r#"{"@a":"grün"}"#],
];

fn export_from_the_bus(bus: &Bus, file: &str) {
    let exporter = watch(bus, FIMS, &format!("export {file} /ess /_reply"));
    send_all(&bus.client(), &MESSAGES);
    assert_exits(interrupt(exporter), 0, "messages exported: 6\n");
}

#[test]
fn csv_has_a_column_for_each_field() {
    let bus = Bus::start();
    export_from_the_bus(&bus, "out.csv");
    let read = || fs::read_to_string(bus.folder.path().join("out.csv")).unwrap();
    let expected = [
        "method,uri,sender,soc,cells.0.v,mode,body,on,'@a",
        "pub,/ess/1,test,87.50,3,'007,,,",
        "set,/ess/1,test,,,,-5,,",
        "pub,/ess//1,test,,,,,true,",
        "get,/ess/1,test,,,,,,",
        "set,/_reply/5f/1,test,,,,'=text,,",
        r"pub,/ess/\x1b,test,,,,,,grün",
    ];
    assert_eq!(
        read().lines().map(|it| it.splitn(3, ',').last().unwrap()).collect::<Vec<_>>(),
        expected
    );

    let lines = [(0.0, r#"{"a":1}"#), (0.5, r#"{"c":1}"#), (1.25, r#"{"b":{"c":2},"a":3}"#)];
    bus.folder.file("file", lines.map(|(at, body)| recorded(at, "pub /a meter", body)).concat());
    assert_exits(fims(&bus, "export out.csv -r file"), 1, "File exists");
    assert_exits(fims(&bus, "export file out.csv"), 2, "-r names a recording");
    assert_eq!(json(&bus, "export out.csv -r file -fb.c -fa --force --json")["messages"], 2);
    let expected = "time,seconds,method,uri,sender,b.c,a\n\
                    2024-05-15T03:00:00.000000+00:00,0.000000,pub,/a,meter,,1\n\
                    2024-05-15T03:00:01.250000+00:00,1.250000,pub,/a,meter,2,3\n";
    assert_eq!(read(), expected);
}

#[test]
fn an_export_that_cannot_be_written_fails() {
    let bus = Bus::start();
    let lines = (0..5000).map(|it| recorded(it.into(), "pub /a meter", &it.to_string()));
    bus.folder.file("file", lines.collect::<String>());
    for file in ["out.csv", "out.mcap"] {
        let script = format!("ulimit -f 8; exec $0 export {file} -r file");
        assert_exits(bus.run("sh", &["-c", &script, FIMS]), 1, &format!("{file} is not complete"));
    }
}

#[test]
fn the_official_python_reader_reads_the_mcap() {
    let python = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("pypi/tools/bin/python");
    if !python.exists() {
        return fims_testkit::skip("the MCAP reader, which scripts/test installs");
    }
    let bus = Bus::start();
    let read = || {
        let mut lines = json_lines(&assert_exits(bus.run(&python, &["-c", READ_MCAP]), 0, ""));
        assert_eq!(lines.pop().unwrap(), lines.len());
        lines
    };
    export_from_the_bus(&bus, "out.mcap");
    let lines = read();
    let expected = json!([
        ["/ess/1", "test", {"soc": 87.5, "cells": [{"v": 3}], "mode": "007"}],
        ["set:/ess/1", "test", {"value": -5}],
        ["/ess/1", "test", {"on": true, "soc": null}],
        ["get:/ess/1", "test", {}],
        ["set:/_reply", "test", {"text": "=text"}],
        [r"/ess/\x1b", "test", {"@a": "grün"}],
    ]);
    assert_eq!(lines.iter().map(|line| line["row"].clone()).collect::<Value>(), expected);
    assert_eq!(
        lines[0]["schema"]["properties"]["cells"]["items"]["properties"]["v"]["type"],
        "number"
    );

    let text = r#"{"time":"2024-05-15T03:00:00.000001Z","method":"pub","uri":"/a","body":{"base64":"/wA="}}
                  {"time":"2024-05-15T03:00:01Z","notice":"3 messages were shed here"}"#;
    bus.folder.file("file", text);
    assert_exits(fims(&bus, "export out.mcap -r file --force"), 1, "messages were missed");
    let lines = read();
    assert_eq!(lines[0]["ns"], 1_715_742_000_000_001_000u64);
    assert_eq!(lines[0]["row"][2], json!({"base64": "/wA="}));
    assert_eq!(lines[1]["row"], json!(["gaps", "", {"notice": "3 messages were shed here"}]));

    let lines = (0..60_001).map(|it| format!(r#"{{"time":"2024-05-15T03:00:00Z","uri":"/{it}"}}"#));
    bus.folder.file("file", lines.collect::<Vec<_>>().join("\n"));
    assert_exits(fims(&bus, "export out.mcap -r file --force"), 0, "exported: 60001");
    let last = &read()[60_000]["row"];
    assert!(last[0] == "others" && last[2]["uri"] == "/60000", "{last}");
}
