//! `centrifuge source`: a source's own destinations and tokens.

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use centrifuge_api::operator::sources::{NewToken, PairList, PairView, SourceList, TestResult, TokenList};
use centrifuge_api::{Client, ClientError, MAX_PAGE, shell_word};
use centrifuge_schemas::parse;
use clap::{Args, Subcommand, ValueHint};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::call::{Call, SourceName, segment};
use super::erase;
use super::format::{ago, label, last_error, moment, or_none, outcome};
use crate::config::Api;
use crate::exit::Usage;
use crate::terminal::{count, escape, note, table};

#[derive(Subcommand)]
pub enum Command {
    /// List the sources that have destinations of their own
    List(List),
    /// Show a source's destinations, or one of them
    Show {
        #[command(flatten)]
        source: SourceName,
        #[arg(value_parser = segment)]
        name: Option<String>,
        #[command(flatten)]
        call: Call,
    },
    /// Make a destination, or change the settings that are named
    Set(Set),
    /// Remove a destination; its waiting jobs go to the archive
    Remove(PairName),
    /// Give a destination a new signing secret
    RotateSecret {
        #[command(flatten)]
        pair: PairName,
        /// For how long the old secret signs too [default: 24h]
        #[arg(long, value_name = "DURATION")]
        grace: Option<String>,
    },
    /// Send a test event to a destination, and show the reply
    Test(PairName),
    /// Make, list or revoke tokens for one source
    Token(Token),
    /// Erase a source's jobs, archive lines, history, destinations and tokens
    Erase(erase::Arguments),
}

#[derive(Args, Serialize)]
pub struct List {
    /// Part of a name, in any letter case
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// How many to show
    #[arg(long, value_name = "N", default_value_t = 30)]
    limit: u64,
    /// How many to skip
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: u64,
    #[command(flatten)]
    #[serde(skip)]
    call: Call,
}

#[derive(Args)]
pub struct PairName {
    #[command(flatten)]
    source: SourceName,
    /// The destination's name
    #[arg(value_parser = segment)]
    name: String,
    #[command(flatten)]
    call: Call,
}

#[derive(Args)]
#[command(after_help = r#"Examples:
  centrifuge source set shop-42 orders url=https://example.com/hook 'types=order.*,refund.created'
  centrifuge source set shop-42 orders disabled=false rate_limit=
  echo '{"headers": {"X-Api-Key": "…"}}' | centrifuge source set shop-42 crm --file -"#)]
pub struct Set {
    #[command(flatten)]
    pair: PairName,
    /// Such as rate_limit=50/s or headers.X-Name=value; KEY= removes one
    #[arg(value_name = "KEY=VALUE", required_unless_present = "file")]
    settings: Vec<String>,
    /// Settings as a JSON object, which keeps secrets off the command line; - is standard input
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// Drop the settings that are not named, but for the signing secret
    #[arg(long)]
    replace: bool,
}

#[derive(Args)]
pub struct Token {
    #[command(flatten)]
    source: SourceName,
    /// read, or edit [default: read]
    #[arg(long, conflicts_with_all = ["list", "revoke"])]
    role: Option<String>,
    /// How long it lasts [default: 1h]
    #[arg(long, value_name = "DURATION", conflicts_with_all = ["list", "revoke"])]
    expires_in: Option<String>,
    /// List the source's tokens, and make none
    #[arg(long, conflicts_with = "revoke")]
    list: bool,
    /// Revoke the token with this id
    #[arg(long, value_name = "ID", value_parser = segment)]
    revoke: Option<String>,
    #[command(flatten)]
    call: Call,
}

