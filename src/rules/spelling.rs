//! Finds the word that a misspelt one was probably meant to be.

/// The choice nearest to `word`, whatever its letter case, if one is near enough to be evident.
pub fn closest<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let near = choices.into_iter().filter_map(|choice| {
        let distance = strsim::osa_distance(&word, &choice.to_lowercase());
        (distance <= choice.len() / 3).then_some((distance, choice))
    });
    near.min_by_key(|(distance, _)| *distance).map(|(_, choice)| choice)
}

/// The remedy for a word that is none of `choices`.
pub fn remedy(word: &str, choices: &[&str]) -> String {
    match closest(word, choices.iter().copied()) {
        Some(choice) => format!("did you mean {choice:?}?"),
        None => format!("use one of {}", choices.join(", ")),
    }
}
