//! The daemons' log, on standard error.

use std::{
    env, fmt,
    io::{self, IsTerminal},
};

use anyhow::{Context, Result};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    EnvFilter,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    registry::LookupSpan,
};

pub(super) fn start_logging(filter: &str) -> Result<()> {
    let filter = EnvFilter::try_new(filter)
        .context("the log setting is not a level such as info or debug")?;

    let format = tracing_subscriber::fmt::format().with_target(false);
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .log_internal_errors(false)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal());

    if goes_to_journal() {
        let format = format.without_time().with_level(false);
        log.event_format(WithPriority(format)).init();
    } else {
        log.event_format(format).init();
    }
    Ok(())
}

/// What a line begins with to be an error in the journal. It is empty anywhere else.
pub(super) fn error_prefix() -> &'static str {
    match goes_to_journal() {
        true => priority(Level::ERROR),
        false => "",
    }
}

/// A service's children inherit the variable, so it must name the very stream that we write to.
fn goes_to_journal() -> bool {
    let (Ok(named), Ok(stream)) = (env::var("JOURNAL_STREAM"), rustix::fs::fstat(io::stderr()))
    else {
        return false;
    };
    named == format!("{}:{}", stream.st_dev, stream.st_ino)
}

/// The prefixes of sd-daemon(3).
fn priority(level: Level) -> &'static str {
    match level {
        Level::ERROR => "<3>",
        Level::WARN => "<4>",
        Level::INFO => "<6>",
        _ => "<7>",
    }
}

struct WithPriority<Format>(Format);

impl<S, Fields, Format> FormatEvent<S, Fields> for WithPriority<Format>
where
    S: Subscriber + for<'span> LookupSpan<'span>,
    Fields: for<'writer> FormatFields<'writer> + 'static,
    Format: FormatEvent<S, Fields>,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, Fields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        writer.write_str(priority(*event.metadata().level()))?;
        self.0.format_event(context, writer, event)
    }
}
