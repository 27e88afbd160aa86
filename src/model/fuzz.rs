//! Fuzzes the parsers of the vocabulary, and gives the other layers' fuzz tests their inputs.
//!
//! The seed is fixed. `PROPTEST_CASES=100000` searches further, and `PROPTEST_RNG_SEED=N` elsewhere.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::units::{parse_duration, parse_size, show_duration};
use super::*;

/// What tends to break parsers: separators, escapes, extremes, and characters of more than one byte.
const SPLINTERS: [&str; 24] = [
    "",
    "/",
    "-",
    ":",
    ";",
    ",",
    "=",
    "&",
    "%",
    "%00",
    "%2F",
    "\"",
    "\\",
    " ",
    "\r\n",
    "\0",
    "<",
    "]]>",
    "é",
    "\u{10FFFF}",
    "0",
    "9999",
    "18446744073709551615",
    "ffffffffffffffffff",
];

pub fn config() -> ProptestConfig {
    let given = ProptestConfig::default();
    let rng_seed = if given.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { given.rng_seed };
    ProptestConfig { rng_seed, failure_persistence: None, ..given }
}

/// One of the valid samples after up to three small edits, which gets further into a parser than noise does.
pub fn damaged(samples: &[&str]) -> impl Strategy<Value = String> + use<> {
    let samples: Vec<_> = samples.iter().map(ToString::to_string).collect();
    let splinter =
        prop_oneof![3 => select(&SPLINTERS[..]).prop_map(String::from), 1 => any::<char>().prop_map(String::from)];
    let edits = prop::collection::vec((any::<Index>(), 0..4usize, splinter), 0..4);
    (select(samples), edits).prop_map(|(mut text, edits)| {
        for (at, length, splinter) in edits {
            let start = text.floor_char_boundary(at.index(text.len() + 1));
            text.replace_range(start..text.ceil_char_boundary(start + length), &splinter);
        }
        text
    })
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_key_is_kept_exactly_and_its_bounds_enclose_it(text in damaged(&["a/b", "raw/x=1/_SUCCESS"]), more in ".{1,4}") {
        if let (Ok(key), Ok(longer)) = (ObjectKey::new(&text), ObjectKey::new(format!("{text}{more}"))) {
            prop_assert_eq!(key.as_str(), &text);
            prop_assert_eq!(&serde_json::from_str::<ObjectKey>(&serde_json::to_string(&key)?)?, &key);
            let bounds = [text.as_bytes(), &after_key(&key), longer.as_bytes(), &after_prefix(&key)];
            prop_assert!(bounds.is_sorted() && bounds[0] != bounds[1] && bounds[2] != bounds[3]);
        }
    }

    #[test]
    fn a_reference_reads_back_as_itself(
        text in damaged(&["v42", "t20260501t120000", "t99991231t235959", "2026-05-01T12:00:00.5+02:00", "q1.close"]),
    ) {
        if let Ok(reference) = text.parse::<Ref>() {
            prop_assert_eq!(reference.to_string().parse::<Ref>()?, reference.clone());
            prop_assert_eq!(matches!(reference, Ref::Tag(_)), check_tag_name(&text).is_ok());
        }
    }

    #[test]
    fn a_duration_stays_within_its_limit_and_can_be_shown(text in damaged(&["90d", "1h30m", "36500d", "PT1.5S", "256MiB"])) {
        drop(parse_size(&text));
        if let Ok(duration) = parse_duration(&text) {
            prop_assert!(duration <= limits::DURATION);
            prop_assert_eq!(parse_duration(&show_duration(duration))?.as_millis(), duration.as_millis());
        }
    }

    #[test]
    fn an_id_or_a_digest_reads_back_as_itself(text in damaged(&[&"0a".repeat(16), &"0a".repeat(32), &("0a".repeat(32) + "-2")])) {
        if let Ok(id) = text.parse::<Id>() {
            prop_assert_eq!(id.to_string(), text.to_lowercase());
        }
        if let Ok(digest) = text.parse::<Digest>() {
            prop_assert_eq!(digest.to_string().parse::<Digest>()?, digest);
        }
    }
}