pub async fn run(command: Command, api: &Api) -> Result<()> {
    match command {
        Command::List(list) => list.run(api).await,
        Command::Show { source, name: Some(name), call } => {
            let pair = PairName { source, name, call };
            pair.print(&pair.call.client(api)?.get(&pair.path(), &()).await?)
        }
        Command::Show { source, name: None, call } => {
            let list: PairList = call.client(api)?.get(&source.path(&["destinations"]), &[("limit", MAX_PAGE)]).await?;
            call.print(&list, &list.unanswered, || pair_table(&list.destinations))
        }
        Command::Set(set) => set.pair.print(&set.run(&set.pair.call.client(api)?).await?),
        Command::Remove(pair) => {
            let removed: Value = pair.call.client(api)?.delete(&pair.path()).await?;
            pair.call.print(&removed, &[], || "Removed it. Its waiting jobs go to the archive.".to_owned())
        }
        Command::RotateSecret { pair, grace } => {
            pair.print(&pair.call.client(api)?.post(&(pair.path() + "/rotate-secret"), &json!({"grace": grace})).await?)
        }
        Command::Test(pair) => {
            let test: TestResult = pair.call.client(api)?.post(&(pair.path() + "/test"), &()).await?;
            let reply = outcome(test.status, test.error.as_deref(), test.reply.as_deref());
            pair.call.print(&test, &[], || format!("{}  {}", test.id, escape(&reply)))?;
            if test.succeeded { Ok(()) } else { bail!("the test event was not delivered") }
        }
        Command::Token(token) => token.run(api).await,
        Command::Erase(arguments) => erase::run(arguments, api).await,
    }
}

impl List {
    async fn run(self, api: &Api) -> Result<()> {
        let page: SourceList = self.call.client(api)?.get("sources", &self).await?;
        self.call.print(&page, &[], || {
            let rows = page.sources.iter().map(|row| {
                vec![row.source.to_string(), count(row.destinations), count(row.failing), count(row.disabled)]
            });
            match page.sources[..] {
                [] => "No source to show. `centrifuge source set` gives one a destination.".to_owned(),
                _ => table(&["SOURCE", "DESTINATIONS", "FAILING", "DISABLED"], rows.collect()),
            }
        })?;
        self.call.note_rest(self.offset.saturating_add(self.limit), page.total);
        Ok(())
    }
}

impl PairName {
    fn path(&self) -> String {
        self.source.path(&["destinations", &self.name])
    }

    fn print(&self, view: &PairView) -> Result<()> {
        self.call.print(view, &[], || table(&[], pair_rows(view)))?;
        if view.signing_secret.is_some() && !self.call.json {
            note!("Give the signing secret to the receiver now. It is not shown again.");
        }
        if let Some(offer) = view.replay.as_ref().filter(|_| !self.call.json) {
            let (source, name) = (shell_word(&offer.source), shell_word(&offer.destination));
            note!(
                "To send what it has missed: centrifuge replay --source={source} --destination={name} --since {}",
                offer.since
            );
        }
        Ok(())
    }
}

impl Set {
    async fn run(&self, client: &Client) -> Result<PairView> {
        let (path, body) = (self.pair.path(), self.body().map_err(|error| Usage(format!("{error:#}")))?);
        if !self.replace {
            match client.patch(&path, &body).await {
                Err(ClientError::Refused(problem)) if problem.status == 404 => {}
                patched => return Ok(patched?),
            }
        }
        Ok(client.put(&path, &body).await?)
    }

    /// No error repeats a value.
    fn body(&self) -> Result<Value> {
        ensure!(!self.pair.name.starts_with("url="), "the destination's name is missing; it comes after the source's");
        let mut body = Value::from(Map::new());
        if let Some(path) = &self.file {
            let mut bytes = Vec::new();
            let read = match path.to_str() {
                Some("-") => std::io::stdin().read_to_end(&mut bytes),
                _ => std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
            };
            read.map_err(|error| anyhow::anyhow!("cannot read {}: {error}", path.display()))?;
            body = serde_json::from_str(&parse::text(&bytes)?)
                .map_err(|error| anyhow::anyhow!("--file is not JSON: {error}"))?;
            ensure!(
                body.is_object() && (body["headers"].is_object() || body["headers"].is_null()),
                "--file must be a JSON object, and so must its headers"
            );
        }
        for (number, setting) in (1..).zip(&self.settings) {
            let Some((key, value)) = setting.split_once('=') else {
                bail!("setting {number} is not written KEY=VALUE")
            };
            let slot = match key.strip_prefix("headers.") {
                Some(header) if !body["headers"].is_string() => &mut body["headers"][header],
                _ => &mut body[key],
            };
            *slot = if value.trim_start().starts_with('[') && !key.starts_with("headers.") {
                serde_json::from_str(value).map_err(|error| anyhow::anyhow!("setting {number} is not JSON: {error}"))?
            } else {
                Some(value).filter(|value| !value.is_empty()).into()
            };
        }
        Ok(body)
    }
}

