//! OpenAPI 2.0, 3.0 and 3.1 documents as MCP tools. Nothing here does I/O.
//!
//! [`compile`] reads a document once. Each [`Tool`] then turns arguments into an HTTP request, and
//! the answer into a tool result.
//!
//! Compiling goes from the text (`tree`, `document`) through each operation (`operation`,
//! `parameter`, `body`, `output`) to one graph of all schemas (`schema`), out of which every
//! tool's schemas are written within a budget. A call goes through `check`, `request`,
//! `content`, `result` and `structure`.

mod body;
mod check;
mod content;
mod digits;
mod document;
mod file;
mod media;
mod names;
mod operation;
mod output;
mod parameter;
mod request;
mod result;
mod schema;
mod structure;
mod style;
mod template;
mod tool;
mod tree;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use self::document::Document;
use self::operation::Operation;
pub use self::result::ToolResult;
use self::schema::{Converter, Graph};
use self::tool::Side;
pub use self::tool::{ArgumentError, Tool};

/// The largest document that [`compile`] takes.
pub const MAX_DOCUMENT_BYTES: usize = 64 << 20;
/// What the input schemas of all tools may take together.
const INPUT_BUDGET: usize = 16 << 20;
/// Likewise the output schemas, which lose less by a cut.
const OUTPUT_BUDGET: usize = 8 << 20;

/// How a document becomes tools.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// Whose names the tools get.
    pub naming: Naming,
    /// Tools are listed as `{prefix}_{name}`, still within 64 characters.
    pub prefix: Option<String>,
    /// Whether tools have an `outputSchema`, and results a `structuredContent`.
    pub structured_content: bool,
}

/// Whose names the tools and their arguments get.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Naming {
    /// The `operationId`, else method and path.
    #[default]
    OperationId,
    /// Always method and path, as `get_pet_petId`. A call may leave the prefix out.
    SlimFaas,
}

/// Why a whole document gives no tools.
#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    /// It is over a limit.
    #[error("the document is too large: {0}")]
    TooLarge(String),
    /// It is neither JSON nor YAML.
    #[error("the document is not valid {format}: {cause}")]
    Syntax {
        /// What it looks like.
        format: &'static str,
        /// What is wrong, and where.
        cause: String,
    },
    /// It is JSON or YAML, but something else.
    #[error("it is not an OpenAPI 2.0, 3.0 or 3.1 document: {0}")]
    NotOpenApi(String),
}

/// Something in a document that was skipped or loosened. It prints as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// Where it is, as `GET /pets`.
    pub place: String,
    /// What is wrong, and what was done about it.
    pub message: String,
}

impl Diagnostic {
    fn new(place: &str, message: impl fmt::Display) -> Self {
        // Both quote the document, and go to logs and terminals.
        let line = |text: &str| clip(text, 400).replace(char::is_control, " ");
        Self {
            place: line(place),
            message: line(&message.to_string()),
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.message)
    }
}

fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// A compiled document.
#[derive(Debug)]
pub struct Api {
    tools: Vec<Tool>,
    by_name: HashMap<String, usize>,
    /// With its `_`, if a call may write it in any case.
    optional_prefix: Option<String>,
    diagnostics: Vec<Diagnostic>,
    base_url: Option<String>,
}

/// Compiles a document, JSON or YAML. A large one takes a good part of a second, so call this
/// where blocking is allowed.
pub fn compile(document: &[u8], options: &Options) -> Result<Api, DocumentError> {
    let mut diagnostics = Vec::new();
    let document = Document::new(tree::parse(document, &mut diagnostics)?)?;
    let mut converter = Converter::new(&document);
    let mut operations = operation::read_all(&mut converter, options, &mut diagnostics);
    let graph = Arc::new(converter.finish(&mut diagnostics));
    if document.is_spent() {
        let cause = "its references and shared parts expand too far";
        return Err(DocumentError::TooLarge(cause.into()));
    }
    operations.retain_mut(|it| drop_broken(it, &graph, &mut diagnostics));

    let inputs = operations.iter().map(|it| it.input);
    let outputs = (operations.iter()).filter_map(|it| Some(it.output?.schema));
    let mut sides = [
        Side::new("input", graph.share(inputs, INPUT_BUDGET)),
        Side::new("output", graph.share(outputs, OUTPUT_BUDGET)),
    ];
    let prefix = options.prefix.as_deref().map(str::trim);
    let prefix = prefix.filter(|it| !it.is_empty());
    let names = names::of_tools(&operations, prefix);

    let mut by_name: HashMap<_, _> = names.iter().map(|it| it.listed.clone()).zip(0..).collect();
    let mut optional_prefix = None;
    if options.naming == Naming::SlimFaas {
        optional_prefix = prefix.map(|it| format!("{it}_"));
        // Its callers may also know a tool by the name that had to be repaired.
        let bare = names.iter().map(|it| &it.bare).zip(0..);
        for (name, index) in bare.chain(operations.iter().map(|it| &it.name).zip(0..)) {
            by_name.entry(name.clone()).or_insert(index);
        }
    }
    let tools = (operations.into_iter().zip(names))
        .map(|(operation, name)| Tool::new(operation, name, &graph, &mut sides))
        .collect();
    diagnostics.extend(sides.iter().filter_map(Side::diagnostic));
    Ok(Api {
        tools,
        by_name,
        optional_prefix,
        diagnostics,
        base_url: document.base_url(),
    })
}

/// Whether the operation stays. A broken reference in its answer costs only the output schema.
fn drop_broken(it: &mut Operation, graph: &Graph, diagnostics: &mut Vec<Diagnostic>) -> bool {
    if let Some(fault) = graph.fault(it.input) {
        diagnostics.push(operation::skipped(&it.place, &it.name, fault));
        return false;
    }
    if let Some(fault) = it.output.and_then(|output| graph.fault(output.schema)) {
        let message = format_args!("no output schema: {fault}");
        diagnostics.push(Diagnostic::new(&it.place, message));
        it.output = None;
    }
    true
}

impl Api {
    /// In the document's order.
    pub fn tools(&self) -> &[Tool] {
        &self.tools
    }

    /// The tool that a call names. With [`Naming::SlimFaas`] the prefix is optional, in any case.
    pub fn tool(&self, name: &str) -> Option<&Tool> {
        let index = self.by_name.get(name).or_else(|| {
            let prefix = self.optional_prefix.as_deref()?;
            let (head, rest) = name.split_at_checked(prefix.len())?;
            head.eq_ignore_ascii_case(prefix).then_some(())?;
            (self.by_name.get(&format!("{prefix}{rest}"))).or_else(|| self.by_name.get(rest))
        });
        self.tools.get(*index?)
    }

    /// What was skipped or loosened.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    /// The document's own first server, with its variables filled in and no `/` at the end. It
    /// may be relative to the document's address, as `/api/v3` is.
    pub fn base_url(&self) -> Option<&str> {
        self.base_url.as_deref()
    }
}
