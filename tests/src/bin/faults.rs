//! Fault runs, and the check of each one's history.

use std::{
    panic::AssertUnwindSafe,
    path::PathBuf,
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use clap::Parser;
use waypost_tests::faults::{Entry, check, in_namespaces, simulate};

#[derive(Parser)]
struct Args {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 200)]
    seeds: u64,
    /// Run real processes in the namespaces of `tests/partition`, with the `ip` program at this path
    #[arg(long, value_name = "IP")]
    namespaces: Option<PathBuf>,
    /// Faults in a run in namespaces
    #[arg(long, default_value_t = 12)]
    rounds: usize,
}

/// A node gets over a panic in one of its tasks, but the run must not.
static PANICKED: AtomicBool = AtomicBool::new(false);

fn main() -> std::io::Result<ExitCode> {
    let (args, report) = (Args::parse(), std::panic::take_hook());
    std::panic::set_hook(Box::new(move |panic| {
        PANICKED.store(true, SeqCst);
        report(panic);
    }));
    let (waypost, mut failed) = (std::env::current_exe()?.with_file_name("waypost"), Vec::new());
    for seed in args.from..args.from + args.seeds {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().start_paused(args.namespaces.is_none()).build()?;
        let run = std::panic::catch_unwind(AssertUnwindSafe(|| match &args.namespaces {
            Some(ip) => runtime.block_on(in_namespaces(ip, &waypost, seed, args.rounds)),
            None => runtime.block_on(simulate(seed)),
        }));
        let panicked = PANICKED.swap(false, SeqCst);
        runtime.shutdown_background();
        let entries = run.as_ref().map(|history| history.entries()).unwrap_or_default();
        let violations = check(&entries);
        match run {
            Ok(history) if violations.is_empty() && !panicked => {
                println!("seed {seed}: {}", history.totals())
            }
            _ => {
                let faults: Vec<_> =
                    entries.iter().filter(|entry| matches!(entry, Entry::Fault(_))).collect();
                println!("seed {seed}: FAILED with {} violations after {faults:?}", violations.len());
                violations.iter().take(5).for_each(|violation| println!("  {violation:?}"));
                failed.push(seed);
            }
        }
    }
    println!("{} seeds, of which these failed: {failed:?}", args.seeds);
    Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
