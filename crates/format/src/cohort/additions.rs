//! What may lie in a sealed cohort without being part of its evidence.

use crate::records::Digest;

pub const PACKED_TOOLS: &str = "packed-tools.json";
const PACKED_FILES: &str = "packed-tools/";

/// Where `pack --with-tools` stores the file with this hash.
pub fn packed_path(sha256: Digest) -> String {
    format!("{PACKED_FILES}{sha256}")
}

pub fn is_of_packed_tools(path: &str) -> bool {
    path == PACKED_TOOLS || path.starts_with(PACKED_FILES)
}

/// Whether a file that no record lists is one that people and file managers leave in any directory:
/// a note for readers at the top, or a file manager's settings. Nothing reads such a file.
pub fn is_bystander(path: &str) -> bool {
    const NOTES: [&str; 6] = ["citation", "copying", "licence", "license", "notes", "readme"];
    const SETTINGS: [&str; 4] = [".DS_Store", ".directory", "Thumbs.db", "desktop.ini"];
    let name = path.rsplit('/').next().unwrap_or(path);
    let (stem, extension) = name.split_once('.').unwrap_or((name, ""));
    let is_note = NOTES.contains(&&*stem.to_lowercase())
        && ["", "cff", "md", "pdf", "rst", "txt"].contains(&extension);
    let is_for_git = [".gitattributes", ".gitignore"].contains(&name);
    SETTINGS.contains(&name) || name.starts_with("._") || name == path && (is_note || is_for_git)
}
