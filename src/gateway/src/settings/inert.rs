//! SlimFaas's settings that change nothing here. They are still checked, so that a file that
//! SlimFaas would refuse does not pass unnoticed.

use serde_json::{Map, Value};

use self::Kind::*;
use super::LogLevel;
use super::reader::Reader;
use super::value::{boolean, decimal, one_of, whole};

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Flag,
    /// A whole number in a range.
    Between(u64, u64),
    Decimal,
    Word(&'static [&'static str]),
    /// `hh:mm:ss`.
    Span,
    /// A JSON object, as text or as a section, whose `warmupRounds` is positive.
    RaftOptions,
}

const COUNT: Kind = Between(0, i64::MAX as u64);
const POSITIVE: Kind = Between(1, i64::MAX as u64);
const PORT: Kind = Between(0, 65_535);

/// A name, its type and its default.
type Row = (&'static str, Kind, &'static str);

/// These belong to .NET or only tune a period, so nobody misses their effect.
#[rustfmt::skip]
const SILENT: &[Row] = &[
    ("ASPNETCORE_ENVIRONMENT", Text, ""),
    ("AllowedHosts", Text, "*"),
    ("Kestrel__Limits__KeepAliveTimeout", Span, "00:05:00"),
    ("Kestrel__Limits__RequestHeadersTimeout", Span, "00:05:00"),
    ("Kestrel__Limits__MinRequestBodyDataRate__BytesPerSecond", Decimal, "240"),
    ("Kestrel__Limits__MinRequestBodyDataRate__GracePeriod", Span, "00:00:10"),
    ("RaftClientHandler__ConnectTimeoutMilliseconds", COUNT, "2000"),
    ("RaftClientHandler__PooledConnectionLifetimeMinutes", COUNT, "5"),
    ("RaftClientHandler__PooledConnectionIdleTimeoutSeconds", COUNT, "30"),
    ("RaftClientHandler__MaxConnectionsPerServer", COUNT, "100"),
    ("Workers__QueuesDelayMilliseconds", COUNT, "10"),
    ("Workers__ReplicasSynchronizationDelayMilliseconds", COUNT, "3000"),
    ("Workers__ScaleReplicasDelayMilliseconds", COUNT, "1000"),
    ("Workers__HistorySynchronizationDelayMilliseconds", COUNT, "500"),
    ("Workers__JobsDelayMilliseconds", COUNT, "1000"),
    ("Workers__JobsConfigurationDelayMilliseconds", COUNT, "1000"),
    ("Workers__HealthDelayMilliseconds", COUNT, "1000"),
    ("Workers__HealthDelayToStartHealthCheckSeconds", COUNT, "20"),
    ("Workers__HealthDelayToExitSeconds", COUNT, "60"),
    ("SlimFaas__StatusStream__QueueLengthsCacheMilliseconds", COUNT, "1000"),
    ("SlimFaas__StatusStream__JobsCacheMilliseconds", COUNT, "1000"),
    ("SlimFaas__StatusStream__PeerSyncIntervalMilliseconds", COUNT, "2000"),
    ("SlimFaas__StatusStream__PeerSyncInitialDelayMilliseconds", COUNT, "5000"),
    ("SlimFaas__StatusStream__KnownIdsLimit", COUNT, "10000"),
    ("SlimData__AllowColdStart", Flag, "false"),
    ("SlimData__WarmupRounds", POSITIVE, "10000"),
    ("SlimData__Configuration", RaftOptions, ""),
    ("SlimData__BatchMode", Word(&["Global", "PartitionedByKey"]), "Global"),
    ("SlimData__BatchPartitionCount", Word(&["2", "4", "8", "16"]), "8"),
    ("SlimData__LowLoadFastPath", Flag, "true"),
    ("SlimData__LowLoadRequestsPerSecond", Decimal, "10"),
    ("SlimData__QueueLowLatencyEnabled", Flag, "true"),
    ("SlimData__QueueMutationMaxWaitMilliseconds", Between(0, 225), "5"),
];

/// Whoever changes one of these expects something that will not happen, and is told so.
#[rustfmt::skip]
const WARNED: &[Row] = &[
    ("SlimFaas__Local__NodeCount", POSITIVE, "3"),
    ("SlimFaas__Local__NodeNamePrefix", Text, "slimfaas-"),
    ("SlimFaas__Local__SlimDataPortBase", PORT, "3262"),
    ("SlimFaas__Local__HttpPortBase", PORT, "30021"),
    ("SlimFaas__Local__FunctionName", Text, "memory-function"),
    ("SlimFaas__Local__FunctionHost", Text, "127.0.0.1"),
    ("SlimFaas__Local__FunctionPort", PORT, "5050"),
    ("SlimFaas__Local__NumberParallelRequest", POSITIVE, "64"),
    ("SlimFaas__Process__SupervisorUrl", Text, ""),
    ("SlimFaas__Process__Token", Text, ""),
    ("SlimData__Files__UnknownLengthReservationBytes", POSITIVE, "268435456"),
];

pub(super) fn check(reader: &mut Reader) {
    for &row in SILENT {
        read(reader, row);
    }
    for library in ["DotNext", "Microsoft", "System"] {
        for (_, entry) in reader.starting_with(&format!("Logging__LogLevel__{library}")) {
            reader.parse(&entry, &entry.value, &str::parse::<LogLevel>);
        }
    }

    for &row @ (name, _, default) in WARNED {
        let value = read(reader, row).unwrap_or_else(|| default.into());
        if value != default {
            reader.warn_of_no_effect(name);
        }
    }
}

/// The setting's value, spelt as its default is.
fn read(reader: &mut Reader, (name, kind, _): Row) -> Option<String> {
    match kind {
        Text => reader.get(name, |text: &str| Ok(text.to_owned())),
        Flag => reader.get(name, boolean).map(|flag| flag.to_string()),
        Between(least, most) => reader.get(name, whole(least..=most)).map(|n| n.to_string()),
        Decimal => reader.get(name, decimal(0.0..=1e12)).map(|n| n.to_string()),
        Word(words) => {
            let choices: Vec<_> = words.iter().map(|&word| (word, word)).collect();
            reader.get(name, one_of(&choices)).map(String::from)
        }
        Span => reader.get(name, span),
        RaftOptions => {
            let section = reader.section(name).pop().map(|(_, entry)| entry.name);
            let object = reader
                .get(name, raft_options)
                .filter(|object| !object.is_empty());
            object
                .map(|object| Value::Object(object).to_string())
                .or(section)
        }
    }
}

fn span(text: &str) -> Result<String, String> {
    let is_number = |part: &str| part.parse::<u32>().is_ok();
    if text.matches(':').count() <= 3 && text.split([':', '.']).all(is_number) {
        return Ok(text.into());
    }
    Err("a duration as hh:mm:ss".into())
}

pub(super) fn object(text: &str) -> Result<Map<String, Value>, String> {
    // The parser's own message could quote the text, which may hold secrets.
    jsonc_parser::parse_to_serde_value(text, &Default::default()).map_err(|error| {
        let (line, column) = (error.line_display(), error.column_display());
        format!("a JSON object (see line {line}, column {column} of the value)")
    })
}

fn raft_options(text: &str) -> Result<Map<String, Value>, String> {
    let options = object(text)?;
    for (_, rounds) in options
        .iter()
        .filter(|(name, _)| name.eq_ignore_ascii_case("warmupRounds"))
    {
        whole(1..=i32::MAX)(rounds.to_string().trim_matches('"'))
            .map_err(|expected| format!("warmupRounds to be {expected}"))?;
    }
    Ok(options)
}
