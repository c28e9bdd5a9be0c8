//! Valid JSON documents with a few values changed, which are still JSON.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use crate::word;

/// `valid` with up to seven values replaced, removed, or added under one of `keys`. A new value is
/// another part of the document, an extreme one, or an item of the list `odd`.
pub fn altered(
    valid: impl Strategy<Value = Value>,
    keys: &'static str,
    odd: Value,
) -> impl Strategy<Value = Value> {
    let extreme = json!([
        null,
        true,
        false,
        -1,
        0,
        1e-300,
        1e300,
        u32::MAX,
        u64::MAX,
        i64::MIN,
        "",
        " ",
        "é\0\n\"",
        [],
        [[]],
        {}
    ]);
    let lists = [extreme, odd];
    let odd = Vec::from_iter(lists.iter().filter_map(Value::as_array).flatten().cloned());
    let change = (any::<[Index; 2]>(), word(keys), select(odd), 0..5);
    let changes = prop_oneof![
        prop::collection::vec(change.clone(), 1..3),
        prop::collection::vec(change, 1..8)
    ];
    (valid, changes).prop_map(|(mut document, changes)| {
        for ([to, from], key, odd, kind) in changes {
            let mut all = Vec::new();
            pointers(&document, String::new(), &mut all);
            let copy = document.pointer(from.get::<String>(&all));
            let value = copy.filter(|_| kind % 2 == 1).cloned().unwrap_or(odd);
            match document.pointer_mut(to.get::<String>(&all)) {
                Some(Value::Object(map)) if kind < 2 => drop(map.insert(key.into(), value)),
                Some(Value::Object(map)) if kind == 4 && !map.is_empty() => {
                    let (gone, mut places) = (from.index(map.len()), 0..);
                    map.retain(|_, _| places.next() != Some(gone));
                }
                place => *place.expect("the pointer was just found") = value,
            }
        }
        document
    })
}

fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
    for (key, child) in value.as_object().into_iter().flatten() {
        let step = key.replace('~', "~0").replace('/', "~1");
        pointers(child, format!("{at}/{step}"), all);
    }
    for (step, child) in value.as_array().into_iter().flatten().enumerate() {
        pointers(child, format!("{at}/{step}"), all);
    }
    all.push(at);
}
