//! The root key and the master key. A variable wins over the saved value; what is in neither place is generated,
//! and is on disk before anything depends on it. A value given by variable is never written down.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Write as _};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};

use crate::api::signature::KeyPair;

const ROOT_ACCESS_KEY: &str = "LAKEGATE_ROOT_ACCESS_KEY";
pub const ROOT_SECRET_KEY: &str = "LAKEGATE_ROOT_SECRET_KEY";
const MASTER_KEY: &str = "LAKEGATE_MASTER_KEY";
const PREVIOUS_MASTER_KEY: &str = "LAKEGATE_PREVIOUS_MASTER_KEY";
/// The variables that only the server needs, and that no job should inherit.
pub const SECRET_VARIABLES: [&str; 4] = [ROOT_ACCESS_KEY, ROOT_SECRET_KEY, MASTER_KEY, PREVIOUS_MASTER_KEY];

const FILE: &str = "secrets.env";
const HEADING: &str = "# lakegate secrets, format 1. Back this file up, and keep it private.\n";

pub struct RootKey {
    pub pair: KeyPair,
    /// The file that a shell must read to know the key; none if the variables hold all of it.
    pub file: Option<PathBuf>,
}

impl RootKey {
    /// The key that a server started here on `data` would have, without generating one.
    pub fn find(data: &Path) -> Result<Option<Self>> {
        let given = variable(ROOT_ACCESS_KEY).zip(variable(ROOT_SECRET_KEY));
        let file = given.is_none().then(|| data.join(FILE));
        let saved = file.as_deref().map(read).transpose()?.unwrap_or_default();
        let value = |name| variable(name).or_else(|| saved.get(name).cloned());
        let pair = value(ROOT_ACCESS_KEY).zip(value(ROOT_SECRET_KEY));
        Ok(pair.map(|(access_key, secret_key)| Self { pair: KeyPair { access_key, secret_key }, file }))
    }
}

pub struct Secrets {
    pub root: RootKey,
    pub master_key: [u8; 32],
    pub previous_master_key: Option<[u8; 32]>,
}

impl Secrets {
    pub fn load_or_generate(data: &Path) -> Result<Self> {
        let file = data.join(FILE);
        let mut saved = read(&file)?;
        let known = saved.len();
        let mut value = |name: &str, generate: fn() -> String| {
            variable(name).unwrap_or_else(|| saved.entry(name.to_owned()).or_insert_with(generate).clone())
        };
        let access_key = value(ROOT_ACCESS_KEY, || format!("ROOT{}", random_hex::<8>().to_uppercase()));
        value(ROOT_SECRET_KEY, random_hex::<20>);
        let master_key = decode_master(MASTER_KEY, &value(MASTER_KEY, random_hex::<32>))?;
        let previous = variable(PREVIOUS_MASTER_KEY).or_else(|| saved.get(PREVIOUS_MASTER_KEY).cloned());
        let previous_master_key = previous.map(|text| decode_master(PREVIOUS_MASTER_KEY, &text)).transpose()?;
        ensure!(
            access_key.chars().all(|c| c.is_ascii_graphic() && !"/,".contains(c)),
            "{ROOT_ACCESS_KEY} goes into signatures, so it must be ASCII without spaces, slashes or commas"
        );
        if saved.len() > known {
            write(data, &saved).with_context(|| format!("cannot save the generated keys in {}", file.display()))?;
        }
        Ok(Self { root: RootKey::find(data)?.context("the root key was not saved")?, master_key, previous_master_key })
    }
}

fn decode_master(name: &str, text: &str) -> Result<[u8; 32]> {
    let mut key = [0; 32];
    let decoded = hex::decode_to_slice(text.trim(), &mut key).ok();
    decoded.map(|()| key).with_context(|| format!("{name} must be 64 hex digits; make one with: openssl rand -hex 32"))
}

/// An empty variable counts as unset, which is what Compose and systemd pass for one.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn random_hex<const BYTES: usize>() -> String {
    hex::encode(crate::model::random::<BYTES>())
}

fn read(file: &Path) -> Result<BTreeMap<String, String>> {
    let text = match std::fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        text => text.with_context(|| format!("cannot read the saved keys in {}", file.display()))?,
    };
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let entries = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(|(line, number)| {
        let entry = line.split_once('=').map(|(name, value)| (name.trim(), value.trim().trim_matches(['"', '\''])));
        let entry = entry.filter(|(name, value)| name.starts_with("LAKEGATE_") && !value.is_empty());
        entry.map(|(name, value)| (name.to_owned(), value.to_owned())).with_context(|| {
            format!("line {number} of {} is not LAKEGATE_NAME=VALUE; restore the file from a backup", file.display())
        })
    });
    entries.collect()
}

fn write(data: &Path, values: &BTreeMap<String, String>) -> std::io::Result<()> {
    let text = values.iter().fold(HEADING.to_owned(), |text, (name, value)| format!("{text}{name}={value}\n"));
    // A temporary file is born with mode 0600, so the keys are never readable by others.
    let mut file = tempfile::NamedTempFile::new_in(data)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(data.join(FILE))?;
    File::open(data)?.sync_all()
}