impl Token {
    async fn run(self, api: &Api) -> Result<()> {
        let (client, call) = (self.call.client(api)?, &self.call);
        if let Some(id) = &self.revoke {
            let revoked: Value = client.delete(&self.source.path(&["tokens", id])).await?;
            return call.print(&revoked, &[], || "Revoked it.".to_owned());
        }
        let path = self.source.path(&["tokens"]);
        if self.list {
            let list: TokenList = client.get(&path, &()).await?;
            let rows =
                list.tokens.iter().map(|token| vec![token.id.clone(), label(token.role), moment(token.expires_at)]);
            return call.print(&list, &[], || table(&["ID", "ROLE", "EXPIRES"], rows.collect()));
        }
        let new: NewToken = client.post(&path, &json!({"role": self.role, "expires_in": self.expires_in})).await?;
        call.print(&new, &[], || new.token.clone())?;
        if !call.json {
            let (about, origin) = (&new.about, client.origin());
            note!("It may {} until {}, and has the id {}.", about.role, moment(about.expires_at), about.id);
            note!("The source's own page is {origin}/#token= followed by it.");
        }
        Ok(())
    }
}

fn pair_table(pairs: &[PairView]) -> String {
    if pairs.is_empty() {
        return "The source has no destination of its own.".to_owned();
    }
    let row = |view: &PairView| {
        vec![
            view.name.to_string(),
            view.settings
                .url
                .clone()
                .unwrap_or_else(|| format!("({})", view.unreadable.as_deref().unwrap_or("shared"))),
            or_none(Some(view.settings.types.join(",")).filter(|types| !types.is_empty())),
            label(view.health),
            count(view.queue.as_ref().map_or(0, |queue| queue.length)),
            last_error(view.queue.as_ref().and_then(|queue| queue.last_error.as_ref())),
        ]
    };
    table(&["DESTINATION", "URL", "TYPES", "HEALTH", "PENDING", "LAST ERROR"], pairs.iter().map(row).collect())
}

fn pair_rows(view: &PairView) -> Vec<Vec<String>> {
    let (settings, queue) = (&view.settings, view.queue.as_ref());
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let head = [
        ("source", Some(view.source.to_string())),
        ("destination", Some(view.name.to_string())),
        ("url", Some(settings.url.clone().unwrap_or_else(|| "the config's (shared)".to_owned()))),
        (
            "types",
            Some(
                Some(settings.types.join(","))
                    .filter(|types| !types.is_empty())
                    .unwrap_or("none, so only jobs that name it".into()),
            ),
        ),
        (
            "headers",
            (!settings.headers.is_empty()).then(|| Vec::from_iter(settings.headers.keys().cloned()).join(", ")),
        ),
    ];
    let tail = [
        ("health", Some(label(view.health))),
        ("failing since", view.failing_since.map(ago)),
        ("disabled", view.disabled_at.map(|at| format!("{} ({})", ago(at), label(view.disabled_by)))),
        ("pending", queue.map(|queue| count(queue.length))),
        ("last error", queue.and_then(|queue| queue.last_error.as_ref()).map(|error| last_error(Some(error)))),
        ("old secret signs until", view.former_secrets_until.map(moment)),
        ("signing secret", view.signing_secret.clone()),
    ];
    let others = settings.others.iter().map(|(key, value)| (key.as_str(), Some(text(value))));
    let rows = head.into_iter().chain(others).chain(tail);
    rows.filter_map(|(name, value)| Some(vec![name.to_owned(), value?])).collect()
}
