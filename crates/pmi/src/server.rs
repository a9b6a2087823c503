//! Answers the ranks of one node.

use std::{collections::HashMap, ops::Range, sync::Arc};

use bytes::Bytes;

use crate::{
    Arrival, Caller, Down, Failure, Pair, ProtocolError, Rank, Release, Up, World,
    collective::Collective,
    request::{Reply, Request},
    session::{ReplyForm, Session},
    store::Store,
};

const PROCESS_MAPPING: &str = "PMI_process_mapping";
/// How many of one rank's requests may await an answer. Only a threaded client has more than one.
const MAX_PENDING: usize = 64;

/// What the caller must do for the server.
#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    /// Write these bytes to the rank's socket.
    Reply(Rank, Bytes),
    Send(Up),
}

#[derive(Debug)]
pub struct Server {
    world: World,
    ranks: Range<Rank>,
    clients: Vec<Client>,
    store: Store,
    node_attributes: Store,
    /// The pairs that this node's ranks have put since the last fence.
    unshared: HashMap<Bytes, Bytes>,
    collective: Collective,
    next_serial: u64,
    has_failed: bool,
    effects: Vec<Effect>,
}

#[derive(Debug, Default)]
struct Client {
    session: Session,
    in_collective: Option<ReplyForm>,
    awaited_attributes: Vec<(Bytes, ReplyForm)>,
    awaited_answers: HashMap<u64, ReplyForm>,
    has_exited: bool,
}

impl Server {
    /// A server for the node at this position in the world's mapping.
    pub fn new(world: World, node: u32) -> Self {
        let ranks = world.mapping.ranks_on(node);
        let mut pairs: HashMap<_, _> = world.preput.iter().cloned().collect();
        if let Some(mapping) = world.mapping.attribute() {
            pairs.insert(PROCESS_MAPPING.into(), mapping.into());
        }

        Self {
            clients: ranks.clone().map(|_| Client::default()).collect(),
            collective: Collective::new(ranks.len()),
            store: Store::new(pairs),
            node_attributes: Store::default(),
            unshared: HashMap::new(),
            next_serial: 0,
            has_failed: false,
            effects: Vec::new(),
            world,
            ranks,
        }
    }

    /// Takes bytes that a rank wrote to its socket.
    pub fn receive(&mut self, rank: Rank, bytes: &[u8]) -> Vec<Effect> {
        self.act_for(rank, |server, index| {
            server.clients[index].session.push(bytes);
            loop {
                let next = server.clients[index].session.next_request();
                let Some((request, form)) = next.map_err(|error| bad_request(rank, &error))? else {
                    return Ok(());
                };
                server.serve(index, request, form)?;
            }
        })
    }

    /// Takes the end of a rank's process, after all the bytes that it wrote.
    pub fn exited(&mut self, rank: Rank) -> Vec<Effect> {
        self.act_for(rank, |server, index| {
            let client = &mut server.clients[index];
            client.has_exited = true;
            // Its peers may be waiting for it inside MPI, where no fence would show that.
            if client.session.is_initialized() && server.world.mapping.size() > 1 {
                return Err(Failure::NotFinalized(rank));
            }

            match server.collective.leave(rank) {
                Some(Up::Failed(failure)) => return Err(failure),
                message => server.effects.extend(message.map(Effect::Send)),
            }
            Ok(())
        })
    }

    /// Takes a message from the root.
    pub fn down(&mut self, message: Down) -> Vec<Effect> {
        match message {
            Down::Released(release) => {
                self.act_for(self.ranks.start, |server, _| server.release(release))
            }
            Down::Answer(caller, answer) => self.act_for(caller.rank, |server, index| {
                let form = server.clients[index].awaited_answers.remove(&caller.serial);
                if let Some(form) = form {
                    server.reply(index, &form, answer.into());
                }
                Ok(())
            }),
        }
    }

    /// Gives `action` the rank's position on this node. After one failure, nothing more is done.
    fn act_for(
        &mut self,
        rank: Rank,
        action: impl FnOnce(&mut Self, usize) -> Result<(), Failure>,
    ) -> Vec<Effect> {
        if self.has_failed || !self.ranks.contains(&rank) {
            return Vec::new();
        }

        let index = (rank - self.ranks.start) as usize;
        let done = action(self, index).and_then(|()| self.check_attribute_waits());
        if let Err(failure) = done {
            self.has_failed = true;
            self.effects.push(Effect::Send(Up::Failed(failure)));
        }
        std::mem::take(&mut self.effects)
    }

