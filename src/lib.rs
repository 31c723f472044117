//! oneknob runs an experiment from one TOML manifest and leaves evidence that a stranger can check.
//!
//! It is used through its command line and its file formats; see the manual under `docs/`.

mod analysis;
mod audit;
mod cache;
mod capture;
mod cli;
mod cohort;
mod doctor;
mod error;
mod exec;
mod explain;
mod harness;
mod manifest;
mod measure;
#[cfg(test)]
mod mutation;
mod pack;
mod parallel;
mod pin;
mod plan;
mod privacy;
mod project;
mod provenance;
mod readings;
mod relink;
mod remarks;
mod replay;
mod report;
mod run;
mod scheduler;
mod search;
mod signing;
mod source;
mod stats;
mod sys;
mod text;
mod verify;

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
    relink::serve_if_asked();
    sys::launcher::serve_if_asked();
    measure::native::serve_if_asked();
    cli::main()
}
