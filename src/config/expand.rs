//! `${NAME}` and `${file:PATH}` in a string.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

pub enum Reference<'a> {
    Variable(&'a str),
    File(&'a str),
}

/// Replaces each reference by what `look_up` gives, which is not searched again. `$${` stands for `${`.
pub fn expand(template: &str, mut look_up: impl FnMut(Reference) -> Result<String, String>) -> Result<String, String> {
    let mut text = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("${") {
        text.push_str(before);
        if before.ends_with('$') {
            text.push('{');
            rest = after;
            continue;
        }
        let (inside, tail) = after.split_once('}').ok_or("a `${` has no `}`; write `$${` for the two characters")?;
        let value = look_up(reference(inside)?)?;
        text.push_str(&if is_credential(&text, tail) { encode_credential(&value) } else { value });
        rest = tail;
    }
    Ok(text + rest)
}

fn reference(inside: &str) -> Result<Reference<'_>, String> {
    let name = inside.trim();
    match name.strip_prefix("file:") {
        Some(path) => Ok(Reference::File(path.trim())),
        None if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
            Ok(Reference::Variable(name))
        }
        None => Err("only ${NAME} and ${file:PATH} can be filled in; write `$${` for the two characters".into()),
    }
}

/// Whether the place between `before` and `after` is the password of a URL.
fn is_credential(before: &str, after: &str) -> bool {
    let in_userinfo = |(_, start): (_, &str)| start.contains(':') && !start.contains(['/', '@', '?', '#']);
    before.split_once("://").is_some_and(in_userinfo) && after.split(['/', '?']).next().is_some_and(|s| s.contains('@'))
}

/// Generated passwords are full of `@`, `/` and `#`, which would end that part of the URL.
fn encode_credential(value: &str) -> String {
    utf8_percent_encode(value, NON_ALPHANUMERIC).to_string()
}
