//! Entries of `tools/list`, kept as ready bytes.

use bytes::Bytes;
use indexmap::IndexMap;
use serde_json::value::RawValue;

use crate::openapi;

/// One tool. Its name is apart from the rest, so that a prefix costs no second copy of a schema.
#[derive(Clone, Debug)]
pub(crate) struct Listed {
    pub(crate) name: String,
    /// An object with every other member.
    rest: Bytes,
}

type Members<'a> = IndexMap<String, &'a RawValue>;

impl Listed {
    pub(crate) fn of_operation(tool: &openapi::Tool) -> Self {
        let mut json = serde_json::to_vec(tool).expect("a tool is JSON");
        // The name comes first and needs no escape, so the rest starts at the first comma.
        let comma = r#"{"name":"""#.len() + tool.name().len();
        debug_assert_eq!(json[comma], b',');
        json[comma] = b'{';
        Self {
            name: tool.name().to_owned(),
            rest: Bytes::from(json.into_boxed_slice()).slice(comma..),
        }
    }

    /// `None` if a server's tool has no name.
    pub(crate) fn of(tool: &crate::servers::Tool) -> Option<Self> {
        let rest: IndexMap<_, _> = tool.iter().filter(|it| it.0 != "name").collect();
        Some(Self {
            name: tool.get("name")?.as_str()?.to_owned(),
            rest: serde_json::to_vec(&rest).ok()?.into(),
        })
    }

    /// The same, with each of these members in the place of its own.
    pub(crate) fn with(&self, changes: &[(&str, Box<RawValue>)]) -> Self {
        let mut members: Members = serde_json::from_slice(&self.rest).expect("it was an object");
        members.extend(changes.iter().map(|(name, it)| (name.to_string(), &**it)));
        Self {
            name: self.name.clone(),
            rest: serde_json::to_vec(&members).expect("keys are text").into(),
        }
    }

    pub(crate) fn has(&self, member: &str) -> bool {
        serde_json::from_slice::<Members>(&self.rest).is_ok_and(|it| it.contains_key(member))
    }

    pub(crate) fn size(&self) -> usize {
        self.name.len() + self.rest.len() + r#""name":"",,"#.len()
    }
}

/// Appends `tools` to `json`, as an array.
pub(crate) fn write<'a>(json: &mut Vec<u8>, tools: impl Iterator<Item = &'a Listed> + Clone) {
    json.reserve(tools.clone().map(Listed::size).sum::<usize>() + 8);
    json.push(b'[');
    for (at, tool) in tools.enumerate() {
        json.extend_from_slice(if at == 0 { b"" } else { b"," });
        json.extend_from_slice(br#"{"name":"#);
        serde_json::to_writer(&mut *json, &tool.name).expect("text is JSON");
        json.extend_from_slice(if *tool.rest == *b"{}" { b"" } else { b"," });
        json.extend_from_slice(&tool.rest[1..]);
    }
    json.push(b']');
}
