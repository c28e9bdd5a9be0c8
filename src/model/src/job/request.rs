//! What a caller or a schedule asks of a job.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::Resources;
use super::fields::{self, Fields, Read};

/// The body of a request for a run or a schedule. Its keys are read in any case.
///
/// Users' JSON goes through `parse`. The serde form is for JSON that the gateway wrote itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase", default)]
pub struct JobRequest {
    /// A cron expression. Only a schedule has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    /// The IANA zone of `Schedule`, if it is not UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// The container's arguments, or what is appended to the local command.
    pub args: Vec<String>,
    /// An image on the definition's whitelist. Empty means the definition's own.
    pub image: String,
    /// Has no effect: the definition's holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff_limit: Option<u32>,
    /// Has no effect: the definition's holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds_after_finished: Option<u32>,
    /// Has no effect: the definition's holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_policy: Option<String>,
    /// Can only lower the definition's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// Each replaces the definition's variable of that name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environments: Option<Vec<EnvVar>>,
    /// Replaces the definition's, even if it is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub depends_on: Option<Vec<String>>,
}

/// An environment variable. `Debug` leaves its value out.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct EnvVar {
    /// Its name.
    pub name: String,
    /// Where its value comes from.
    #[serde(flatten)]
    pub source: EnvSource,
}

/// A variable's value, or a reference, which only Kubernetes follows.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum EnvSource {
    /// The value itself.
    Value(String),
    /// An entry of a Secret.
    #[serde(rename_all = "PascalCase")]
    SecretRef {
        /// The Secret.
        name: String,
        /// The entry.
        key: String,
    },
    /// An entry of a ConfigMap.
    #[serde(rename_all = "PascalCase")]
    ConfigMapRef {
        /// The ConfigMap.
        name: String,
        /// The entry.
        key: String,
    },
    /// A field of the pod.
    #[serde(rename_all = "PascalCase")]
    FieldRef {
        /// Such as `metadata.name`.
        field_path: String,
    },
    /// A request or limit of a container.
    #[serde(rename_all = "PascalCase")]
    ResourceFieldRef {
        /// Empty means the run's own.
        container_name: String,
        /// Such as `limits.cpu`.
        resource: String,
        /// Empty means 1.
        divisor: String,
    },
}

impl JobRequest {
    /// The most that a request may take, as it is sent and as it is stored.
    pub const MAX_BYTES: usize = 120 << 10;

    /// Reads a body. The error names the key at fault, and never a value.
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        Self::read(&fields::json(json)?)
    }

    /// As [`parse`](Self::parse), for JSON that has been parsed.
    pub fn read(value: &Value) -> Result<Self, String> {
        let fields = Fields::of(value)?;
        let depends_on = fields.get("DependsOn", fields::dependencies)?;
        Ok(Self {
            schedule: fields.get("Schedule", fields::text)?,
            time_zone: fields.get("TimeZone", fields::text)?,
            args: fields.get("Args", fields::texts)?.unwrap_or_default(),
            image: fields.get("Image", fields::text)?.unwrap_or_default(),
            backoff_limit: fields.get("BackoffLimit", fields::count)?,
            ttl_seconds_after_finished: fields.get("TtlSecondsAfterFinished", fields::count)?,
            restart_policy: fields.get("RestartPolicy", fields::text)?,
            resources: fields.get("Resources", Resources::read)?,
            environments: fields.get("Environments", EnvVar::read_list)?,
            depends_on: depends_on.map(|it| it.iter().map(ToString::to_string).collect()),
        })
    }

    /// The JSON that is stored, which [`parse`](Self::parse) reads back.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("every key of a request is a string")
    }

    pub(super) fn read_schedules(value: &Value) -> Read<Vec<Self>> {
        fields::list(value, Self::read)
    }
}

impl EnvVar {
    /// A variable with a plain value.
    pub fn new(name: impl Into<String>, value: impl Into<String>) -> Self {
        let (name, source) = (name.into(), EnvSource::Value(value.into()));
        Self { name, source }
    }

    /// Its value, unless it is a reference.
    pub fn value(&self) -> Option<&str> {
        match &self.source {
            EnvSource::Value(value) => Some(value),
            _ => None,
        }
    }

    pub(super) fn read_list(value: &Value) -> Read<Vec<Self>> {
        fields::list(value, Self::read)
    }

    fn read(value: &Value) -> Read<Self> {
        let fields = Fields::of(value)?;
        let name = fields.required("Name")?;
        if name.contains('=') || name.contains(char::is_control) {
            return Err("Name: expected no '=' and no control character".into());
        }
        let references = [
            fields.get("SecretRef", |it| {
                entry(it).map(|(name, key)| EnvSource::SecretRef { name, key })
            })?,
            fields.get("ConfigMapRef", |it| {
                entry(it).map(|(name, key)| EnvSource::ConfigMapRef { name, key })
            })?,
            fields.get("FieldRef", |it| {
                let field_path = Fields::of(it)?.required("FieldPath")?;
                Ok(EnvSource::FieldRef { field_path })
            })?,
            fields.get("ResourceFieldRef", |it| {
                let fields = Fields::of(it)?;
                let optional = |key| fields.get(key, fields::text).map(Option::unwrap_or_default);
                Ok(EnvSource::ResourceFieldRef {
                    container_name: optional("ContainerName")?,
                    resource: fields.required("Resource")?,
                    divisor: optional("Divisor")?,
                })
            })?,
        ];
        let value = fields.get("Value", fields::text)?.unwrap_or_default();
        let source = references.into_iter().flatten().next();
        let source = source.unwrap_or(EnvSource::Value(value));
        Ok(Self { name, source })
    }
}

fn entry(value: &Value) -> Read<(String, String)> {
    let fields = Fields::of(value)?;
    Ok((fields.required("Name")?, fields.required("Key")?))
}

impl fmt::Debug for EnvVar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}=…", self.name)
    }
}
