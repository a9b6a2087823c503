//! Query strings and JSON bodies, read strictly.

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
};
use bytes::Bytes;
use serde::{Deserialize, de::DeserializeOwned};
use utoipa::{IntoParams, openapi::path::ParameterIn};
use wikigate_core::{
    hostlist::excerpt,
    inventory::{Filter, MAX_LIST, MAX_WORD_BYTES},
};

use super::{
    App,
    access::Visitor,
    problem::{Problem, Result},
};

/// The limit of a body that carries a hostlist: room for a million names that do not fold.
pub(super) const MAX_SELECTION_BYTES: usize = 16 << 20;
const MAX_MESSAGE_CHARACTERS: usize = 600;

/// Two sets of parameters. One that is in neither is refused, since a misspelt filter would match everything.
pub(super) struct Query<A = Nothing, B = Nothing>(pub A, pub B);

#[derive(Default, Deserialize, IntoParams)]
pub(super) struct Nothing {}

/// Parameters that came in a request's body, since they were too long for its URL.
#[derive(Clone)]
pub(super) struct BodyParameters(pub Bytes);

impl<A, B, S> FromRequestParts<S> for Query<A, B>
where
    A: DeserializeOwned + IntoParams + Default,
    B: DeserializeOwned + IntoParams + Default,
    S: Sync,
{
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let in_body = parts
            .extensions
            .get::<BodyParameters>()
            .map(|body| &*body.0);
        let Some(query) = in_body.or(parts.uri.query().map(str::as_bytes)) else {
            return Ok(Self(A::default(), B::default()));
        };

        let place = || Some(ParameterIn::Query);
        let known = A::into_params(place)
            .into_iter()
            .chain(B::into_params(place));
        check_parameters(
            query,
            &known.map(|parameter| parameter.name).collect::<Vec<_>>(),
        )?;

        Ok(Self(read_parameters(query)?, read_parameters(query)?))
    }
}

fn check_parameters(query: &[u8], known: &[String]) -> Result<()> {
    for (name, value) in form_urlencoded::parse(query) {
        if !known.iter().any(|known| *known == name) {
            let choices = if known.is_empty() {
                "none".into()
            } else {
                known.join(", ")
            };
            let name = excerpt(&name);
            return Err(Problem::bad_request(format!(
                "unknown query parameter {name:?}; this route takes {choices}"
            )));
        }
        if value.contains('\0') {
            return Err(Problem::bad_request(format!("{name} holds a NUL")));
        }
    }
    Ok(())
}

fn read_parameters<T: DeserializeOwned>(query: &[u8]) -> Result<T> {
    let input = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query));
    serde_path_to_error::deserialize(input).map_err(explain)
}

/// The content type is not looked at, so `curl -d` works. No form can forge such a request, since it needs a token.
pub(super) fn json_body<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(Problem::bad_request("the body must be a JSON object"));
    }

    let mut input = serde_json::Deserializer::from_slice(body);
    let value = serde_path_to_error::deserialize(&mut input).map_err(explain)?;
    input.end().map_err(Problem::bad_request)?;
    Ok(value)
}

/// The message may quote the request, so it is cut.
fn explain<E: std::fmt::Display>(error: serde_path_to_error::Error<E>) -> Problem {
    let message: String = error
        .to_string()
        .chars()
        .take(MAX_MESSAGE_CHARACTERS)
        .collect();
    Problem::bad_request(message)
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct NodeFilter {
    /// A hostlist, or a selection such as `@batch!@state:down`. Names that are not in the inventory are passed over.
    #[param(example = "tux[001-004]")]
    nodes: Option<String>,
    /// Any of these states, between commas.
    #[param(example = "idle,running")]
    state: Option<String>,
    /// Any of these partitions, between commas.
    partition: Option<String>,
    /// All of these features, between commas.
    feature: Option<String>,
}

impl NodeFilter {
    /// The filter, with each `@job:` in it replaced by the job's nodes. Jobs are shown only to the holder of a token.
    pub fn resolve(self, app: &App, visitor: &Visitor) -> Result<Filter> {
        let filter = self.parse()?;
        if visitor.0.is_none() && filter.names_a_job() {
            return Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                "@job needs a token, as `Authorization: Bearer TOKEN`",
            ));
        }

        Ok(app.service.with_jobs_nodes(filter)?)
    }

    pub fn parse(self) -> Result<Filter> {
        let by_name = self
            .nodes
            .as_deref()
            .map(Filter::of_nodes)
            .transpose()
            .map_err(Problem::bad_request)?;
        let states = words("state", self.state)?;

        Ok(Filter {
            states: states
                .iter()
                .map(|state| state.parse())
                .collect::<Result<_, _>>()?,
            partitions: words("partition", self.partition)?,
            features: words("feature", self.feature)?,
            ..by_name.unwrap_or_default()
        })
    }
}

/// An empty value is refused: a script whose variable is unset must not be given the whole cluster.
pub(super) fn words(name: &str, text: Option<String>) -> Result<Vec<String>> {
    let words = text
        .iter()
        .flat_map(|text| text.split(','))
        .take(MAX_LIST + 1);
    let words: Vec<_> = words.map(|word| word.trim().to_owned()).collect();

    if words.iter().any(String::is_empty) || words.len() > MAX_LIST {
        return Err(Problem::bad_request(format!(
            "{name} has an empty entry, or more than {MAX_LIST}"
        )));
    }
    if words.iter().any(|word| word.len() > MAX_WORD_BYTES) {
        return Err(Problem::bad_request(format!(
            "{name} has an entry of more than {MAX_WORD_BYTES} bytes"
        )));
    }
    Ok(words)
}

/// Reads `?prune`, `?prune=1` and `?prune=true`.
pub(super) fn switch<'de, D: serde::Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    match &*String::deserialize(input)? {
        "" | "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => Err(serde::de::Error::custom("expected true or false")),
    }
}
