//! Reads a crate's files into its modules, each with the names that it has and the paths it uses.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Ident, ImplItem, Item, Meta, Token, UseTree};

/// A path such as `crate::logic::Bus`, by its segments.
pub type Segments = Vec<String>;

/// By their paths from the crate's root.
pub type Modules = BTreeMap<Segments, Module>;

#[derive(Default)]
pub struct Module {
    /// Its items, apart from modules and what macros define.
    pub defined: BTreeSet<String>,
    /// What its `use` items name, by the name that each has here.
    pub imported: BTreeMap<String, Segments>,
    /// What comes before `::*` in its `use` items.
    pub globs: Vec<Segments>,
    /// Every path in its code, as written.
    pub used: BTreeSet<Segments>,
}

pub fn read_crate(root: &Path) -> Modules {
    let mut modules = Modules::new();
    read_module(&mut modules, Vec::new(), &parse(root), root.parent().unwrap());
    modules
}

fn parse(file: &Path) -> Vec<Item> {
    let text = std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
    let parsed = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file:?}: {error}"));
    if is_for_tests(&parsed.attrs) { Vec::new() } else { parsed.items }
}

/// `folder` is where the files of its children are.
fn read_module(modules: &mut Modules, path: Segments, items: &[Item], folder: &Path) {
    let mut module = Module::default();
    for item in items.iter().filter(|item| !is_for_tests(describe(item).0)) {
        if let Item::Mod(child) = item {
            let name = child.ident.to_string();
            let (path, below) =
                ([&path[..], std::slice::from_ref(&name)].concat(), folder.join(name));
            let file = Some(below.with_extension("rs")).filter(|file| file.exists());
            match &child.content {
                Some((_, items)) => read_module(modules, path, items, &below),
                None => read_module(
                    modules,
                    path,
                    &parse(&file.unwrap_or(below.join("mod.rs"))),
                    &below,
                ),
            }
        } else {
            module.defined.extend(describe(item).1.map(Ident::to_string));
            module.visit_item(item);
        }
    }
    modules.insert(path, module);
}

/// Its attributes, and the name that it defines.
fn describe(item: &Item) -> (&[Attribute], Option<&Ident>) {
    match item {
        Item::Const(item) => (&item.attrs, Some(&item.ident)),
        Item::Enum(item) => (&item.attrs, Some(&item.ident)),
        Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
        Item::Static(item) => (&item.attrs, Some(&item.ident)),
        Item::Struct(item) => (&item.attrs, Some(&item.ident)),
        Item::Trait(item) => (&item.attrs, Some(&item.ident)),
        Item::Type(item) => (&item.attrs, Some(&item.ident)),
        Item::Union(item) => (&item.attrs, Some(&item.ident)),
        Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
        Item::Impl(item) => (&item.attrs, None),
        Item::Mod(item) => (&item.attrs, None),
        Item::Use(item) => (&item.attrs, None),
        _ => (&[], None),
    }
}

/// Whether they have `cfg(test)`, or `cfg(all(test, …))`.
fn is_for_tests(attributes: &[Attribute]) -> bool {
    fn needs_test(condition: &Meta) -> bool {
        match condition {
            Meta::List(list) if list.path.is_ident("cfg") || list.path.is_ident("all") => list
                .parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
                .is_ok_and(|conditions| conditions.iter().any(needs_test)),
            Meta::Path(path) => path.is_ident("test"),
            _ => false,
        }
    }
    attributes.iter().any(|attribute| needs_test(&attribute.meta))
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (last, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Glob(_) => {
                self.used.insert(path.clone());
                return self.globs.push(path);
            }
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        path.extend((last != "self").then(|| last.to_string()));
        self.used.insert(path.clone());
        self.imported.insert(name.unwrap_or_else(|| path.last().unwrap().clone()), path);
    }

    /// Finds paths among the arguments of a macro or an attribute, which have no known syntax.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Segments::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(name) if colons == 2 => path.push(name.to_string()),
                other => {
                    self.used.insert(std::mem::take(&mut path));
                    match other {
                        TokenTree::Ident(name) => path.push(name.to_string()),
                        TokenTree::Group(group) => self.add_tokens(group.stream()),
                        _ => {}
                    }
                }
            }
            colons = 0;
        }
        self.used.insert(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            _ if is_for_tests(describe(item).0) => {}
            Item::Use(item) => self.add_use(Segments::new(), &item.tree),
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !matches!(item, ImplItem::Fn(method) if is_for_tests(&method.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.used.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        self.add_tokens(list.tokens.clone());
    }
}
