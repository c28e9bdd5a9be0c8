//! What the settings say about MCP.

use url::Url;

use crate::guard::Guard;
use crate::upstream::Remote;

/// The section `SlimGate__Mcp`, and `SlimGate__PublicUrl`. It has no `Debug`, because it holds secrets.
#[derive(Clone, Default, PartialEq)]
pub struct Options {
    /// Where callers reach the gateway. `None` is whatever each of them asked for.
    pub public_url: Option<Url>,
    /// More origins whose pages may call, with `*` for any text and `?` for one character.
    pub origins: Vec<String>,
    /// What `openapi_url` and `base_url` may name.
    pub guard: Guard,
    /// Whether those targets ask for a token that the gateway has verified.
    pub passes_token_to_targets: bool,
    /// Whether the tools of functions and outside APIs have output schemas.
    pub structured_content: bool,
    /// Outside APIs. Each one's `url` is its document, and may be a `file` URL.
    pub apis: Vec<OutsideApi>,
    /// Remote MCP servers.
    pub servers: Vec<Remote>,
}

/// An API that the settings name.
#[derive(Clone, PartialEq)]
pub struct OutsideApi {
    /// Its name, document and credentials.
    pub remote: Remote,
    /// Put before each path. Its query is added to each call's. `None` is the document's own.
    pub base_url: Option<Url>,
}
