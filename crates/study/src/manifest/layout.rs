//! A whole [`Manifest`] as TOML, laid out as a person would.

use toml_edit::{DocumentMut, Item, Table};

use super::sections::Manifest;

/// The tables in which each name has a table of its own, as in `[arms.base]`.
const OF_NAMES: [&str; 6] = ["arms", "buffers", "metrics", "sources", "steps", "tools"];

impl Manifest {
    /// It has none of the comments of a file that it was read from.
    pub fn to_toml(&self) -> String {
        let mut root: Table = self.as_table().into_table();
        for (key, item) in root.iter_mut() {
            *item = match std::mem::take(item).into_table() {
                Ok(mut table) if OF_NAMES.contains(&key.get()) => {
                    table.set_implicit(true);
                    for (_, inner) in table.iter_mut() {
                        *inner =
                            std::mem::take(inner).into_table().map_or_else(|it| it, Item::Table);
                    }
                    Item::Table(table)
                }
                Ok(table) => Item::Table(table),
                Err(other) => {
                    other.into_array_of_tables().map_or_else(|it| it, Item::ArrayOfTables)
                }
            };
        }
        root.fmt();
        DocumentMut::from(root).to_string()
    }

    /// The same, under a comment that names the command which wrote it.
    pub fn written_by(&self, command: &str) -> String {
        let toml = self.to_toml();
        format!("# Written by `oneknob {command}`. Edit it, and give it to `oneknob run`.\n{toml}")
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Arm, Put, Run, escaped};
    use super::*;

    #[test]
    fn a_manifest_is_laid_out_as_a_person_would_write_it() {
        let (mut manifest, mut variant) = (Manifest::default(), Arm::default());
        variant.set.put("k", "\"]\n[x]");
        manifest.arms.put("a", Arm::default());
        manifest.arms.put("b c", variant);
        manifest.measure.run = Run::words([escaped("{{x}}")]);
        let text = manifest.written_by("vs");
        let read: toml::Table = text.parse().unwrap();
        assert_eq!(read["arms"]["b c"]["set"]["k"].as_str(), Some("\"]\n[x]"));
        assert!(text.contains("\n[arms.a]\n\n[arms.\"b c\"]\nset = { k = "), "{text}");
        assert!(text.ends_with("\n[measure]\ncommand = [\"{{{{x}}\"]\n"), "{text}");
    }
}
