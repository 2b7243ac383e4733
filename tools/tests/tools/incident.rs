//! The manual's walk through an incident, on a black box that holds just that incident.

use crate::*;

const MANUAL: &str = include_str!("../../../docs/operations.md");

/// From 03:00, two batteries publish each second and are asked for their limits every ten. The second
/// one overheats and falls silent, and the controller trips the site.
fn incident() -> String {
    let mut lines = Vec::new();
    for second in 0..=900 {
        let mut add = |offset: f64, message: &str, body: &str| {
            lines.push(recorded(f64::from(second) + offset, message, body))
        };
        for unit in [1, 2] {
            let (uri, is_alive) = (format!("/components/ess_{unit}"), unit == 1 || second <= 700);
            let heat = if unit == 2 { (second - 670).max(0) / 10 } else { 0 };
            let (offset, state) = (f64::from(unit) / 10.0, if heat == 3 { "fault" } else { "run" });
            let body = format!(
                r#"{{"soc":87,"state":"{state}","cells":{{"temp_max":{}}}}}"#,
                31 + 9 * heat
            );
            if is_alive {
                add(offset, &format!("pub {uri} modbus_{unit}"), &body);
            }
            if second % 10 == 5 {
                let replyto = format!("/_reply/{second}/{unit}");
                add(offset + 0.05, &format!("get {uri}/limits controller {replyto}"), "");
                if is_alive {
                    add(offset + 0.054, &format!("set {replyto} modbus_{unit}"), "500");
                }
            }
        }
        if second == 720 {
            add(0.5, "set /site/breaker controller", r#""open""#);
        }
    }
    lines.concat()
}

#[test]
fn each_command_prints_what_the_manual_shows() {
    let bus = Bus::start();
    bus.folder.file("incident", incident());
    assert_exits(fims(&bus, "record box/ -r incident"), 0, "");
    let section = MANUAL.split_once("\n## An incident\n").unwrap().1.split("\n## ").next().unwrap();
    let blocks = section.split("```console\n").skip(1).map(|it| it.split("```").next().unwrap());
    let steps: Vec<_> = blocks.flat_map(|block| block.split("$ fims ").skip(1)).collect();
    assert!(steps.len() >= 6);
    for step in steps {
        let (line, shown) = step.split_once('\n').unwrap();
        let script = format!("TZ=UTC $0 {line} 2>&1");
        let output = assert_exits(bus.run("sh", &["-c", &script, FIMS]), 0, "");
        // The size depends on zstd's version.
        let kept = |text: &str| {
            text.lines().filter(|it| !it.starts_with("box: ")).collect::<Vec<_>>().join("\n")
        };
        assert!(kept(&output) == kept(shown), "$ fims {line}\n{output}");
    }
}
