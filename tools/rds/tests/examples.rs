// SPDX-License-Identifier: GPL-2.0

//! Each public item has an example that rustdoc compiles. Fields and variants share their type's.
//!
//! The lint `unreachable_pub` makes `pub` mean public, and rustfmt puts it at the start of a line.

use std::{fs, path::Path};

const KINDS: [&str; 9] = [
    "fn", "struct", "enum", "union", "trait", "type", "mod", "static", "const",
];

/// The kind and the name of the public item that `line` begins.
fn item(line: &str) -> Option<(&str, &str)> {
    let words = line
        .strip_prefix("pub ")?
        .split(|c: char| !c.is_alphanumeric() && c != '_');
    let words = Vec::from_iter(words.take(4));
    KINDS.into_iter().find_map(|kind| {
        let at = words.iter().position(|word| *word == kind)?;
        Some((kind, *words.get(at + 1)?))
    })
}

/// Whether `docs` have code that must compile, and that uses `name`.
fn has_example(docs: &str, name: &str) -> bool {
    docs.split("```").skip(1).step_by(2).any(|block| {
        let (attributes, code) = block.split_once('\n').unwrap_or_default();
        let mut words = code.split(|c: char| !c.is_alphanumeric() && c != '_');
        matches!(attributes, "" | "no_run") && words.any(|word| word == name)
    })
}

/// Each public item, and whether it has one. `module` gives the source of a module.
fn survey(source: &str, module: impl Fn(&str) -> String) -> Vec<(String, bool)> {
    let (mut docs, mut is_hidden, mut items) = (String::new(), false, Vec::new());
    for line in source.lines().map(str::trim) {
        if let Some(text) = line.strip_prefix("///") {
            docs += &format!("{}\n", text.trim());
        } else if line.starts_with("#[") {
            is_hidden |= line == "#[doc(hidden)]";
        } else {
            if let Some((kind, name)) = item(line).filter(|_| !is_hidden) {
                if kind == "mod" {
                    let source = module(name);
                    let inner = source.lines().filter_map(|line| line.strip_prefix("//!"));
                    docs.extend(inner.flat_map(|text| [text.trim(), "\n"]));
                }
                items.push((name.to_owned(), has_example(&docs, name)));
            }
            (docs, is_hidden) = (String::new(), false);
        }
    }
    items
}

fn survey_all(directory: &Path) -> Vec<(String, bool)> {
    let module = |name: &str| {
        let read = |suffix| fs::read_to_string(directory.join(format!("{name}{suffix}")));
        read(".rs").or_else(|_| read("/mod.rs")).unwrap()
    };
    let mut items = Vec::new();
    for path in fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        if path.is_dir() {
            items.extend(survey_all(&path));
            continue;
        }
        let found = survey(&fs::read_to_string(&path).unwrap(), module).into_iter();
        items.extend(found.map(|(name, has)| (format!("{}: {name}", path.display()), has)));
    }
    items
}

#[test]
fn each_public_item_has_an_example() {
    let mut items = survey_all(Path::new("src"));
    assert!(items
        .iter()
        .any(|(name, _)| name == "src/tokio/send.rs: send_to"));
    items.retain(|(_, has_example)| !has_example);
    assert!(items.is_empty(), "these have no example: {items:#?}");
}

#[test]
fn only_compiled_code_that_uses_the_item_counts() {
    let source = "
        /// ```
        /// good();
        /// ```
        #[inline]
        pub const unsafe fn good() {}
        pub async fn bare() {}
        /// ```ignore
        /// Ignored;
        /// ```
        pub struct Ignored;
        /// OTHER
        /// ```no_run
        /// good();
        /// ```
        pub const OTHER: u8 = 0;
        pub mod empty;
        pub(crate) fn private() {}";
    let found = survey(source, |_| "//! Nothing.".into());
    let expected = ["good", "bare", "Ignored", "OTHER", "empty"];
    assert_eq!(
        found,
        expected.map(|name| (name.to_owned(), name == "good"))
    );
}
