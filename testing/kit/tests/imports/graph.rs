//! Which modules use which of their siblings.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::resolve::defining_module;
use crate::source::{Segments, read_crate};

/// For each module, the siblings that it uses, with an example of each use.
pub struct Graph(BTreeMap<Segments, BTreeMap<Segments, String>>);

impl Graph {
    /// Of the crate with this root file.
    pub fn of(root: &Path) -> Self {
        let modules = read_crate(root);
        let mut graph = Self(modules.keys().map(|path| (path.clone(), BTreeMap::new())).collect());
        for (from, module) in &modules {
            for path in &module.used {
                let Some(to) = defining_module(&modules, from, path) else { continue };
                // They do not differ anywhere if one lies within the other.
                let Some(level) = from.iter().zip(&to).position(|(a, b)| a != b) else { continue };
                let uses = graph.0.get_mut(&from[..=level]).unwrap();
                let example = || format!("{} uses {}", from.join("::"), to.join("::"));
                uses.entry(to[..=level].to_vec())
                    .or_insert_with(|| format!("{}, for {}", example(), path.join("::")));
            }
        }
        graph
    }

    /// Describes each largest set of siblings that all reach each other.
    pub fn circles(&self) -> Vec<String> {
        let reach: BTreeMap<_, _> = self.0.keys().map(|from| (from, self.reach(from))).collect();
        let circle_of = |module| -> Vec<_> {
            reach[module].iter().copied().filter(|other| reach[other].contains(module)).collect()
        };
        let circles: BTreeSet<_> = self.0.keys().map(circle_of).collect();
        let describe = |circle: &Vec<&Segments>| {
            let names: Vec<_> = circle.iter().map(|module| module.join("::")).collect();
            let uses = circle.iter().flat_map(|&module| &self.0[module]);
            uses.filter(|(to, _)| circle.contains(to))
                .fold(format!("a circle joins {}:", names.join(", ")), |text, (_, example)| {
                    format!("{text}\n    {example}")
                })
        };
        circles.iter().filter(|circle| !circle.is_empty()).map(describe).collect()
    }

    /// Describes each use of an earlier one among these children of `parent`, and each that is absent.
    pub fn out_of_order(&self, parent: &[&str], order: &[&str]) -> Vec<String> {
        let path = |name| parent.iter().chain([name]).map(|&segment| segment.to_owned()).collect();
        let order: Vec<Segments> = order.iter().map(path).collect();
        let faults = |(index, module): (usize, &Segments)| match self.0.get(module) {
            None => vec![format!("there is no module {}", module.join("::"))],
            Some(uses) => (order[..index].iter().filter_map(|earlier| uses.get(earlier)))
                .map(|example| format!("against the order, {example}"))
                .collect(),
        };
        order.iter().enumerate().flat_map(faults).collect()
    }

    /// All that it uses, directly or not.
    fn reach(&self, from: &Segments) -> BTreeSet<&Segments> {
        let (mut reached, mut next) = (BTreeSet::new(), Vec::from_iter(self.0[from].keys()));
        while let Some(module) = next.pop() {
            if reached.insert(module) {
                next.extend(self.0[module].keys());
            }
        }
        reached
    }
}
