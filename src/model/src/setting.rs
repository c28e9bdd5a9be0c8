//! The names of gateway settings.

/// The section whose keys are the user's own words, and so keep their case.
pub const META_SECTION: &str = "McpMetaHeaderMapping";

/// The one spelling that all of a name's spellings share: lower case, with `__` between parts.
pub fn key(name: &str) -> String {
    let name = name.trim();
    if let Some((section, rest)) = name.split_at_checked(META_SECTION.len())
        && section.eq_ignore_ascii_case(META_SECTION)
        && let Some(meta_key) = rest.strip_prefix("__").or(rest.strip_prefix(':'))
    {
        return format!("{}__{meta_key}", section.to_ascii_lowercase());
    }
    name.to_ascii_lowercase().replace(':', "__")
}
