//! A limit holds for a whole process, so this test has one to itself.

use std::io::ErrorKind;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[test]
fn a_limit_on_file_size_is_an_error_and_no_signal() {
    let before = getrlimit(Resource::Fsize);
    setrlimit(Resource::Fsize, Rlimit { current: Some(1 << 20), ..before }).unwrap();
    let made = fims_lane::End::create();
    setrlimit(Resource::Fsize, before).unwrap();
    assert_eq!(made.err().map(|error| error.kind()), Some(ErrorKind::FileTooLarge));
}
