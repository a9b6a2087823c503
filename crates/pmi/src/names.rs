//! The name service, which a step shares with the steps that it spawns.

use std::collections::HashMap;

use bytes::Bytes;

use crate::{Answer, NameRequest};

const MAX_NAMES: usize = 10_000;

#[derive(Debug, Default)]
pub struct Names {
    ports: HashMap<Bytes, Bytes>,
}

impl Names {
    pub fn answer(&mut self, request: NameRequest) -> Answer {
        let unknown = || Answer::Refused("the name is not published".into());
        match request {
            NameRequest::Publish { name, port } => self.publish(name, port),
            NameRequest::Lookup { name } => {
                let port = self.ports.get(&name).cloned();
                port.map_or_else(unknown, Answer::Value)
            }
            NameRequest::Unpublish { name } => {
                let removed = self.ports.remove(&name);
                removed.map_or_else(unknown, |_| Answer::Done)
            }
        }
    }

    fn publish(&mut self, name: Bytes, port: Bytes) -> Answer {
        if self.ports.contains_key(&name) {
            return Answer::Refused("the name is published already".into());
        }
        if self.ports.len() >= MAX_NAMES {
            return Answer::Refused(format!("at most {MAX_NAMES} names can be published"));
        }

        self.ports.insert(name, port);
        Answer::Done
    }
}
