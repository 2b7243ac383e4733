//! The benchmark, which checks every delivery. Its figures mean nothing here.

use fims_testkit::Bus;

use fims_testkit::built;

use crate::compiled::{self, SOURCE};

#[test]
fn it_gives_a_figure_for_each_scenario_and_client() {
    let bus = Bus::start();
    let program = bus.folder.path().join("bench");
    let mut compiler = compiled::compiler();
    compiler.arg(format!("{SOURCE}/benches/bench.cpp")).arg(compiled::library());
    compiled::output_of(compiler.args(["-pthread", "-o"]).arg(&program));
    let table =
        compiled::output_of(bus.command(program, &["1", "0.03"]).env("LD_LIBRARY_PATH", built()));
    let is_figure = |word: &&str| word.parse::<f64>().is_ok_and(|figure| figure > 0.0);
    let figures = |row: &str| row.split_whitespace().rev().skip(1).take_while(is_figure).count();
    assert_eq!(table.lines().skip(1).map(figures).collect::<Vec<_>>(), [4; 6], "{table}");
}
