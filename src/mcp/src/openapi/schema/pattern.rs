//! Regular expressions that JavaScript, Python and Rust all read alike.
//!
//! Documents hold patterns of Java, .NET, Go and Ruby. A client that cannot compile one refuses the
//! tool, or the whole list.

const MAX_BYTES: usize = 4096;

#[derive(Clone)]
pub(super) struct Pattern {
    pub(super) text: String,
    /// It looks ahead or refers back, so matching could take exponential time.
    pub(super) backtracks: bool,
}

impl Pattern {
    /// The pattern in the common syntax, if it has a spelling there.
    pub(super) fn portable(source: &str) -> Option<Self> {
        (source.len() <= MAX_BYTES).then_some(())?;
        // A JavaScript literal, pasted with its slashes, would match nothing.
        let source = match source.strip_prefix('/').filter(|it| it.starts_with('^')) {
            Some(literal) => literal.strip_suffix('/')?,
            None => source,
        };
        let (mut text, mut backtracks, mut in_class) = (String::new(), false, false);
        let mut letters = source.chars();
        while let Some(letter) = letters.next() {
            let rest = letters.as_str();
            match letter {
                '\\' => match letters.next()? {
                    'A' if !in_class => text.push('^'),
                    'z' | 'Z' if !in_class => text.push('$'),
                    'p' | 'P' | 'k' | 'c' => return None,
                    'u' if rest.starts_with("u{") => return None,
                    escaped => {
                        backtracks |= matches!(escaped, '1'..='9');
                        // JavaScript's Unicode mode refuses a needless escape.
                        if escaped.is_ascii_alphanumeric()
                            || r"^$\.*+?()[]{}|/".contains(escaped)
                            || escaped == '-' && in_class
                        {
                            text.push('\\');
                        }
                        text.push(escaped);
                        // In `[\w-.]` the dash is no range.
                        let is_set = in_class && "wdsWDS".contains(escaped);
                        if is_set && letters.as_str().starts_with('-') {
                            text.push_str(r"\-");
                            letters.next();
                        }
                    }
                },
                // POSIX classes, and Java's nested ones.
                '[' if in_class && rest.starts_with([':', '^']) => return None,
                '[' if in_class => text.push_str(r"\["),
                '[' if rest.starts_with(']') || rest.starts_with("^]") => return None,
                '[' | ']' => {
                    in_class = letter == '[';
                    text.push(letter);
                }
                '(' if !in_class && rest.starts_with('?') => {
                    // Flags, names and looking behind differ between the engines.
                    rest[1..].starts_with([':', '=', '!']).then_some(())?;
                    backtracks |= !rest.starts_with("?:");
                    text.push(letter);
                }
                _ => text.push(letter),
            }
        }
        jsonschema_regex::is_valid_ecma_regex(&text).then_some(Self { text, backtracks })
    }
}
