//! Query strings and JSON bodies, read strictly.

use axum::{extract::FromRequestParts, http::request::Parts};
use serde::{Deserialize, de::DeserializeOwned};
use utoipa::{IntoParams, openapi::path::ParameterIn};

use super::problem::{Problem, Result};
use wikigate_core::{
    hostlist::excerpt,
    inventory::{Filter, MAX_LIST},
};

/// Two sets of parameters. One that is in neither is refused, since a misspelt filter would match everything.
pub(super) struct Query<A = Nothing, B = Nothing>(pub A, pub B);

#[derive(Default, Deserialize, IntoParams)]
pub(super) struct Nothing {}

impl<A, B, S> FromRequestParts<S> for Query<A, B>
where
    A: DeserializeOwned + IntoParams + Default,
    B: DeserializeOwned + IntoParams + Default,
    S: Sync,
{
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let Some(query) = parts.uri.query() else {
            return Ok(Self(A::default(), B::default()));
        };
        let place = || Some(ParameterIn::Query);
        let known: Vec<_> = A::into_params(place)
            .into_iter()
            .chain(B::into_params(place))
            .map(|known| known.name)
            .collect();
        let pairs = || form_urlencoded::parse(query.as_bytes());
        if let Some((name, _)) = pairs().find(|(name, _)| !known.iter().any(|known| known == name))
        {
            let choices = if known.is_empty() {
                "none".into()
            } else {
                known.join(", ")
            };
            return Err(Problem::bad_request(format!(
                "unknown query parameter {:?}; this route takes {choices}",
                excerpt(&name)
            )));
        }
        if let Some((name, _)) = pairs().find(|(_, value)| value.contains('\0')) {
            return Err(Problem::bad_request(format!("{name} holds a NUL")));
        }
        let input = || serde_urlencoded::Deserializer::new(pairs());
        let first = serde_path_to_error::deserialize(input()).map_err(explain)?;
        Ok(Self(
            first,
            serde_path_to_error::deserialize(input()).map_err(explain)?,
        ))
    }
}

/// The content type is not looked at, so `curl -d` works. No form can forge such a request, since it needs a token.
pub(super) fn json_body<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(Problem::bad_request("the body must be a JSON object"));
    }
    let mut input = serde_json::Deserializer::from_slice(body);
    let value = serde_path_to_error::deserialize(&mut input).map_err(explain)?;
    input.end().map_err(Problem::bad_request).map(|()| value)
}

fn explain<E: std::fmt::Display>(error: serde_path_to_error::Error<E>) -> Problem {
    Problem::bad_request(error.to_string().chars().take(600).collect::<String>())
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct NodeFilter {
    /// A hostlist. Names that are not in the inventory are passed over.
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
    pub fn parse(self) -> Result<Filter> {
        let nodes = self.nodes.map(|nodes| nodes.parse()).transpose()?;
        let states = words("state", self.state)?
            .iter()
            .map(|state| state.parse())
            .collect::<Result<_, _>>()?;
        Ok(Filter {
            nodes,
            states,
            partitions: words("partition", self.partition)?,
            features: words("feature", self.feature)?,
            owner: None,
        })
    }
}

/// An empty value is refused: a script whose variable is unset must not be given the whole cluster.
pub(super) fn words(name: &str, text: Option<String>) -> Result<Vec<String>> {
    let words: Vec<_> = text
        .iter()
        .flat_map(|text| text.split(','))
        .map(|word| word.trim().to_owned())
        .collect();
    match words.iter().any(String::is_empty) || words.len() > MAX_LIST {
        true => Err(Problem::bad_request(format!(
            "{name} has an empty entry, or more than {MAX_LIST}"
        ))),
        false => Ok(words),
    }
}

/// Reads `?prune`, `?prune=1` and `?prune=true`.
pub(super) fn switch<'de, D: serde::Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    match &*String::deserialize(input)? {
        "" | "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => Err(serde::de::Error::custom("expected true or false")),
    }
}
