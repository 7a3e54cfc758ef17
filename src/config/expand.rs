//! `${NAME}` and `${file:PATH}` in a string.

use centrifuge_schemas::parse;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::files::Files;
use super::source::Source;

/// Replaces each reference by what `look_up` gives, which is not searched again. `$${` stands for `${`.
pub fn expand(template: &str, mut look_up: impl FnMut(&str) -> Result<String, String>) -> Result<String, String> {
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
        let value = look_up(inside.trim())?;
        // Generated passwords are full of `@`, `/` and `#`, which would end that part of the URL.
        let encoded = is_password(&text, tail).then(|| utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string());
        text.push_str(&encoded.unwrap_or(value));
        rest = tail;
    }
    Ok(text + rest)
}

/// What the text between `${` and `}` stands for.
pub fn look_up(name: &str, source: &Source, files: &mut Files) -> Result<String, String> {
    if let Some(path) = name.strip_prefix("file:").map(str::trim) {
        return match parse::text(&files.read(&source.locate(path))?).map_err(|cause| format!("{path}: {cause}"))?.trim()
        {
            "" => Err(format!("the file {path} is empty")),
            text => Ok(text.to_owned()),
        };
    }
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err("only ${NAME} and ${file:PATH} can be filled in; write `$${` for the two characters".into());
    }
    match source.variables.get(name) {
        Some(value) if value.trim().is_empty() => Err(format!("the environment variable {name} is empty")),
        Some(value) => Ok(value.trim_end_matches(['\r', '\n']).to_owned()),
        // Kafka Connect's placeholders.
        None if matches!(name, "key" | "topic") => Err(format!(
            "the environment variable {name} is not set; for a record's, write {{{{ {name} }}}} in a route's request.path"
        )),
        None => Err(format!("the environment variable {name} is not set")),
    }
}

/// Whether the place between `before` and `after` is the password of a URL.
fn is_password(before: &str, after: &str) -> bool {
    let in_userinfo = |(_, start): (_, &str)| start.contains(':') && !start.contains(['/', '@', '?', '#']);
    before.split_once("://").is_some_and(in_userinfo) && after.split(['/', '?']).next().is_some_and(|s| s.contains('@'))
}