    fn serve(&mut self, index: usize, request: Request, form: ReplyForm) -> Result<(), Failure> {
        let rank = self.rank_at(index);
        let client = &mut self.clients[index];
        if client.awaited_attributes.len() + client.awaited_answers.len() >= MAX_PENDING {
            return Err(bad_request(rank, &ProtocolError::TooManyPending));
        }

        let text = |text: String| Reply::Value(text.into());
        let reply = match request {
            Request::Init | Request::Finalize => Reply::Done,
            Request::Maxes => Reply::Maxes,
            Request::FullInit => Reply::Identity {
                rank,
                size: self.world.mapping.size(),
                app_number: self.world.app_number(rank),
                spawner: self.world.spawner.clone(),
            },
            Request::AppNumber => text(self.world.app_number(rank).to_string()),
            Request::StoreName => text(self.world.name.clone()),
            Request::UniverseSize => text(self.world.universe_size.to_string()),
            Request::JobAttribute(key) => match &key[..] {
                b"universeSize" => text(self.world.universe_size.to_string()),
                b"PMI_process_mapping" => self.store.get(&key),
                _ => Reply::NotFound,
            },
            Request::Put(pair) => {
                self.store.put(pair.clone())?;
                self.unshared.insert(pair.0, pair.1);
                Reply::Done
            }
            Request::Get {
                store: Some(store), ..
            } if store != self.world.name => Reply::NotFound,
            Request::Get { key, .. } => self.store.get(&key),
            Request::PutNodeAttribute(pair) => {
                self.put_node_attribute(pair)?;
                Reply::Done
            }
            Request::NodeAttribute { key, wait } => match self.node_attributes.get(&key) {
                Reply::NotFound if wait => {
                    client.awaited_attributes.push((key, form));
                    return Ok(());
                }
                reply => reply,
            },
            Request::Fence => return self.enter(index, Arrival::Fence(Vec::new()), form),
            Request::Ring(ring) => return self.enter(index, Arrival::Ring(ring), form),
            Request::Name(request) => {
                self.ask_root(index, form, |caller| Up::Name(caller, request));
                return Ok(());
            }
            Request::Spawn(spawn) => {
                self.ask_root(index, form, |caller| Up::Spawn(caller, spawn));
                return Ok(());
            }
            Request::Abort { code, message } => {
                return Err(Failure::Aborted {
                    rank,
                    code,
                    message,
                });
            }
        };
        self.reply(index, &form, reply);
        Ok(())
    }

    fn enter(&mut self, index: usize, arrival: Arrival, form: ReplyForm) -> Result<(), Failure> {
        let earlier = self.clients[index].in_collective.replace(form);
        if earlier.is_some() {
            return Err(Failure::EnteredTwice);
        }

        let Some(mut merged) = self.collective.arrive(index, arrival)? else {
            return Ok(());
        };
        if let Arrival::Fence(pairs) = &mut merged {
            pairs.extend(self.unshared.drain());
        }
        self.effects.push(Effect::Send(Up::Arrived(merged)));
        Ok(())
    }

    fn release(&mut self, release: Release) -> Result<(), Failure> {
        if let Release::Fence(pairs) = &release {
            for pair in Arc::as_ref(pairs) {
                self.store.put(pair.clone())?;
            }
        }

        for (index, share) in self.collective.release(release).into_iter().enumerate() {
            let reply = match share {
                Release::Fence(_) | Release::Blobs(_) => Reply::Done,
                Release::Ring(ring) => Reply::Ring(ring),
            };
            let form = self.clients[index].in_collective.take();
            if let Some(form) = form {
                self.reply(index, &form, reply);
            }
        }
        Ok(())
    }

    fn put_node_attribute(&mut self, (key, value): Pair) -> Result<(), Failure> {
        self.node_attributes.put((key.clone(), value.clone()))?;

        for (rank, client) in self.ranks.clone().zip(&mut self.clients) {
            let waits = client
                .awaited_attributes
                .extract_if(.., |(awaited, _)| *awaited == key);
            for (_, form) in waits {
                let reply = form.encode(Reply::Value(value.clone()));
                self.effects.push(Effect::Reply(rank, reply));
            }
        }
        Ok(())
    }

    /// Fails if a rank waits for an attribute while every rank that could put it is gone or stuck.
    fn check_attribute_waits(&self) -> Result<(), Failure> {
        let waits_for_attribute = |client: &Client| {
            let mut forms = client.awaited_attributes.iter().map(|(_, form)| form);
            !client.has_exited && forms.any(|form| !form.is_threaded())
        };
        let is_stuck = |client: &Client| {
            let waits_for_all = client
                .in_collective
                .as_ref()
                .is_some_and(|form| !form.is_threaded());
            client.has_exited || waits_for_all || waits_for_attribute(client)
        };

        if !self.clients.iter().all(is_stuck) {
            return Ok(());
        }
        match self.clients.iter().position(waits_for_attribute) {
            Some(index) => Err(Failure::AttributeNeverPut(self.rank_at(index))),
            None => Ok(()),
        }
    }

    fn ask_root(&mut self, index: usize, form: ReplyForm, message: impl FnOnce(Caller) -> Up) {
        let caller = Caller {
            rank: self.rank_at(index),
            serial: self.next_serial,
        };
        self.next_serial += 1;
        self.clients[index]
            .awaited_answers
            .insert(caller.serial, form);
        self.effects.push(Effect::Send(message(caller)));
    }

    fn reply(&mut self, index: usize, form: &ReplyForm, reply: Reply) {
        self.effects
            .push(Effect::Reply(self.rank_at(index), form.encode(reply)));
    }

    fn rank_at(&self, index: usize) -> Rank {
        self.ranks.start + index as Rank
    }
}

fn bad_request(rank: Rank, error: &ProtocolError) -> Failure {
    Failure::BadRequest {
        rank,
        why: error.to_string(),
    }
}
