//! `slimgate mcp tools`: the tools that an OpenAPI document gives.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use serde::Serialize;
use slimgate_mcp::openapi::{self, MAX_DOCUMENT_BYTES, Naming, Options, Tool};
use tokio::time::timeout;
use url::Url;

use super::operator::block_on;
use super::output::print;
use super::{Failure, refused, remote, warn};
use crate::routes::mcp::outside;

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Args)]
pub(crate) struct Arguments {
    /// OpenAPI 2.0, 3.0 or 3.1, as JSON or YAML; - is standard input
    #[arg(value_name = "FILE|URL")]
    document: String,
    /// Name the tools PREFIX_name
    #[arg(long)]
    prefix: Option<String>,
    /// Add each tool's outputSchema
    #[arg(long)]
    structured_content: bool,
    /// Name the tools as /mcp?openapi_url= does, by method and path
    #[arg(long)]
    slimfaas_names: bool,
    /// A header for fetching the URL; it follows no redirect to another origin
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
}

#[derive(Serialize)]
struct List<'a> {
    tools: &'a [Tool],
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let source = &arguments.document;
    let document = match source.split_once("://") {
        Some(_) => download(source, &arguments.headers)?,
        None => read(source).map_err(|it| refused(format_args!("cannot read {source}: {it}")))?,
    };
    let options = Options {
        naming: match arguments.slimfaas_names {
            true => Naming::SlimFaas,
            false => Naming::OperationId,
        },
        prefix: arguments.prefix.clone(),
        structured_content: arguments.structured_content,
    };
    let api = openapi::compile(&document, &options).map_err(refused)?;
    warn(api.diagnostics());
    let list = List { tools: api.tools() };
    Ok(print(serde_json::to_string_pretty(&list)?)?)
}

fn read(path: &str) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = match path {
        "-" => Box::new(io::stdin()),
        _ => Box::new(File::open(path)?),
    };
    let mut document = Vec::new();
    // One byte more, for which it is then refused.
    (source.take(MAX_DOCUMENT_BYTES as u64 + 1)).read_to_end(&mut document)?;
    Ok(document)
}

fn download(address: &str, lines: &[String]) -> Result<Vec<u8>, Failure> {
    let url = Url::parse(address).map_err(|it| refused(format_args!("bad URL: {it}")))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(refused("a URL must start with http:// or https://"));
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err(refused("give credentials with --header, not in the URL"));
    }
    let headers = remote::headers(lines)?;
    // The query may hold a key.
    let shown = url.origin().ascii_serialization() + url.path();
    block_on(async {
        let sender = outside::sender(None);
        let fetch = slimgate_mcp::download(&sender, url, headers);
        let failed = || format!("cannot get {shown}");
        let fetched = timeout(PATIENCE, fetch).await.with_context(failed)?;
        Ok(fetched.with_context(failed)?.into())
    })
}
