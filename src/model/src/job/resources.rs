//! The CPU and memory of a run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields::{self, Fields, Read};

type Amounts = BTreeMap<String, String>;

/// Amounts by resource, such as `cpu` and `memory`, in Kubernetes' notation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "PascalCase", default)]
#[schema(as = JobResources)]
pub struct Resources {
    /// What is reserved.
    pub requests: BTreeMap<String, String>,
    /// What may be used.
    pub limits: BTreeMap<String, String>,
}

/// The value of an amount such as `250m` or `1Gi`, in cores or bytes.
pub fn quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(|it: char| it.is_ascii_alphabetic());
    let unit = match &text[number.len()..] {
        "" => 1.0,
        "m" => 1e-3,
        "k" => 1e3,
        "Ki" => 1024.0,
        unit => {
            let (base, prefix) = unit
                .strip_suffix('i')
                .map_or((1e3, unit), |it| (1024.0, it));
            let at = ["M", "G", "T", "P", "E"]
                .iter()
                .position(|it| *it == prefix)?;
            f64::powi(base, at as i32 + 2)
        }
    };
    let value = number.parse::<f64>().ok()? * unit;
    (value.is_finite() && value.is_sign_positive()).then_some(value)
}

impl Resources {
    /// Gives a side that is empty 100m of CPU and 100Mi of memory, or what agrees with the other.
    #[must_use]
    pub fn or_default(mut self) -> Self {
        let usual = [("cpu", "100m"), ("memory", "100Mi")];
        let usual = Amounts::from(usual.map(|(key, amount)| (key.into(), amount.into())));
        if self.limits.is_empty() {
            self.limits = usual.clone();
            for (key, limit) in &mut self.limits {
                if let Some(request) = self.requests.get(key).filter(|it| exceeds(it, limit)) {
                    limit.clone_from(request);
                }
            }
        }
        if self.requests.is_empty() {
            self.requests = lowered(&usual, &self.limits);
        }
        self
    }

    /// These, with each amount that `asked` has less of.
    pub(super) fn lowered_to(&self, asked: &Self) -> Self {
        let limits = lowered(&self.limits, &asked.limits);
        // Kubernetes refuses a request above its limit.
        let requests = lowered(&lowered(&self.requests, &asked.requests), &limits);
        Self { requests, limits }
    }

    pub(super) fn amounts(&self) -> impl Iterator<Item = (&String, &String)> {
        self.requests.iter().chain(&self.limits)
    }

    pub(super) fn read(value: &Value) -> Read<Self> {
        let fields = Fields::of(value)?;
        Ok(Self {
            requests: fields.get("Requests", amounts)?.unwrap_or_default(),
            limits: fields.get("Limits", amounts)?.unwrap_or_default(),
        })
    }
}

fn exceeds(amount: &str, other: &str) -> bool {
    quantity(amount) > quantity(other)
}

fn lowered(most: &Amounts, asked: &Amounts) -> Amounts {
    let lower = |(key, most): (&String, &String)| {
        // To a container engine, a limit of zero is no limit.
        let fits = |it: &&String| !exceeds(it, most) && exceeds(it, "0");
        let amount = asked.get(key).filter(fits).unwrap_or(most);
        (key.clone(), amount.clone())
    };
    most.iter().map(lower).collect()
}

fn amounts(value: &Value) -> Read<Amounts> {
    let entries = Fields::of(value)?.each(|key, value| {
        let number = value.as_number().map(ToString::to_string);
        let amount = number.map_or_else(|| fields::text(value), Ok)?;
        quantity(&amount).ok_or("expected an amount such as 250m, 512Mi or 2")?;
        let usual = ["cpu", "memory"];
        let usual = usual.into_iter().find(|it| it.eq_ignore_ascii_case(key));
        Ok((usual.unwrap_or(key).to_owned(), amount))
    })?;
    Ok(entries.into_iter().collect())
}
