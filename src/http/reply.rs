//! Responses made of cached pieces: their tags, their age, and their compressed form.

use std::{
    convert::Infallible,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::Body,
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header},
    response::Response,
};
use bytes::{BufMut, Bytes};
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::Semaphore;

use super::{App, problem::Result};
use crate::service::inventory::{Deflated, Piece};

pub(super) const AGE: HeaderName = HeaderName::from_static("wikigate-age");
pub(super) const STALE: HeaderName = HeaderName::from_static("wikigate-stale");
pub(super) const JSON: &str = "application/json";
pub(super) const TEXT: &str = "text/plain; charset=utf-8";

/// Up to this size, copying the pieces together is quicker than writing them one by one.
const SMALL_BYTES: usize = 64 << 10;
/// A long reply lets the other requests of its thread have a turn after this time.
const TURN: Duration = Duration::from_micros(200);
/// The clock is read once for this many pieces.
const PIECES_PER_READING: usize = 4;
/// Deflate, no name or time, an unknown system.
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];

/// The body of a reply: a head that is made for each request, cached pieces, and a tail.
pub(super) struct Content {
    head: Vec<u8>,
    pieces: Box<dyn Iterator<Item = Piece> + Send>,
    tail: &'static str,
    /// Known if the pieces have all been rendered.
    length: Option<usize>,
}

impl Content {
    /// From pieces that are rendered as they are sent.
    pub fn streamed(
        head: impl Into<Vec<u8>>,
        pieces: impl Iterator<Item = Piece> + Send + 'static,
        tail: &'static str,
    ) -> Self {
        Self {
            head: head.into(),
            pieces: Box::new(pieces),
            tail,
            length: None,
        }
    }

    pub fn whole(head: impl Into<Vec<u8>>, pieces: Vec<Piece>, tail: &'static str) -> Self {
        let middle: usize = pieces.iter().map(|piece| piece.bytes.len()).sum();
        let content = Self::streamed(head, pieces.into_iter(), tail);
        Self {
            length: Some(content.head.len() + middle + tail.len()),
            ..content
        }
    }

    /// For pieces that hold the items of a JSON list, each after a comma.
    pub fn without_first_comma(mut self) -> Self {
        if let Some(first) = self.pieces.next() {
            self.length = self.length.map(|length| length - 1);
            self.pieces = Box::new([first.opening_a_list()].into_iter().chain(self.pieces));
        }
        self
    }

    fn plain(self) -> Body {
        if let Some(length) = self.length.filter(|length| *length <= SMALL_BYTES) {
            let mut bytes = self.head;
            bytes.reserve_exact(length - bytes.len());
            for piece in self.pieces {
                bytes.extend_from_slice(&piece.bytes);
            }
            bytes.extend_from_slice(self.tail.as_bytes());
            return bytes.into();
        }

        let middle = taking_turns(self.pieces).map(|piece| piece.bytes);
        let parts = stream::iter([self.head.into()])
            .chain(middle)
            .chain(stream::iter([self.tail.into()]));
        Body::from_stream(parts.map(Ok::<Bytes, Infallible>))
    }

    /// One gzip member, in which each piece's compressed form is used as it is.
    fn gzipped(self) -> Body {
        let mut crc = flate2::Crc::new();
        crc.update(&self.head);
        let mut head = GZIP_HEADER.to_vec();
        put_stored_blocks(&self.head, &mut head);

        let tail = self.tail;
        let pieces = Box::pin(taking_turns(self.pieces));
        let rest = stream::try_unfold(Some((pieces, crc)), async move |state| {
            let Some((mut pieces, mut crc)) = state else {
                return io::Result::Ok(None);
            };
            let Some(piece) = pieces.next().await else {
                return Ok(Some((gzip_ending(tail, crc), None)));
            };

            let deflated = deflate(piece).await?;
            crc.combine(&deflated.crc);
            Ok(Some((deflated.blocks.clone(), Some((pieces, crc)))))
        });
        Body::from_stream(stream::iter([Ok(Bytes::from(head))]).chain(rest))
    }
}

