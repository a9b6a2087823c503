use std::sync::Arc;

use futures_util::future::OptionFuture;
use tracing::{debug, info, warn};
use wikigate_host::{files, net, notify_ready};
use wikigate_wire::{Acceptor, RefusalKind};

use crate::{
    Enrolment, Error, Options, Result,
    broadcast::{Destinations, Relay},
    dispatch::Dispatcher,
    health::HealthCheck,
    launch::Launcher,
    membership::Membership,
    meter::Meter,
    reporter::Reporter,
};

/// Runs the agent until SIGTERM or SIGINT.
pub async fn run(options: Options) -> Result<()> {
    if let Some(folder) = options.write_under.iter().find(|path| path.is_relative()) {
        return Err(Error::RelativeFolder(folder.clone()));
    }

    let mut programs = [&options.health_check, &options.prolog, &options.epilog]
        .into_iter()
        .flatten();
    if let Some(program) = programs.find(|path| path.is_relative()) {
        return Err(Error::RelativeProgram(program.clone()));
    }

    let meter = Meter::new(options.disk_path.clone())?;
    files::claim_private_folder(&options.state_dir)?;

    let listener = net::listen(options.listen)?;
    let address = listener.local_addr()?;
    let stop = net::stop_signal()?;

    let enrolling = Enrolment::read_or_apply(&options, address.port());
    let Some(enrolment) = stop.run_until_cancelled(enrolling).await.transpose()? else {
        return Ok(());
    };

    let acceptor = Acceptor::new(&enrolment.credentials)?;
    let membership = Membership::new(enrolment, &options, address)?;
    let membership = Arc::new(membership);
    let destinations = Destinations::new(options.write_under.clone(), &options.state_dir)?;

    let mut launcher = None;
    if options.run_jobs {
        let starting = Launcher::start(&options, membership.clone());
        let Some(started) = stop.run_until_cancelled(starting).await else {
            return Ok(());
        };
        launcher = Some(started?);
    }

    let dispatcher = Arc::new(Dispatcher {
        launcher: launcher.clone(),
        acceptor,
        reporter: Reporter::new(
            membership.clone(),
            meter,
            HealthCheck::new(options.health_check.clone()),
        ),
        relay: Relay::new(membership.clone(), destinations),
        membership,
    });

    info!("the agent of {} listens on {address}", options.name);
    notify_ready();

    let connections = net::accept(listener, &stop, |stream, peer| {
        let dispatcher = dispatcher.clone();
        async move {
            match dispatcher.serve(stream).await {
                Ok(()) => {}
                Err(Error::Wire(error)) if is_routine(&error) => debug!("{peer}: {error}"),
                Err(error) => warn!("a request from {peer} failed: {error}"),
            }
        }
    });
    let reports = stop.run_until_cancelled(dispatcher.reporter.run());
    let jobs = OptionFuture::from(launcher.map(|launcher| launcher.run(stop.clone())));
    tokio::join!(connections, reports, jobs);

    Ok(())
}

/// Callers hang up whenever a tree is rearranged, and all are stale once after a revocation.
fn is_routine(error: &wikigate_wire::Error) -> bool {
    error.is_hang_up() || error.is_refusal(RefusalKind::StaleMembership)
}
