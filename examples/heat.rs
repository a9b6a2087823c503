//! Heat spreads along a rod, of which each rank holds a piece. The job can be stopped at any time,
//! and still prints the same result.
//!
//! ```sh
//! cargo build --release --example heat
//! wikigate submit -N 2 --checkpoint-interval 10s --wrap 'wikigate run target/release/examples/heat 3000000'
//! ```

use std::error::Error;

use wikigate_rank::Channel;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const CELLS_PER_RANK: usize = 10_000;
const DIFFUSIVITY: f64 = 0.25;
/// The temperatures at the two ends of the rod.
const HOT: f64 = 100.0;
const COLD: f64 = 0.0;

const EDGE_TAG: i32 = 0;
const SUM_TAG: i32 = 1;

/// All that a rank needs to go on.
struct State {
    step: u64,
    cells: Vec<f64>,
}

fn main() -> Result<()> {
    let steps = std::env::args()
        .nth(1)
        .ok_or("usage: heat STEPS")?
        .parse()?;
    let mut channel = Channel::init()?;

    let mut state = match channel.restore()? {
        Some(saved) => State::decode(&saved)?,
        None => State {
            step: 0,
            cells: vec![COLD; CELLS_PER_RANK],
        },
    };
    if channel.rank() == 0 {
        println!("starting at step {}", state.step);
    }

    while state.step < steps {
        if channel.due()? {
            channel.save(&state.encode())?;
        }

        let (left, right) = exchange_edges(&mut channel, &state.cells)?;
        diffuse(&mut state.cells, left, right);
        state.step += 1;
    }

    print_total(&mut channel, &state)?;
    Ok(channel.finalize()?)
}

/// Returns the temperatures just outside this rank's piece.
fn exchange_edges(channel: &mut Channel, cells: &[f64]) -> Result<(f64, f64)> {
    let left = channel.rank().checked_sub(1);
    let right = Some(channel.rank() + 1).filter(|&rank| rank < channel.size());

    for (neighbour, edge) in [(left, cells[0]), (right, cells[cells.len() - 1])] {
        if let Some(neighbour) = neighbour {
            channel.send(neighbour, EDGE_TAG, &edge.to_le_bytes())?;
        }
    }

    let left = left.map_or(Ok(HOT), |rank| receive_number(channel, rank, EDGE_TAG))?;
    let right = right.map_or(Ok(COLD), |rank| receive_number(channel, rank, EDGE_TAG))?;
    Ok((left, right))
}

fn diffuse(cells: &mut [f64], mut left: f64, right: f64) {
    for index in 0..cells.len() {
        let here = cells[index];
        let next = cells.get(index + 1).copied().unwrap_or(right);
        cells[index] = here + DIFFUSIVITY * (left - 2.0 * here + next);
        left = here;
    }
}

/// Rank 0 adds in the order of the ranks, so the rounding is the same in every run.
fn print_total(channel: &mut Channel, state: &State) -> Result<()> {
    let own: f64 = state.cells.iter().sum();
    channel.send(0, SUM_TAG, &own.to_le_bytes())?;

    if channel.rank() == 0 {
        let sums = (0..channel.size()).map(|rank| receive_number(channel, rank, SUM_TAG));
        let total = sums.sum::<Result<f64>>()?;
        println!("result after {} steps: {total}", state.step);
    }
    Ok(())
}

fn receive_number(channel: &mut Channel, from: u32, tag: i32) -> Result<f64> {
    let message = channel.receive(Some(from), tag)?;
    Ok(f64::from_le_bytes(message.data[..].try_into()?))
}

impl State {
    fn encode(&self) -> Vec<u8> {
        let cells = self.cells.iter().flat_map(|cell| cell.to_le_bytes());
        self.step.to_le_bytes().into_iter().chain(cells).collect()
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let (step, cells) = bytes
            .as_chunks()
            .0
            .split_first()
            .ok_or("the state is empty")?;
        Ok(Self {
            step: u64::from_le_bytes(*step),
            cells: cells.iter().copied().map(f64::from_le_bytes).collect(),
        })
    }
}
