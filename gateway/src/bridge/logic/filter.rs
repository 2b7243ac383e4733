//! What may cross in one direction.

use std::fmt;

use fims_wire::uri::{covers, segments};

/// Selects each of these methods below each of these prefixes.
#[derive(Clone, Debug)]
pub struct Selector {
    pub prefixes: Vec<String>,
    pub methods: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Filter(pub Vec<Selector>);

impl Filter {
    pub fn allows(&self, method: &[u8], uri: &[u8]) -> bool {
        self.0.iter().any(|selector| {
            selector.methods.iter().any(|named| named.as_bytes() == method)
                && selector.prefixes.iter().any(|prefix| covers(prefix.as_bytes(), uri))
        })
    }

    /// Each prefix, and whether only `pub`s are wanted below it.
    pub fn prefixes(&self) -> impl Iterator<Item = (&str, bool)> {
        self.0.iter().flat_map(|selector| {
            let is_pub_only = selector.methods.iter().all(|method| method.starts_with("pub"));
            selector.prefixes.iter().map(move |prefix| (prefix.as_str(), is_pub_only))
        })
    }

    /// Those that no other covers. NATS gives a copy to each subscription that matches.
    pub fn outermost_prefixes(&self) -> Vec<&str> {
        let mut prefixes: Vec<_> = self.prefixes().map(|(prefix, _)| prefix).collect();
        prefixes.sort_by(|a, b| segments(a.as_bytes()).cmp(segments(b.as_bytes())));
        prefixes.dedup_by(|inner, outer| covers(outer.as_bytes(), inner.as_bytes()));
        prefixes
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |selector: &Selector| {
            format!("{} under {}", selector.methods.join(", "), selector.prefixes.join(", "))
        };
        match self.0.iter().map(describe).collect::<Vec<_>>().join("; ").as_str() {
            "" => formatter.write_str("nothing"),
            text => write!(formatter, "{}", text.escape_debug()),
        }
    }
}
