//! An endpoint that is only a path or a query, and is added to its destination's URL at each attempt. So the job holds
//! no part of that URL, which may be secret and may change.

pub fn is_relative(endpoint: &str) -> bool {
    endpoint.starts_with(['/', '?']) && !endpoint.starts_with("//")
}

/// The path goes after the URL's path, and the query after its query.
pub fn join(url: &str, relative: &str) -> String {
    let (base, base_query) = path_and_query(url);
    let (path, query) = path_and_query(relative);
    let base = if path.is_empty() { base } else { base.trim_end_matches('/') };
    let before = |query: &str, mark| if query.is_empty() { "" } else { mark };
    let second = if base_query.is_empty() { "?" } else { "&" };
    [base, path, before(base_query, "?"), base_query, before(query, second), query].concat()
}

fn path_and_query(text: &str) -> (&str, &str) {
    let text = text.split('#').next().unwrap_or_default();
    text.split_once('?').unwrap_or((text, ""))
}

/// As a whole URL of no host in particular, for whatever looks at its parts.
pub(crate) fn whole(endpoint: &str) -> std::borrow::Cow<'_, str> {
    if is_relative(endpoint) { ["http://relative.invalid", endpoint].concat().into() } else { endpoint.into() }
}