/// Pieces that are rendered as they are taken would keep a thread busy for as long as the reader is quick.
fn taking_turns(pieces: impl Iterator<Item = Piece> + Send) -> impl Stream<Item = Piece> + Send {
    let mut turn_began = Instant::now();
    stream::iter(pieces.enumerate()).then(move |(index, piece)| {
        let is_turn_over = index % PIECES_PER_READING == 0 && turn_began.elapsed() > TURN;
        if is_turn_over {
            turn_began = Instant::now();
        }

        async move {
            if is_turn_over {
                tokio::task::yield_now().await;
            }
            piece
        }
    })
}

/// One piece is compressed at a time, so that however many ask for gzip, a core is left for the rest.
async fn deflate(piece: Piece) -> io::Result<Arc<Deflated>> {
    static COMPRESSOR: Semaphore = Semaphore::const_new(1);
    if let Some(deflated) = piece.deflated() {
        return Ok(deflated);
    }

    let _turn = COMPRESSOR.acquire().await;
    tokio::task::spawn_blocking(move || piece.deflate()).await?
}

/// Deflate's blocks of bytes that are not compressed. None of them ends the stream.
fn put_stored_blocks(bytes: &[u8], out: &mut Vec<u8>) {
    for block in bytes.chunks(usize::from(u16::MAX)) {
        let length = block.len() as u16;
        out.put_u8(0);
        out.put_u16_le(length);
        out.put_u16_le(!length);
        out.put_slice(block);
    }
}

fn gzip_ending(tail: &str, mut crc: flate2::Crc) -> Bytes {
    const LAST_BLOCK: [u8; 2] = [3, 0];
    crc.update(tail.as_bytes());

    let mut out = Vec::new();
    put_stored_blocks(tail.as_bytes(), &mut out);
    out.put_slice(&LAST_BLOCK);
    out.put_u32_le(crc.sum());
    out.put_u32_le(crc.amount());
    out.into()
}

/// What a reply's content depends on, apart from the request.
pub(super) struct Version {
    pub revision: i64,
    /// A hash of whatever else there is, such as the gauges.
    pub digest: u64,
}

/// Answers 304 if the client has this version, and otherwise with the content.
pub(super) async fn unless_cached(
    app: &App,
    request: &HeaderMap,
    version: Version,
    content_type: &'static str,
    content: impl Future<Output = Result<Content>>,
) -> Result<Response> {
    // The tag is weak, since the same content is sent plain or compressed.
    let tag = format!(
        "W/\"{}-{}-{:x}-{:x}\"",
        app.service.database.instance,
        version.revision,
        app.service.inventory.stamp(),
        version.digest
    );
    let is_ours = |known: &str| {
        known == "*" || known.trim_start_matches("W/") == tag.trim_start_matches("W/")
    };

    let mut response = dated(app, content_type, Body::empty());
    if list_items(request, header::IF_NONE_MATCH).any(is_ours) {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
    } else {
        fill(
            &mut response,
            content.await?,
            list_items(request, header::ACCEPT_ENCODING).any(accepts_gzip),
        );
    }

    response
        .headers_mut()
        .extend(HeaderValue::try_from(tag).map(|tag| (header::ETAG, tag)));
    Ok(response)
}

fn fill(response: &mut Response, content: Content, is_gzipped: bool) {
    let headers = response.headers_mut();
    if is_gzipped {
        headers.insert(header::VARY, header::ACCEPT_ENCODING.into());
        headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        *response.body_mut() = content.gzipped();
    } else {
        headers.extend(
            content
                .length
                .map(|length| (header::CONTENT_LENGTH, length.into())),
        );
        *response.body_mut() = content.plain();
    }
}

fn list_items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers
        .get_all(name)
        .into_iter()
        .filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

/// An item with a weight is left to the compression layer, which reads those.
fn accepts_gzip(item: &str) -> bool {
    item.eq_ignore_ascii_case("gzip")
}

/// A response that says how old the snapshot is.
pub(super) fn dated(app: &App, content_type: &'static str, body: Body) -> Response {
    let (age, stale) = app.service.freshness();

    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(
        header::CACHE_CONTROL,
        HeaderValue::from_static("private, no-cache"),
    );
    headers.insert(AGE, age.as_secs().into());

    let printable = stale.map(|why| why.replace(|c: char| !c.is_ascii_graphic(), " "));
    headers.extend(
        printable
            .and_then(|why| why.try_into().ok())
            .map(|why| (STALE, why)),
    );
    response
}
