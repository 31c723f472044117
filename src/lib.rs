//! oneknob runs an experiment from one TOML manifest and leaves evidence that a stranger can check.
//!
//! It is used through its command line and its file formats; see the manual under `docs/`.

mod cli;
mod doctor;
mod explain;
mod pack;
mod pin;
mod project;
mod signing;

/// Runs the `oneknob` command with this process's arguments.
///
/// oneknob starts its launcher and its workers by running the current executable again, so call
/// this first thing in `main`.
pub fn main() -> std::process::ExitCode {
    // An abort's code would say that a signal had ended the run.
    #[cfg(panic = "abort")]
    {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::exit(101)
        }));
    }
    oneknob_runner::serve_if_asked();
    cli::main()
}
