//! The command line.

mod check;
mod import;
mod rehearse;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::attachment::pdf;
use crate::config::{Config, Source, keys};
use crate::server;
use crate::store::{self, Location};
use crate::telemetry::Tracer;
use crate::upstream::presets::{self, Preset};

/// Gives any agent backend a correct, secured, durable AG-UI endpoint.
///
/// With no configuration at all, it serves a scripted demo agent.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    source: Source,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Report every mistake in the configuration
    Check {
        /// Also reach each upstream, each MCP server and the key set
        #[arg(long)]
        probe: bool,
    },
    /// Send a message to an agent's upstream, and show each frame of the reply with its rule and its events
    Try(rehearse::Try),
    /// Print a preset as a configuration to start from: n8n, dify, flowise or langserve
    Preset {
        /// n8n, dify, flowise or langserve
        #[arg(value_name = "NAME", value_parser = presets::named)]
        preset: &'static Preset,
    },
    /// Print a JSON Schema of the configuration file, for editors
    Schema,
    /// Print a token signed with the configured secret, for trying things out
    Token {
        /// The user whom the token names
        #[arg(long, value_name = "USER", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        sub: String,
        /// A permission to grant; may be repeated
        #[arg(long)]
        scope: Vec<String>,
        /// How long the token is valid
        #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
        lifetime: Duration,
    },
    /// Bring all of a LangGraph server's threads into the store; safe to run again
    Import(import::Import),
    /// Copy a SQLite store into an empty PostgreSQL database, while no gateway uses either
    CopyStore {
        /// sqlite://PATH
        #[arg(long, value_name = "URL")]
        from: String,
        /// postgres://... [default: the configured store]
        #[arg(long, value_name = "URL")]
        to: Option<String>,
    },
    #[command(name = pdf::COMMAND, hide = true)]
    ReadPdf,
}

/// Runs the `agui-gateway` command with this process's arguments.
pub fn main() -> ExitCode {
    let arguments = Arguments::from_arg_matches(&command_line().get_matches()).unwrap_or_else(|error| error.exit());
    let result = match arguments.command {
        Some(Command::ReadPdf) => pdf::serve().map_err(Into::into),
        _ => run(arguments).map(|()| ExitCode::SUCCESS),
    };
    match result {
        Ok(code) => code,
        // A reader such as `head` has had enough.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) => {
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

/// The server's flags also work after a subcommand, but only the main help lists them.
fn command_line() -> clap::Command {
    let mut command = Arguments::command();
    command.build();
    command.mut_subcommands(|subcommand| {
        let reads_a_file = !["preset", "schema"].contains(&subcommand.get_name());
        subcommand.mut_args(|flag| {
            let is_hidden = flag.is_global_set() && !(reads_a_file && flag.get_id() == "config");
            flag.hide(is_hidden)
        })
    })
}

fn run(Arguments { source, command }: Arguments) -> anyhow::Result<()> {
    // These need no configuration, and their output may be on its way to becoming one.
    match command {
        Some(Command::Preset { preset }) => return Ok(io::stdout().write_all(preset.text.as_bytes())?),
        Some(Command::Schema) => return Ok(writeln!(io::stdout(), "{:#}", keys::schema()?)?),
        _ => {}
    }
    let config = Config::load(&source)?;
    let _log = config.telemetry.start_logging()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match command {
        None => {
            let tracer = Tracer::new(config.telemetry.otlp_endpoint.as_ref())?;
            runtime.block_on(server::serve(config, source, tracer))?.tracer.flush();
        }
        Some(Command::Check { probe }) => runtime.block_on(check::report(&config, probe))?,
        Some(Command::Try(rehearsal)) => runtime.block_on(rehearsal.run(&config))?,
        Some(Command::Preset { .. } | Command::Schema | Command::ReadPdf) => {}
        Some(Command::Token { sub, scope, lifetime }) => {
            let signer = config.providers().and_then(|providers| providers.signer());
            let signer = signer.context("making a token needs secret_env or secret_file in [auth.jwt]")?;
            let scope: Vec<String> = scope.iter().flat_map(|names| names.split_whitespace()).map(Into::into).collect();
            println!("{}", signer.sign(&sub, &scope, lifetime)?);
        }
        Some(Command::Import(import)) => runtime.block_on(import.run(&config))?,
        Some(Command::CopyStore { from, to }) => {
            let parse =
                |flag: &str, url: &str| Location::parse(url).map_err(|problem| anyhow::anyhow!("{flag}: {problem}"));
            let (from, to) = (parse("--from", &from)?, to.map_or(Ok(config.store.clone()), |url| parse("--to", &url))?);
            let copied = runtime.block_on(store::copy(&from, &to, &|agent, tool| config.hides_tool(agent, tool)))?;
            println!("copied {copied} threads");
        }
    }
    Ok(())
}
