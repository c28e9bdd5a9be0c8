//! Names that every client and model takes, for tools and their arguments.

use std::collections::HashSet;

use super::clip;
use super::operation::Operation;

const MAX_LENGTH: usize = 64;
const HASH_LENGTH: usize = 8;
/// A shortened name keeps this much of its start, and then its end, where paths differ.
const KEPT_START: usize = 30;

pub(super) struct ToolName {
    pub(super) listed: String,
    pub(super) bare: String,
}

/// A name as the document has it.
struct Wish<'w> {
    name: &'w str,
    /// What it becomes if it is illegal or taken, best first.
    repairs: Vec<String>,
    /// What tells it from all others, whatever is added to the document later.
    identity: &'w str,
}

fn in_tool(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-')
}

fn in_argument(letter: char) -> bool {
    in_tool(letter) || letter == '.'
}

/// One `_` for each run of other characters between legal ones.
fn repair(name: &str, is_legal: fn(char) -> bool) -> String {
    let words = name.split(|it| !is_legal(it)).filter(|it| !it.is_empty());
    words.collect::<Vec<_>>().join("_")
}

/// A name for a schema under `$defs`, which needs no escape in a reference.
pub(super) fn of_definition(reference: &str) -> String {
    let name = reference.rsplit('/').next().unwrap_or_default();
    repair(clip(name, MAX_LENGTH), in_argument)
}

/// What an operation asks to be called, which may yet need repair.
pub(super) fn of_operation(id: Option<&str>, method: &str, path: &str) -> String {
    match id.filter(|id| id.contains(|it: char| it.is_ascii_alphanumeric())) {
        Some(id) => id.trim().to_owned(),
        None => method.to_lowercase() + &path.replace('/', "_").replace(['{', '}'], ""),
    }
}

pub(super) fn of_tools(operations: &[Operation], prefix: Option<&str>) -> Vec<ToolName> {
    let grant_all = |names: &[String], kept| {
        let wishes = names.iter().zip(operations).map(|(name, operation)| Wish {
            name,
            repairs: vec![repair(name, in_tool)],
            identity: &operation.place,
        });
        grant(&wishes.collect::<Vec<_>>(), in_tool, kept)
    };
    let wished: Vec<_> = operations.iter().map(|it| it.name.clone()).collect();
    let bare = grant_all(&wished, KEPT_START);
    let listed = match prefix.map(|it| repair(it, in_tool)) {
        Some(prefix) => {
            let prefix = clip(&prefix, MAX_LENGTH);
            let wished: Vec<_> = bare.iter().map(|it| format!("{prefix}_{it}")).collect();
            grant_all(&wished, KEPT_START.max(prefix.len() + 1))
        }
        None => bare.clone(),
    };
    let names = listed.into_iter().zip(bare);
    (names.map(|(listed, bare)| ToolName { listed, bare })).collect()
}

/// Takes each argument's name and place, such as `query`. Of equal names the first stays as it is.
pub(super) fn of_arguments<'a>(arguments: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    let wishes = arguments.map(|(name, place)| {
        // `Date<` and `Date>` must not differ by a hash alone.
        let spelled = [
            ("<=", " lte "),
            (">=", " gte "),
            ("<", " lt "),
            (">", " gt "),
        ];
        let spelled = (spelled.iter()).fold(name.to_owned(), |it, (from, to)| it.replace(from, to));
        let placed = format!("{spelled} {place}");
        Wish {
            name,
            repairs: vec![repair(&spelled, in_argument), repair(&placed, in_argument)],
            identity: place,
        }
    });
    grant(&wishes.collect::<Vec<_>>(), in_argument, KEPT_START)
}

fn grant(wishes: &[Wish<'_>], is_legal: fn(char) -> bool, kept: usize) -> Vec<String> {
    let mut taken = HashSet::new();
    let mut take = |name: &str| {
        let fits = (1..=MAX_LENGTH).contains(&name.len()) && name.chars().all(is_legal);
        (fits && taken.insert(name.to_owned())).then(|| name.to_owned())
    };
    // Legal names go first, so that no repaired one takes their place.
    let unchanged: Vec<_> = wishes.iter().map(|wish| take(wish.name)).collect();
    let granted = wishes.iter().zip(unchanged).map(|(wish, unchanged)| {
        let mut name = unchanged.or_else(|| wish.repairs.iter().find_map(|it| take(it)));
        let mut hasher = blake3::Hasher::new();
        loop {
            if let Some(name) = name {
                return name;
            }
            hasher.update(wish.name.as_bytes());
            let hash = hasher.update(wish.identity.as_bytes()).finalize().to_hex();
            let stem = shorten(&repair(wish.name, is_legal), kept);
            name = take(&format!("{stem}_{}", &hash[..HASH_LENGTH]));
        }
    });
    granted.collect()
}

/// Makes room for a hash in a name that is all ASCII.
fn shorten(name: &str, kept: usize) -> String {
    const ROOM: usize = MAX_LENGTH - HASH_LENGTH - 1;
    if name.len() <= ROOM {
        return name.to_owned();
    }
    let start = &name[..kept.min(ROOM)];
    let end = &name[name.len() - (ROOM - start.len())..];
    // The end resumes with a whole word.
    [
        start.trim_end_matches('_'),
        end.find('_').map_or(end, |at| &end[at..]),
    ]
    .concat()
}
