//! Shows what a RabbitMQ definitions file becomes: the tables, the diagram, and every difference.
//!
//! ```text
//! cargo run --example topology --features definitions -- FILE [VHOST]
//! ```

use std::fs::File;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, bail};
use leveret::Broker;

fn describe() -> anyhow::Result<String> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let ([path] | [path, _]) = &arguments[..] else { bail!("usage: topology FILE [VHOST]") };
    let vhost = arguments.get(1).map(|vhost| vhost.to_string_lossy());
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;

    let broker = Broker::new();
    let import = broker.import_definitions(file, vhost.as_deref())?;
    let snapshot = broker.snapshot();
    Ok(format!("{snapshot}\n\n{}\n\n{import}", snapshot.mermaid()))
}

fn main() -> ExitCode {
    // Unlike `println!`, this does not panic when the reader is `head`.
    match describe().and_then(|text| Ok(writeln!(io::stdout(), "{text}")?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
