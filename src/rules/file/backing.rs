//! Reads the `[backing]` table: who may use the bucket directly, and when raw data goes cold.

use super::reader::Field;
use super::zones::folder;
use crate::model::Result;
use crate::rules::Cloud;
use crate::rules::backing::{CLASSES, Settings};

const DAY_SECONDS: u64 = 86_400;

pub fn read(field: Field) -> Result<Settings> {
    let table = field.table("[backing]", &["gateway", "auditors", "readers", "cold_after", "cold_class"])?;
    let defaults = Settings::default();
    let class = |field: Field| Ok(CLASSES[field.word(&CLASSES.map(|[name, ..]| name))?]);
    let mut settings = Settings {
        gateway: table.list("gateway", identity)?,
        auditors: table.list("auditors", identity)?,
        cold_after_days: table.read("cold_after", days)?.unwrap_or(defaults.cold_after_days),
        cold_class: table.read("cold_class", class)?.unwrap_or(defaults.cold_class),
        ..defaults
    };
    for (identities, prefixes) in table.list("readers", readers)? {
        for identity in identities {
            settings.readers.entry(identity).or_default().extend(prefixes.iter().cloned());
        }
    }
    Ok(settings)
}

fn readers(field: Field) -> Result<(Vec<String>, Vec<String>)> {
    let table = field.table("[[backing.readers]]", &["to", "on"])?;
    let to = table.require("to", "[\"arn:aws:iam::123456789012:role/warehouse\"]")?.some(identity)?;
    let prefix = |item: Field| {
        let text = item.text()?;
        folder(item, text.strip_suffix('*').filter(|rest| rest.is_empty() || rest.ends_with('/')).unwrap_or(text))
    };
    Ok((to, table.require("on", "[\"processed/\"]")?.some(prefix)?))
}

fn identity(field: Field) -> Result<String> {
    let text = field.text()?;
    if Cloud::of(text).is_some() && !text.contains(char::is_whitespace) {
        return Ok(text.to_owned());
    }
    Err(field.mistake(format!(
        "{text:?} is not an identity of the cloud; write it like \"arn:aws:iam::123456789012:role/NAME\" \
         or \"serviceAccount:NAME@PROJECT.iam.gserviceaccount.com\""
    )))
}

fn days(field: Field) -> Result<Option<u64>> {
    match field.duration_or("never")?.map(|duration| duration.as_secs()) {
        Some(seconds) if seconds == 0 || !seconds.is_multiple_of(DAY_SECONDS) => {
            Err(field.mistake("lifecycle rules count whole days; write cold_after like \"90d\""))
        }
        seconds => Ok(seconds.map(|seconds| seconds / DAY_SECONDS)),
    }
}
