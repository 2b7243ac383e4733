//! Follows a path through `use` items to the module that defines what it names.

use crate::source::{Modules, Segments};

/// Where a name leads.
enum Target {
    Module(Segments),
    /// Something else that this module defines.
    ItemOf(Segments),
    OtherCrate,
}

/// Gives `None` for what is not of this crate, and for a lone name of a module, since a variable
/// may have that name too.
pub fn defining_module(modules: &Modules, from: &[String], path: &[String]) -> Option<Segments> {
    match (Resolver { modules, pending: Vec::new() }).follow(from, path) {
        Target::Module(module) => (path.len() > 1).then_some(module),
        Target::ItemOf(module) => Some(module),
        Target::OtherCrate => None,
    }
}

struct Resolver<'a> {
    modules: &'a Modules,
    /// The look-ups in progress, since two modules may import all of each other.
    pending: Vec<Segments>,
}

impl Resolver<'_> {
    fn follow(&mut self, from: &[String], path: &[String]) -> Target {
        let mut module = from.to_vec();
        for (index, segment) in path.iter().enumerate() {
            match segment.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                name => match self.look_up(&module, name) {
                    Some(Target::Module(next)) => module = next,
                    Some(target) => return target,
                    None if index == 0 => return Target::OtherCrate,
                    // A macro defines it.
                    None => return Target::ItemOf(module),
                },
            }
        }
        Target::Module(module)
    }

    fn look_up(&mut self, module: &[String], name: &str) -> Option<Target> {
        let (names, path) = (&self.modules[module], [module, &[name.to_owned()]].concat());
        if self.modules.contains_key(&path) {
            return Some(Target::Module(path));
        } else if names.defined.contains(name) {
            return Some(Target::ItemOf(module.to_vec()));
        } else if self.pending.contains(&path) {
            return None;
        }
        self.pending.push(path);
        let target = match names.imported.get(name) {
            Some(import) => Some(self.follow(module, import)),
            None => names.globs.iter().find_map(|glob| match self.follow(module, glob) {
                Target::Module(other) => self.look_up(&other, name),
                _ => None,
            }),
        };
        self.pending.pop();
        target
    }
}
