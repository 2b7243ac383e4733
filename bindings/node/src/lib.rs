//! `fims.node`: the original addon's interface, for the programs that were written for it.

mod drop_in;
#[allow(unsafe_code)]
mod node;

use napi::{Env, JsFunction, JsObject, Result};

#[used]
static MARK: [u8; fims_os::LIBFIMS_MARK.len()] = fims_os::LIBFIMS_MARK;

/// Runs once for each thread that loads the addon.
fn define(env: &Env, exports: JsObject) -> Result<()> {
    let classes: JsFunction = env.run_script(include_str!("../js/classes.js"))?;
    let open = node::function(env, "open", |call| drop_in::open(call.env))?;
    classes.call(None, &[exports.into_unknown(), open.into_unknown()]).map(drop)
}
