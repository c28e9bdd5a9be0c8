//! An operation's path, with its placeholders.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// What may not stand in a URI. The document's own escapes stay.
const ILLEGAL: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

#[derive(Debug)]
pub(super) enum Piece {
    Text(String),
    /// The number of the placeholder.
    Value(usize),
}

#[derive(Debug)]
pub(super) struct Template {
    pub(super) pieces: Vec<Piece>,
    /// Some documents tell operations apart by a fixed query, as in `/items?beta=true`.
    pub(super) query: String,
}

pub(super) struct Placeholder<'d> {
    pub(super) name: &'d str,
    /// It stands for several segments, as `{+name}`, `{proxy+}` and `{name=shelves/*}` do.
    pub(super) takes_slashes: bool,
}

/// Whether a server could read a step up or in place into an escaped path.
pub(super) fn has_dot_segment(path: &str) -> bool {
    if !path.contains(['.', '%']) {
        return false;
    }
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    // Servlet containers ignore what follows a semicolon.
    let mut segments = decoded.split(['/', '\\']);
    segments.any(|it| matches!(it.split(';').next(), Some("." | "..")))
}

impl Template {
    pub(super) fn parse(path: &str) -> Result<(Self, Vec<Placeholder<'_>>), String> {
        // A fragment only tells two operations on one path apart.
        let path = path.split('#').next().unwrap_or_default().trim();
        let (path, query) = match path.split_once("{?") {
            Some((path, _)) => (path, ""),
            None => path.split_once('?').unwrap_or((path, "")),
        };
        let escape = |text| utf8_percent_encode(text, ILLEGAL).to_string();
        let mut pieces = Vec::new();
        let mut placeholders = indexmap::IndexMap::new();
        if !path.starts_with('/') {
            pieces.push(Piece::Text("/".into()));
        }
        let mut rest = path;
        while let Some((before, after)) = rest.split_once('{') {
            let (inside, after) = after
                .split_once('}')
                .ok_or("its path has a `{` with no `}`")?;
            let bare = inside.split(['=', ':']).next().unwrap_or_default();
            let name = bare.trim_matches(['+', '*', ' ']);
            if name.is_empty() || inside.contains('{') {
                return Err("its path has a placeholder that is not a name".into());
            }
            let takes_slashes = bare.contains(['+', '*']) || inside.contains('*');
            let entry = placeholders.entry(name);
            pieces.extend([Piece::Text(escape(before)), Piece::Value(entry.index())]);
            entry.or_insert(Placeholder {
                name,
                takes_slashes,
            });
            rest = after;
        }
        pieces.push(Piece::Text(escape(rest)));
        if has_dot_segment(path) {
            return Err("its path has a `.` or `..` segment".into());
        }
        // A pair with a placeholder is sent as the parameter that it is.
        let fixed = query
            .split('&')
            .filter(|it| !it.is_empty() && !it.contains('{'));
        let query = fixed.map(escape).collect::<Vec<_>>().join("&");
        Ok((Self { pieces, query }, placeholders.into_values().collect()))
    }

    /// Whether the fixed query has this parameter.
    pub(super) fn fixes(&self, name: &str) -> bool {
        form_urlencoded::parse(self.query.as_bytes()).any(|(key, _)| key == name)
    }
}
