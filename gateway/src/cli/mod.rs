//! The command line. Each command is a struct of its arguments, with a `run`, in a file of its own.
//!
//! Results go to standard output; errors, logs and progress go to standard error.

mod backtest;
mod check;
pub mod client;
mod correct;
mod export;
mod failure;
mod import;
mod manual;
mod output;
mod probe;
pub mod progress;
mod run;
mod sql;
mod store;
mod test_notify;
mod wav;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
pub use failure::Failure;

/// An industrial IoT edge gateway with a time-series store
#[derive(Parser)]
#[command(name = "millrace", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway
    Run(run::Run),
    /// Run the gateway with a simulated plant, in the folder demo-data
    Demo(run::Demo),
    /// Show what the rules in a file would have raised, on a running gateway's history
    Backtest(backtest::Backtest),
    /// Check a config file and show what it would do, or show the config in force
    Check(check::Check),
    /// Send a test message through a running gateway's notifiers
    TestNotify(test_notify::TestNotify),
    /// Read Modbus registers as every type in every byte order, or browse an OPC UA server
    Probe(probe::Probe),
    /// Store a file of readings or a recording in a running gateway
    Import(import::Import),
    /// Write a running gateway's history to a file
    Export(export::Export),
    /// Withdraw, rescale or rename stored readings, or list the corrections so far
    Correct(correct::Correct),
    /// Run SQL on a running gateway: one statement, a script, or a prompt
    Sql(sql::Sql),
    /// Copy a running gateway's store to a file
    Backup(store::Backup),
    /// Make a data folder from a backup
    Restore(store::Restore),
    /// Check a stopped gateway's data folder for damage
    Verify(store::Folder),
    /// Make a stopped gateway's tables anew from its stream
    Rebuild(store::Folder),
    /// Print the script that completes these commands in a shell
    Completions(manual::Completions),
    /// Write the man pages
    Manual(manual::Manual),
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(command) => command.run(),
        Command::Demo(command) => command.run(),
        Command::Backtest(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::TestNotify(command) => command.run(),
        Command::Probe(command) => command.run(),
        Command::Import(command) => command.run(),
        Command::Export(command) => command.run(),
        Command::Correct(command) => command.run(),
        Command::Sql(command) => command.run(),
        Command::Backup(command) => command.run(),
        Command::Restore(command) => command.run(),
        Command::Verify(folder) => folder.verify(),
        Command::Rebuild(folder) => folder.rebuild(),
        Command::Completions(command) => command.run(Cli::command()),
        Command::Manual(command) => command.run(Cli::command()),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
