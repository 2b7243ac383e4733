//! The check of a Go program, which has the package that it was built with inside it.

use memchr::memmem;

use super::{Finding, fine, warning};

/// Go's linker writes it into every program, followed by the size of a pointer.
const BUILD_INFO: &[u8] = b"\xff Go buildinf:";

const OUR_MARK: &[u8] = b"fims-uring Go package";

/// The names of methods stay in a stripped program too.
const METHOD_PREFIX: &[u8] = b"fims.(*Fims).";

/// Gives `None` for a program in another language.
pub fn findings(program: &[u8]) -> Option<Vec<Finding>> {
    let is_header = |at: &usize| matches!(program.get(at + BUILD_INFO.len()), Some(4 | 8));
    memmem::find_iter(program, BUILD_INFO).find(is_header)?;
    let has = |bytes| memmem::find(program, bytes).is_some();
    Some(if has(OUR_MARK) {
        vec![
            fine("package", "it was built with our Go package"),
            fine("way back", "run the old binary, or build it with the original's package"),
        ]
    } else if has(METHOD_PREFIX) {
        let fix = "keep this binary as the way back, and build the program again as \
                   /usr/share/doc/fims-uring/docs/go.md says under \"Moving one program\"";
        vec![warning("package", "it was built with a Go package that is not ours", fix)]
    } else {
        vec![warning(
            "package",
            "this Go program has no package fims",
            "name one that uses the bus",
        )]
    })
}
