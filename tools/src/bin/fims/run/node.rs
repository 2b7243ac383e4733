//! Having Node load our addon in place of the original's.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::libfims;

const PRELOAD: &str = "fims-node.cjs";

/// As it is installed, and in a build folder.
const ADDONS: [&str; 2] = ["fims.node", "libfims_node.so"];

pub fn is_node(program: &OsStr) -> bool {
    Path::new(program).file_name().is_some_and(|name| name == "node" || name == "nodejs")
}

/// The script that redirects the `require` of the original's addon. It lies with our addon, beside
/// our `libfims.so`.
pub fn find_preload(library: &Path) -> anyhow::Result<PathBuf> {
    let preload = library.with_file_name(PRELOAD);
    let has_addon = ADDONS.iter().any(|name| library.with_file_name(name).exists());
    (has_addon && preload.exists()).then_some(preload).with_context(|| {
        format!("there is no {PRELOAD} and {} beside our {}", ADDONS[0], libfims::FILE_NAME)
    })
}

/// The words for `NODE_OPTIONS`, in which a backslash escapes within double quotes.
pub fn option_for(preload: &Path) -> OsString {
    let escaped = preload
        .as_os_str()
        .as_encoded_bytes()
        .iter()
        .flat_map(|&byte| b"\\\"".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
    OsString::from_vec(b"--require \"".iter().copied().chain(escaped).chain(*b"\"").collect())
}
