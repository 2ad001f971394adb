//! The `nearby` binary: the servers, and the commands that talk to them.
//!
//! Results go to standard output and everything else to standard error. The exit status is 0 on
//! success, 1 when a command fails and 2 when its arguments are wrong.

mod allocator;
mod backup;
mod commands;
mod demo;
mod destination;
mod export;
mod import;
mod output;
mod server;
mod sheet;
mod terminal;
mod time;

use std::{ffi::OsString, io::Write, process::ExitCode};

use anyhow::Result;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, builder::BoolishValueParser};

/// Exact nearby search over objects that move, sharded and replicated.
#[derive(Parser)]
#[command(name = "nearby", version, max_term_width = 110)]
#[command(after_help = "Start with `nearby demo`. Each command's --help has examples.")]
enum Command {
    #[command(flatten)]
    Server(Box<server::Command>),
    #[command(flatten)]
    Client(Box<commands::Command>),
    /// Print a completion script for a shell
    #[command(after_help = "Examples:
  source <(nearby completions bash)
  nearby completions fish > ~/.config/fish/completions/nearby.fish")]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    fn run(self) -> Result<()> {
        match self {
            Self::Server(command) => command.run(),
            Self::Client(command) => command.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut command_line(), "nearby", &mut script);
                Ok(std::io::stdout().write_all(&script)?)
            }
        }
    }
}

fn main() -> ExitCode {
    demo::follow_demo();
    let command = Command::from_arg_matches(&command_line().get_matches_from(arguments()));
    match command.unwrap_or_else(|error| error.exit()).run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            format!("error: {error:#}").lines().for_each(terminal::tell);
            if let Some(hint) = commands::hint(&error) {
                terminal::tell(format!("hint: {hint}"));
            }
            ExitCode::FAILURE
        }
    }
}

/// The arguments, with a position that was pasted as `48.85, 2.35` made one again.
fn arguments() -> Vec<OsString> {
    let is_degrees = |text: &str| text.contains('.') && text.parse::<f64>().is_ok();
    let mut arguments: Vec<_> = std::env::args_os().collect();
    arguments.dedup_by(|lon, lat| {
        let is_pair = lon.to_str().is_some_and(is_degrees)
            && lat
                .to_str()
                .and_then(|lat| lat.strip_suffix(','))
                .is_some_and(is_degrees);
        if is_pair {
            lat.push(lon);
        }
        is_pair
    });
    arguments
}

fn command_line() -> clap::Command {
    with_variables(Command::command())
}

/// Gives every flag its variable: `--data-dir` is also `NEARBY_DATA_DIR`.
fn with_variables(command: clap::Command) -> clap::Command {
    let with_variable = |flag: Arg| {
        let Some(long) = flag.get_long() else {
            return flag;
        };
        let name = format!("NEARBY_{}", long.to_uppercase().replace('-', "_"));
        // A value may be a secret, which `--help` must not show.
        let flag = flag.env(&*name.leak()).hide_env_values(true);
        match flag.get_action() {
            ArgAction::SetTrue => flag.value_parser(BoolishValueParser::new()),
            _ => flag,
        }
    };
    command
        .mut_args(with_variable)
        .mut_subcommands(with_variables)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_arguments_are_consistent() {
        super::command_line().debug_assert();
    }
}
