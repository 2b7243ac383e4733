//! `fims.node`: the original addon's interface, for the programs that were written for it, and
//! the way by which the TypeScript `Bus` reaches the local broker.

mod bus;
mod drop_in;
#[allow(unsafe_code)]
mod node;

use napi::{Env, JsFunction, JsObject, Result};

#[used]
static MARK: [u8; fims_os::LIBFIMS_MARK.len()] = fims_os::LIBFIMS_MARK;

/// Runs once for each thread that loads the addon.
fn define(env: &Env, mut exports: JsObject) -> Result<()> {
    exports.set("connectBus", node::function(env, "connectBus", bus::connect)?)?;
    let classes: JsFunction = env.run_script(include_str!("../js/classes.js"))?;
    let open = node::function(env, "open", |call| drop_in::open(call.env))?;
    classes.call(None, &[exports.into_unknown(), open.into_unknown()]).map(drop)
}
