//! The dashboard, in headless Chromium.

mod acting;
mod browser;
mod colleagues;
mod demo;
mod filters;
mod freshness;
mod jobs;
mod map;
mod outcomes;
mod views;

use browser::Browser;

use crate::{
    CLUSTER,
    support::{Gateway, Setup},
};

/// Text that would change the page if it were ever taken as markup.
const MARKUP: &str = "<script>document.title='run'</script><img src=x>";

/// `CLUSTER`, with tux[1-4] out for one reason and tux[5-6] for another.
fn gateway_with_outages() -> Gateway {
    let gateway = Setup::new().start_with(CLUSTER);
    gateway.drain("tux[1-4]", "bad DIMM").json();
    gateway.drain("tux[5-6]", "on fire").json();
    gateway
}
