//! Finding the entry in its library.

use std::ffi::{CStr, OsStr, c_void};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use object::{Object, ObjectSymbol};
use oneknob_format::error::error;
use oneknob_format::records::VisitStatus;

use crate::measure::native::job::{Fault, name_of};

/// Loads `path` for good, with every symbol bound now and not inside a timed call.
pub fn find(path: &Path, entry: &str) -> Result<*const c_void, Fault> {
    // SAFETY: this runs the library's constructors. Running the user's code is what the worker is
    // for, and the runner outlives whatever that code does.
    let library = unsafe { Library::open(Some(path), RTLD_LOCAL | RTLD_NOW) }.map_err(|error| {
        let cause = std::error::Error::source(&error).unwrap_or(&error).to_string();
        cannot_load(path, &cause)
    })?;
    // SAFETY: the symbol is taken only as an address.
    let address = unsafe { library.get::<*const c_void>(entry) }.map(|symbol| *symbol);
    std::mem::forget(library);
    // The search goes on into the library's dependencies, whose code is not the arm's.
    let why = match address.ok().and_then(|address| Some((address, owner(address)?))) {
        Some((address, owner)) if owner.canonicalize().ok() == path.canonicalize().ok() => {
            return Ok(address);
        }
        Some((_, owner)) => format!(" itself; its dependency {} does", name_of(&owner)),
        None => String::new(),
    };
    let why =
        error!("{} does not export `{entry}`{why}", name_of(path); help: "{}", hint(path, entry));
    Err(Fault::new(VisitStatus::MissingSymbol, why))
}

fn cannot_load(path: &Path, cause: &str) -> Fault {
    let cause = cause.strip_prefix(&format!("{}: ", path.display())).unwrap_or(cause);
    let (status, remedy) =
        if ["undefined symbol", "symbol not found"].iter().any(|s| cause.contains(s)) {
            (VisitStatus::MissingSymbol, "link it with the library that defines the symbol")
        } else {
            let remedy =
                "`library` must be a shared library (cc -shared -fPIC) that finds its dependencies";
            (VisitStatus::NotStarted, remedy)
        };
    Fault::new(status, error!("cannot load {}: {cause}", name_of(path); help: "{remedy}"))
}

/// The file that `address` was loaded from.
fn owner(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: dladdr only fills in the zeroed struct, and the name lives as long as its library.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

fn hint(path: &Path, entry: &str) -> String {
    const LISTED: usize = 8;
    let mut names = exported_functions(path).unwrap_or_default();
    let mangled = format!("{}{entry}", entry.len());
    if let Some(name) = names.iter().find(|name| name.contains("_Z") && name.contains(&mangled)) {
        return format!("it has the C++ name `{name}`; declare the function extern \"C\"");
    }
    if names.is_empty() {
        return "it exports no function; in C drop `static`, and in Rust add #[unsafe(no_mangle)]"
            .into();
    }
    names.sort_by_key(|name| strsim::levenshtein(name, entry));
    let more = if names.len() > LISTED { ", ..." } else { "" };
    names.truncate(LISTED);
    format!("it exports {}{more}", names.join(", "))
}

fn exported_functions(path: &Path) -> Option<Vec<String>> {
    let bytes = fs::read(path).ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    // Mach-O has one table of symbols, where ELF keeps the exported ones apart.
    let symbols = if cfg!(target_os = "macos") { file.symbols() } else { file.dynamic_symbols() };
    let functions = symbols.filter(|symbol| {
        symbol.is_definition() && symbol.is_global() && symbol.kind() == object::SymbolKind::Text
    });
    Some(functions.filter_map(|symbol| Some(symbol.name().ok()?.to_owned())).collect())
}
