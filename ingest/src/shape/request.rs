//! A route's `request` or `on_delete`.

use centrifuge_schemas::form::{JSON, Shaped, document};
use centrifuge_schemas::keys::{KeyError, at, ensure, join};
use centrifuge_schemas::parse::{self, Invalid};
use centrifuge_schemas::route::{RequestTemplate, Route};
use centrifuge_schemas::settings::Settings;
use http::Method;
use minijinja::Value;

use super::escape::Escape;
use super::template::Template;

pub struct Request {
    /// Its key in the route.
    name: &'static str,
    method: Option<Method>,
    path: Option<Template>,
    headers: Vec<(String, Template)>,
    body: Option<Template>,
    /// Of `body`.
    pub content_type: String,
    is_json: bool,
    /// Its body's template gives JSON, if it gives anything.
    is_one_value: bool,
}

impl Request {
    pub fn new(
        name: &'static str,
        given: &RequestTemplate,
        route: &Route,
        settings: &Settings,
        variables: &[&'static str],
    ) -> Result<Self, KeyError> {
        let compile = |key: &str, source: &str, escape| Template::new(source, escape, variables).map_err(at(key));
        let mut headers = Vec::new();
        for (name, source) in &given.headers {
            let key = join("headers", name);
            if !name.eq_ignore_ascii_case("idempotency-key") {
                parse::header(name, "").map_err(at(&key))?;
            }
            headers.push((name.clone(), compile(&key, source, Escape::Plain)?));
        }
        let content_type = content_type(given, route, settings)?;
        let path = given.path.as_deref().map(|path| compile("path", &relative(path)?, Escape::Path)).transpose()?;
        let cause = "a value takes two braces on each side, as in {{ key.id }}; write a brace itself as %7B";
        ensure(!path.iter().flat_map(Template::own_text).any(has_placeholder), "path", cause)?;
        let body =
            given.body.as_deref().map(|body| compile("body", body, Escape::for_body(&content_type))).transpose()?;
        let is_json = parse::is_json_type(&content_type) && given.body.as_deref() != Some("");
        let is_one_value = body.as_ref().is_some_and(Template::is_one_value);
        Ok(Self { name, method: given.method.clone(), path, headers, body, content_type, is_json, is_one_value })
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.path.iter().chain(&self.body).chain(self.headers.iter().map(|(_, template)| template))
    }

    pub fn has_body(&self) -> bool {
        self.body.is_some()
    }

    /// All but the body, and the body if it has a template.
    pub fn fill(&self, variables: &Value) -> Result<(Shaped<'_>, Option<String>), Invalid> {
        let fill = |template: &Template, key: &dyn std::fmt::Display| {
            template.fill(variables).map_err(|cause| cause.of(format_args!("{}.{key}", self.name)))
        };
        let mut shaped = Shaped { method: self.method.as_ref(), ..Shaped::default() };
        shaped.path = self.path.as_ref().map(|path| fill(path, &"path")).transpose()?;
        for (name, template) in &self.headers {
            shaped.headers.push((name, fill(template, &format_args!("headers.{name}"))?));
        }
        let body = self.body.as_ref().map(|body| fill(body, &"body")).transpose()?;
        if let Some(body) = body.as_ref().filter(|body| self.is_json && (body.is_empty() || !self.is_one_value))
            && let Err(Invalid(cause)) = document(body.as_bytes())
        {
            let cause = cause.replacen("the value", "what it gives", 1);
            let advice = "for another type of body, give the route a content_type";
            return Err(Invalid(format!("{}.body: {cause}; {advice}", self.name)));
        }
        Ok((shaped, body))
    }
}

/// With the `/` that it may lack, and its own text checked.
fn relative(path: &str) -> Result<String, KeyError> {
    let start = path.split('{').next().unwrap_or_default();
    let is_url = start.starts_with("//") || start.split('?').next().unwrap_or_default().contains("://");
    ensure(!is_url, "path", "it is added to the destination's url, so it has no scheme and no host")?;
    parse::check_url_text(start).map_err(at("path"))?;
    ensure(!start.contains('#'), "path", "what follows a # is never sent; write it as %23")?;
    let begins_with_block =
        path.starts_with("{%") && path.split("%}").nth(1).is_some_and(|it| it.starts_with(['/', '?']));
    Ok(if path.starts_with(['/', '?']) || begins_with_block { path.to_owned() } else { format!("/{path}") })
}

/// Such as the `{id}` of an API's reference.
fn has_placeholder(text: &str) -> bool {
    let is_name = |name: &str| name.chars().all(|it| it.is_alphanumeric() || "._- ".contains(it));
    text.split('{').skip(1).filter_map(|rest| rest.split_once('}')).any(|(name, _)| !name.is_empty() && is_name(name))
}

/// The one that the endpoint will be told, which decides how values are escaped.
fn content_type(given: &RequestTemplate, route: &Route, settings: &Settings) -> Result<String, KeyError> {
    let header = given.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
    let own = header.map(|(_, value)| &**value).or(route.content_type.as_deref()).unwrap_or(JSON);
    let mut told = route
        .destinations
        .iter()
        .map(|name| settings.destinations.get(name).and_then(|it| it.content_type()).unwrap_or(own));
    let first = told.next().unwrap_or(own);
    if given.body.is_some() {
        ensure(!first.contains('{'), "headers", "with a body, Content-Type cannot be a template")?;
        let cause = "its destinations have Content-Type headers that need values escaped differently";
        ensure(told.all(|other| Escape::for_body(other) == Escape::for_body(first)), "body", cause)?;
    }
    Ok(first.to_owned())
}
