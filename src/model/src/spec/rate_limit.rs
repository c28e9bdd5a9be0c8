//! The JSON of `SlimGate/RateLimit`.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;

const EXAMPLE: &str = r#"JSON such as {"PerSecond":10,"Burst":20,"By":"address"}"#;
const YEAR_SECONDS: f64 = 366.0 * 24.0 * 3600.0;

/// How fast calls may come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RateLimit {
    /// The time in which one call is earned: the inverse of `PerSecond`. It is not zero.
    pub period: Duration,
    /// `Burst`: the most calls that can be saved up.
    pub burst: NonZeroU32,
    /// `By`.
    pub by: LimitBy,
}

/// Whose calls are counted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LimitBy {
    /// Everyone's.
    Function,
    /// Those from one address.
    Address,
    /// Those whose tokens have one `sub`. A call without one is counted by its address.
    Subject,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct Written {
    per_second: f64,
    burst: Option<u32>,
    by: Option<String>,
}

impl RateLimit {
    /// Reads an annotation. The error says what was expected.
    pub(super) fn parse(json: &str) -> Result<Self, String> {
        let written: Written =
            serde_json::from_str(json).map_err(|error| format!("{EXAMPLE} ({error})"))?;
        let per_second = written.per_second;
        if per_second <= 0.0 || per_second > 1e9 {
            return Err("a PerSecond above 0 and up to 1000000000".into());
        }
        let burst = NonZeroU32::new(written.burst.unwrap_or(per_second.ceil() as u32))
            .ok_or("a Burst of 1 or more")?;
        if f64::from(burst.get()) / per_second > YEAR_SECONDS {
            return Err("a Burst that PerSecond earns within a year".into());
        }
        let by = match written.by.map(|it| it.to_ascii_lowercase()).as_deref() {
            None | Some("function") => LimitBy::Function,
            Some("address") => LimitBy::Address,
            Some("subject") => LimitBy::Subject,
            Some(_) => return Err("a By that is function, address or subject".into()),
        };
        let period = Duration::from_secs_f64(per_second.recip());
        Ok(Self { period, burst, by })
    }
}
