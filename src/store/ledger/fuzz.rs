//! Fuzzes the ledger's parsers. They read files that anyone with access to the bucket could have edited.

use std::sync::LazyLock;

use ed25519_dalek::SigningKey;
use proptest::prelude::*;

use super::segment::{Link, Seal, Segment};
use super::{Change, FORMAT, Header, Line, Record, signing};
use crate::model::fuzz::{config, damaged};
use crate::model::{Hash, Id, Principal, Time, Version};

static KEY: LazyLock<SigningKey> = LazyLock::new(|| SigningKey::from_bytes(&[7; 32]));

/// A first segment whose two entries hold `text` wherever an entry holds free text.
fn segment_with(text: &str) -> String {
    let (mut lines, mut prev) = (Vec::new(), Hash::default());
    for version in [Version(1), Version(2)] {
        let (time, principal, message) = (Time::UNIX_EPOCH, Principal::new(text), Some(text.to_owned()));
        let header = Header {
            format: FORMAT,
            version,
            time,
            principal,
            access_key: None,
            begun_with: None,
            transaction: None,
            message,
            clock: None,
            admission: None,
            authority: None,
            prev,
        };
        let changes = [Record::Rules { piece: 0, text: text.into() }, Record::TagDelete { name: text.into() }]
            .map(Change::Record);
        lines.push(Line::new(&header, &changes).unwrap());
        prev = lines[lines.len() - 1].hash();
    }
    let (catalog, prev_segment) = (Id([1; 16]), Hash::default());
    let public_key = Some(signing::public_key(&KEY));
    let seal = Seal { format: FORMAT, segment: 1, catalog, version: Version(2), head: prev, prev_segment, public_key };
    String::from_utf8(Segment::spell(lines, &seal, Some(&KEY)).unwrap().into()).unwrap()
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_text_in_an_entry_can_forge_its_structure(text in damaged(&["", r#"","changes":[{"action":"x"}]}"#, "a\nb\u{2028}"])) {
        let segment = Segment::parse(segment_with(&text).as_bytes())?;
        segment.follows(Link::default())?;
        prop_assert_eq!(segment.lines[1].header()?.message, Some(text.clone()));
        prop_assert_eq!(segment.lines[1].changes().last().unwrap()?, Change::Record(Record::TagDelete { name: text }));
    }

    #[test]
    fn an_edit_of_any_entry_breaks_the_chain(edited in damaged(&[&segment_with("note")])) {
        let entries = |text: &str| text.split('\n').take(2).map(String::from).collect::<Vec<_>>();
        if let Ok(segment) = Segment::parse(edited.as_bytes()) {
            segment.lines.iter().flat_map(Line::changes).for_each(drop);
            prop_assert!(segment.follows(Link::default()).is_err() || entries(&edited) == entries(&segment_with("note")));
        }
    }

    #[test]
    fn an_edit_of_any_byte_breaks_the_signature(edited in damaged(&[&segment_with("note")])) {
        let checked = Segment::parse(edited.as_bytes()).and_then(|it| it.check_signature(&mut Some(signing::public_key(&KEY))));
        prop_assert_eq!(checked.is_ok(), edited == segment_with("note"));
    }
}
