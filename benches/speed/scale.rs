use crate::{
    clusters::{Mood, name},
    http::get,
    medians, milliseconds, percentile,
    socket::{fetch, request},
    support::Setup,
};

pub fn growth() {
    for mood in Mood::BOTH {
        let files = [100_000, 1_000_000].map(|count| mood.file(count));
        let figures: [f64; 10] = medians(3, |_| {
            files
                .each_ref()
                .map(|file| life(file))
                .as_flattened()
                .try_into()
                .unwrap()
        });
        let names = [
            "import, ms",
            "restart, ms",
            "one drain, ms",
            "peak after import, MB",
            "peak after listings, MB",
        ];
        for (at, what) in names.into_iter().enumerate() {
            let (small, large) = (figures[at], figures[at + names.len()]);
            println!(
                "{mood:?}, {what}: {small:.2} at 100000, {large:.2} at 1000000 ({:.1}x)",
                large / small
            );
        }
    }
}

fn life(file: &str) -> [f64; 5] {
    let mut gateway = Setup::new().with_key().start();
    let import = milliseconds(|| gateway.import(file).json());
    let imported = gateway.process.memory_mb("VmHWM");
    let [drain] = medians(21, |round| {
        [milliseconds(|| {
            gateway.drain(&name(round * 211), "bench").json()
        })]
    });
    gateway.ask_as("moab", "CMD=INITIALIZE ARG=USEHOSTEXP=F");
    // The whole of a million nodes does not fit a frame unless it is folded.
    fetch(&gateway.wiki, &request("r[00000-12499]n[01-40]"));
    for path in ["/v1/nodes", "/v1/groups", "/v1/wiki/nodes"] {
        get(&gateway, path);
    }
    let listed = gateway.process.memory_mb("VmHWM");
    gateway.process.kill();
    [
        import,
        milliseconds(|| gateway.restart()),
        drain,
        imported,
        listed,
    ]
}

pub fn replicas() {
    let setup = Setup::on_postgres();
    let (one, other) = (setup.start_with(&Mood::Busy.file(100_000)), setup.start());
    let lag = |round: usize| {
        let revision = one.drain(&name(round * 97), "bench").json()["revision"].as_u64();
        milliseconds(|| while other.get("/v1/status").json()["revision"].as_u64() < revision {})
    };
    let lags: Vec<_> = (0..1000).map(lag).collect();
    let [median, slowest] = [50, 100].map(|percent| percentile(lags.clone(), percent));
    println!(
        "From a write's answer until another replica shows it: median {median:.1} ms, slowest of 1000 {slowest:.1} ms"
    );
}
