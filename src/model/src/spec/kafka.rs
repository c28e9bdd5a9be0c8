//! The JSON of `SlimGate/Kafka`.

use serde::Deserialize;

/// A topic and a consumer group whose lag wakes a function.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
pub struct KafkaBinding {
    /// What the function consumes.
    pub topic: String,
    /// The group that it commits its offsets under.
    pub consumer_group_id: String,
    /// The lag that wakes it. With 0 it never sleeps.
    pub min_pending_messages: u64,
    /// The least time between two counted wake-ups of a function that is awake already.
    pub cooldown_seconds: i32,
    /// How long it stays awake after its commits have advanced.
    pub activity_keep_alive_seconds: i32,
    /// The least advance that counts.
    pub min_consumed_delta_for_activity: u64,
}

impl Default for KafkaBinding {
    fn default() -> Self {
        Self {
            topic: String::new(),
            consumer_group_id: String::new(),
            min_pending_messages: 1,
            cooldown_seconds: 30,
            activity_keep_alive_seconds: 60,
            min_consumed_delta_for_activity: 1,
        }
    }
}

impl KafkaBinding {
    /// Says what was expected, unless a broker could know its topic and group.
    pub fn check(&self) -> Result<(), &'static str> {
        let is_legal = |it: u8| it.is_ascii_alphanumeric() || b"._-".contains(&it);
        if !(1..=249).contains(&self.topic.len()) || !self.topic.bytes().all(is_legal) {
            Err("a Topic of 1 to 249 letters, digits, dots, dashes or underscores")
        } else if self.consumer_group_id.trim().is_empty() {
            Err("a ConsumerGroupId")
        } else {
            Ok(())
        }
    }

    /// One binding, or a list of them.
    pub(super) fn list(json: &str) -> Result<Vec<Self>, String> {
        let bindings = match json.starts_with('[') {
            true => serde_json::from_str(json),
            false => serde_json::from_str(json).map(|one| vec![one]),
        };
        let bindings: Vec<Self> = bindings.map_err(|error| {
            format!(r#"JSON such as {{"Topic":"orders","ConsumerGroupId":"billing"}} ({error})"#)
        })?;
        bindings.iter().try_for_each(Self::check)?;
        Ok(bindings)
    }
}
